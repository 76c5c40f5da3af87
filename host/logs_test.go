package host

import (
	"log/slog"
	"testing"
)

func TestLogger_FollowsReload(t *testing.T) {
	var out logRecorder
	path := writeTempFile(t, "log.yaml", "{}")
	h := New(Options{Logs: LogSettings{Writer: &out, Level: slog.LevelWarn, ConfigSource: Source{Name: "log", Path: path}}})
	app, db := h.Logger("app").WithGroup("g").With("n", 1), h.Logger("db")
	startHost(t, h)
	app.Info("hidden")
	app.Warn("as text")

	writeFile(t, path, "{format: JSON, level: error, levels: {app: debug}}")
	mustSucceed(t, h.Reload())
	app.Debug("as json")
	db.Warn("hidden")

	writeFile(t, path, "{format: xml, level: debug}")
	assertContains(t, h.Reload(), "format: expected text or json")
	db.Warn("hidden")

	writeFile(t, path, "{}")
	mustSucceed(t, h.Reload())
	db.Warn("reverted")

	assertContains(t, &out, "WRN as text component=app g.n=1\n", `"msg":"as json","component":"app","g":{"n":1}}`, "WRN reverted")
	assertNotContains(t, &out, "hidden")
	assertNotContains(t, &out, "\x1b")
}

func TestLogger_TextFormatEscapesControlCharacters(t *testing.T) {
	var out logRecorder
	New(Options{Logs: LogSettings{Writer: &out}}).Logger("app").Info("a\nERR forged", "agent", "\x1b[2J")
	assertContains(t, &out, `a\nERR forged`, "[2J")
	assertNotContains(t, &out, "\x1b")
}

func TestLogger_UsesCustomLogger(t *testing.T) {
	var out logRecorder
	logger := slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
	New(Options{Logs: LogSettings{Logger: logger}}).Logger("app").Debug("hello")
	assertContains(t, &out, "level=DEBUG msg=hello component=app")
}

func TestInit_InvalidLogSettings(t *testing.T) {
	for want, settings := range map[string]LogSettings{
		"expected text or json": {Format: "xml"},
		"set only one":          {Logger: slog.Default(), ConfigSource: Source{Name: "log"}},
	} {
		assertContains(t, New(Options{Logs: settings}).Init(t.Context()), want)
	}
}
