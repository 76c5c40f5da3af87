package valkeypeer

import (
	"testing"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func assertMultiKeyScripts(t *testing.T, description string, p *Peer, want bool) {
	t.Helper()
	if got := p.MultiKeyScripts(); got != want {
		t.Errorf("%s: MultiKeyScripts = %v, want %v", description, got, want)
	}
}

func TestMultiKeyScripts_FollowsCurrentServerAndSetting(t *testing.T) {
	t.Parallel()
	// Without HELLO the server's INFO still reports standalone, as a shard's does through a proxy.
	standalone, noHello := testserver.Start(t), testserver.Start(t, "--rename-command", "HELLO", "")
	mustSucceed(t, standalone.Do("ACL", "SETUSER", "app", "on", ">"+secret, "+ping").Error())
	assertMultiKeyScripts(t, "before Init", New(WithURL(standalone.URL())), false)

	p := startPeer(t, WithURL(standalone.URL()))
	for _, step := range []struct {
		description string
		config      Config
		want        bool
	}{
		{"standalone", Config{}, true},
		{"no HELLO", Config{Addr: noHello.Addr()}, false},
		{"no HELLO, enabled", Config{Addr: noHello.Addr(), MultiKeyScripts: new(true)}, true},
		{"disabled, overriding the URL", Config{URL: new(noHello.URL() + "?multi_key_scripts=true"), MultiKeyScripts: new(false)}, false},
		{"enabled in the URL", Config{URL: new(noHello.URL() + "?multi_key_scripts=true")}, true},
		{"standalone, disabled", Config{MultiKeyScripts: new(false)}, false},
		{"a user who may only ping", Config{Username: "app", Password: new(secret)}, true},
	} {
		mustSucceed(t, p.OnConfigReload("valkey", &step.config))
		assertMultiKeyScripts(t, step.description, p, step.want)
	}
}

func TestMultiKeyScripts_FalseOnCluster(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 1, 0)
	assertMultiKeyScripts(t, "cluster", startPeer(t, WithURL(c.URL())), false)
	assertMultiKeyScripts(t, "enabled", startPeer(t, WithURL(c.URL()), WithConfig(Config{MultiKeyScripts: new(true)})), false)
	for description, client := range map[string]valkey.Client{"wrapped": c.Client(), "one wrapped node": c.Nodes[0].Client()} {
		p := Wrap(client)
		mustSucceed(t, p.Ping(t.Context()))
		assertMultiKeyScripts(t, description, p, false)
	}
}

func TestMultiKeyScripts_WrappedClientRetriesHello(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	pinged, initialized, unreachable := Wrap(s.Client()), Wrap(s.Client()), Wrap(s.Client())
	mustSucceed(t, pinged.Ping(t.Context()))
	assertMultiKeyScripts(t, "after Ping", pinged, true)
	mustSucceed(t, initialized.Init(t.Context(), nil))
	assertMultiKeyScripts(t, "after Init", initialized, true)

	s.Kill()
	mustSucceed(t, unreachable.Init(t.Context(), nil))
	assertMultiKeyScripts(t, "with no server", unreachable, false)
	s.Restart()
	testserver.WaitUntil(t, waitTimeout, "HELLO is retried", unreachable.MultiKeyScripts)
}
