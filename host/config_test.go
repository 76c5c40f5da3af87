package host

import (
	"strings"
	"testing"
	"time"
)

func TestSource_PrecedenceOfFlagsEnvironmentAndFile(t *testing.T) {
	t.Setenv("MY_APP_LIMIT", "2")
	t.Setenv("MY_APP_MAX_KEYS", " 2 ")
	t.Setenv("MY_APP_PASSWORD", "")
	t.Setenv("MY_APP_BUDGETS_ENABLED", "false")
	t.Setenv("MY_APP_PORT", "not a key")
	path := writeTempFile(t, "a.YML", "{limit: 1, max_keys: 1, password: file, budgets: {window: 1m}}")
	app := newAppComponent(Source{Name: "my-app", Path: "absent.json"})
	startHost(t, newHostWithArgs(app, "--my-app", path, "--my-app.budgets.enabled", "--my-app.limit=3"))
	want := appConfig{Limit: 3, MaxKeys: 2, Password: "file"}
	want.Budgets.Enabled, want.Budgets.Window = true, time.Minute
	assertEqual(t, *app.config.Load(), want)
}

type edgeConfig struct {
	Proxies []string      `json:"proxies"`
	Window  time.Duration `json:"window"`
}

type edgeComponent struct {
	fakeComponent
	config *edgeConfig
}

func (*edgeComponent) RegisterConfigSources(c *Config) error {
	return AddSource[edgeConfig](c, Source{Name: "edge"})
}

func (e *edgeComponent) OnConfigReload(_ string, cfg any) error {
	e.config = cfg.(*edgeConfig)
	return nil
}

func TestSource_ListsAndDayDurationsFromEnvironmentAndFlags(t *testing.T) {
	t.Setenv("EDGE_PROXIES", "10.0.0.0/8, unix")
	t.Setenv("EDGE_WINDOW", "1d")
	edge := &edgeComponent{name: "edge"}
	startHost(t, newHostWithArgs(edge))
	assertEqual(t, strings.Join(edge.config.Proxies, " "), "10.0.0.0/8 unix")
	assertEqual(t, edge.config.Window, 24*time.Hour)

	startHost(t, newHostWithArgs(edge, "--edge.proxies=a,b", "--edge.proxies", "c", "--edge.window=1w"))
	assertEqual(t, strings.Join(edge.config.Proxies, " "), "a b c")
	assertEqual(t, edge.config.Window, 168*time.Hour)
}

func TestSource_Options(t *testing.T) {
	t.Setenv("APP_LIMIT", "1")
	t.Setenv("OTHER_LIMIT", "2")
	for _, c := range []struct {
		source Source
		want   int
	}{
		{Source{}, 1},
		{Source{EnvPrefix: "OTHER"}, 2},
		{Source{EnvPrefix: "OTHER_"}, 2},
		{Source{NoEnv: true}, 0},
		{Source{NoEnv: true, Path: writeTempFile(t, "a.conf", "limit: 3"), Format: FormatYAML}, 3},
	} {
		c.source.Name = "app"
		app := newAppComponent(c.source)
		startHost(t, newTestHost(app))
		assertEqual(t, app.config.Load().Limit, c.want)
	}
}

func TestInit_InvalidSettingsStartNoComponent(t *testing.T) {
	t.Setenv("BAD_BUDGETS_WINDOW", "hunter2")
	negative := writeTempFile(t, "a.json", `{"limit": -1}`)
	for _, c := range []struct {
		source Source
		args   []string
		want   string
	}{
		{Source{Name: "app", Path: negative}, nil, negative + ": limit is negative"},
		{Source{Name: "app", Path: "absent.json"}, nil, "absent.json"},
		{Source{Name: "bad"}, nil, "variable BAD_BUDGETS_WINDOW: budgets.window: expected a duration"},
		{Source{Name: "app"}, []string{"--app.limit=hunter2"}, "flag --app.limit: limit: expected an integer"},
		{Source{Name: "app"}, []string{"--app.pasword=hunter2"}, "not defined: -app.pasword"},
		{Source{Name: "app"}, []string{"---app.password=hunter2"}, "bad flag syntax"},
		{Source{Name: "app"}, []string{"--app.budgets.enabled", "hunter2"}, "argument 2 is not a flag"},
		{Source{Name: "app", Path: negative}, []string{"--app="}, "--app: the path is empty"},
		{Source{Name: "app"}, []string{"--app=valkey://:hunter2@h"}, "expected a config file's path, got a URL"},
		{Source{Name: "a=b"}, nil, "Name must consist of letters"},
		{Source{Name: "app", Format: "toml"}, nil, "Format must be json or yaml"},
	} {
		var events logRecorder
		h := newHostWithArgs(&fakeComponent{name: "first", events: &events}, c.args...)
		h.Add(newAppComponent(c.source))
		err := h.Init(t.Context())
		assertContains(t, err, c.want)
		assertNotContains(t, err, "hunter2")
		assertEqual(t, events.String(), "")
	}
}

type nonReloadingComponent struct{ fakeComponent }

func (*nonReloadingComponent) RegisterConfigSources(*Config) error { return nil }

func TestInit_RegisterConfigSourcesWithoutOnConfigReload(t *testing.T) {
	assertContains(t, newTestHost(&nonReloadingComponent{fakeComponent{name: "partial"}}).Init(t.Context()), `"partial"`, "no OnConfigReload")
}
