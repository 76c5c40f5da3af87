package valkeypeer

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/redacttest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestRedact_ConfigPassword(t *testing.T) {
	config := Config{URL: new("valkey://:hunter2@a"), Password: new(secret), SentinelPassword: new(secret), Username: "visible"}
	secretsInWrongFields := Config{Addr: "valkey://:hunter2@a", TLSKeyFile: "-----BEGIN PRIVATE KEY-----\nhunter2"}
	p := New(WithConfig(config), WithURL(*config.URL))
	redacttest.AssertHidden(t, secret, config, &config, secretsInWrongFields, &secretsInWrongFields, p, WithConfig(config), struct{ Config }{config})
	redacttest.AssertHiddenWithoutMethods(t, secret, config, &config, p, New(WithConfig(secretsInWrongFields), WithAddress(secretsInWrongFields.Addr)))

	marshalled, err := json.Marshal(config)
	mustSucceed(t, err)
	if !strings.Contains(string(marshalled), `"username":"visible"`) || !strings.Contains(fmt.Sprintf("%+v", config), "Username:visible") {
		t.Errorf("the username is missing: %s, %+v", marshalled, config)
	}
	if *config.Password != secret {
		t.Error("printing changed the password")
	}
}

func TestRedact_RunningHostPassword(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, "--requirepass", secret)
	p, logs := New(WithConfigSource("valkey", "")), new(logRecorder)
	h := host.New(host.Options{
		Components: []host.Component{p}, Args: []string{"--valkey.url=valkey://:" + secret + "@" + s.Addr()}, Logs: host.LogSettings{Writer: logs},
	})
	mustSucceed(t, h.Init(t.Context()))
	redacttest.AssertHiddenWithoutMethods(t, secret, h, p, logs.String())
	mustSucceed(t, h.Shutdown(t.Context()))
	redacttest.AssertHidden(t, secret, h, p)
}

func TestRedact_PasswordInErrorReply(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	r := startRelay(t, s, func(command []string) string {
		return "ERR unsupported: " + strings.Join(command, " ")
	})
	err := New(WithURL("valkey://:"+secret+"@"+r)).Init(t.Context(), nil)
	assertError(t, err, "without HELLO: unsupported: AUTH [redacted]")
	redacttest.AssertHidden(t, secret, err)
}
