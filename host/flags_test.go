package host

import (
	"errors"
	"flag"
	"testing"
)

func TestFlags_DuplicateSourceName(t *testing.T) {
	duplicate := newAppComponent(Source{Name: "app"})
	duplicate.name = "duplicate"
	assertContains(t, newTestHost(newAppComponent(Source{Name: "app"}), duplicate).Init(t.Context()), "--app is defined twice")
}

func TestFlags_HelpListsEveryFlagWithoutValues(t *testing.T) {
	t.Setenv("APP_PASSWORD", "hunter2")
	var out logRecorder
	app := newAppComponent(Source{Name: "app", Path: "absent.json"})
	err := New(Options{Components: []Component{app}, Args: []string{"--help"}, Logs: LogSettings{Writer: &out}}).Run(t.Context())
	assertEqual(t, errors.Is(err, flag.ErrHelp), true)
	assertContains(t, &out, "--ops-address", "--app PATH", "absent.json", "--app.limit", "--app.max_keys", "--app.password",
		"--app.budgets.enabled", "--app.budgets.window", "APP_BUDGETS_WINDOW")
	assertNotContains(t, &out, "hunter2")
}
