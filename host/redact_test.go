package host

import (
	"fmt"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/redacttest"
)

// configRecorder records the Config that is passed to RegisterConfigSources.
type configRecorder struct {
	*appComponent
	config *Config
}

func (r *configRecorder) RegisterConfigSources(c *Config) error {
	r.config = c
	return r.appComponent.RegisterConfigSources(c)
}

func TestRedact_PasswordFromFlagFileOrEnvironment(t *testing.T) {
	t.Setenv("APP_PASSWORD", "hunter2")
	var logs logRecorder
	app := &configRecorder{appComponent: newAppComponent(Source{Name: "app", Path: writeTempFile(t, "a.json", `{"password": "hunter2"}`)})}
	opts := Options{Components: []Component{app}, Args: []string{"--app.password", "hunter2"}, Logs: LogSettings{Writer: &logs}}
	h := New(opts)
	redacttest.AssertHiddenWithoutMethods(t, "hunter2", h)
	startHost(t, h)
	mustSucceed(t, h.Reload())
	assertEqual(t, app.appComponent.config.Load().Password, "hunter2")

	redacttest.AssertHidden(t, "hunter2", h, opts, &opts, app.config, h.Logger("app"), h.Handler(), logs.String())
	redacttest.AssertHiddenWithoutMethods(t, "hunter2", h, app.config, h.Logger("app"))
	assertEqual(t, fmt.Sprint(h), "host.Host[app]")
	assertContains(t, opts, "Components:[app] Args:2")
}
