package valkeypeer

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestOnConfigReload_RotatesPasswordAndAddressWithoutErrors(t *testing.T) {
	t.Parallel()
	first, second := testserver.Start(t, "--requirepass", "old"), testserver.Start(t, "--requirepass", "new")
	file := filepath.Join(t.TempDir(), "valkey.json")
	writeConfig := func(s *testserver.Server, password string) {
		mustSucceed(t, os.WriteFile(file, fmt.Appendf(nil, `{"addr": %q, "password": %q, "client_name": "peer"}`, s.Addr(), password), 0o600))
	}
	writeConfig(first, "old")
	p := New(WithConfigSource("rotated-valkey", file))
	h := host.New(host.Options{Components: []host.Component{p}, Logs: host.LogSettings{Writer: t.Output()}})
	mustSucceed(t, h.Init(t.Context()))
	t.Cleanup(func() { mustSucceed(t, h.Shutdown(context.Background())) })
	stop := startLoad(t, p, "k")

	mustSucceed(t, first.Do("ACL", "SETUSER", "default", ">new").Error())
	writeConfig(first, "new")
	mustSucceed(t, h.Reload())
	mustSucceed(t, first.Do("ACL", "SETUSER", "default", "<old").Error())
	writeConfig(second, "new")
	mustSucceed(t, h.Reload())
	mustSucceed(t, h.Reload())
	waitForConnections(t, first, 0)

	calls, before, after := stop(), readCounter(t, first, "k"), readCounter(t, second, "k")
	if after == 0 || before+after != calls || p.reconnects.Load() != 2 {
		t.Fatalf("%d calls counted as %d + %d, over %d reconnects", calls, before, after, p.reconnects.Load())
	}
}

func TestOnConfigReload_ManyReloadsLeaveOneConnection(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	p := startPeer(t, WithURL(s.URL()+"?client_name=peer"))
	stop := startLoad(t, p, "k")
	for i := range 50 {
		mustSucceed(t, p.OnConfigReload("valkey", &Config{DialTimeoutSec: float64(10 + i)}))
	}
	waitForConnections(t, s, 1)
	if calls := stop(); readCounter(t, s, "k") != calls {
		t.Fatalf("%d calls counted as %d", calls, readCounter(t, s, "k"))
	}
}

func TestOnConfigReload_FailedReloadAppliesWhenOldSettingsFail(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, "--requirepass", "old")
	p := startPeer(t, WithURL("valkey://:old@"+s.Addr()))
	old := p.Client()
	assertError(t, p.OnConfigReload("valkey", &Config{Password: new(secret), KeyPrefix: "new"}), "WRONGPASS")
	if p.Client() != old || p.Key("k") != "k" {
		t.Fatal("a failed reload changed the client or the key prefix")
	}
	mustSucceed(t, incr(p, "k"))

	mustSucceed(t, s.Do("CONFIG", "SET", "requirepass", secret).Error())
	mustSucceed(t, s.Do("CLIENT", "KILL", "USER", "default").Error())
	redialUntilWriteSucceeds(t, p)
	if got := p.Key("k"); got != "new:k" {
		t.Fatalf("Key = %q", got)
	}
}

func TestOnConfigReload_RedirectsDegradedPeer(t *testing.T) {
	t.Parallel()
	dead, live := testserver.Start(t), testserver.Start(t)
	dead.Kill()
	p := startPeer(t, WithAddress(dead.Addr()), WithDegradedMode(true))
	mustSucceed(t, p.OnConfigReload("valkey", &Config{URL: new(live.URL())}))
	testserver.WaitUntil(t, waitTimeout, "the peer connects", func() bool { return p.Health(t.Context()) == nil })
}

func TestRedial_SwitchesFromDemotedPrimary(t *testing.T) {
	t.Parallel()
	demoted, promoted := testserver.Start(t), testserver.Start(t)
	proxy := testserver.StartProxy(t, demoted.Addr())
	p := startPeer(t, WithURL(proxy.URL()))
	mustSucceed(t, demoted.Do("REPLICAOF", "127.0.0.1", promoted.Addr()[len("127.0.0.1:"):]).Error())
	proxy.Retarget(promoted.Addr())
	assertError(t, incr(p, "k"), "READONLY")
	redialUntilWriteSucceeds(t, p)

	testserver.WaitUntil(t, waitTimeout, "the replica syncs", func() bool {
		n, err := demoted.Do("GET", "k").AsInt64() // may fail while the replica loads the data
		return err == nil && n == 1
	})
	assertError(t, p.OnConfigReload("valkey", &Config{Addr: demoted.Addr()}), "is a replica")
}

func TestShutdown_ClosesConnectionDuringDial(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	proxy := testserver.StartProxy(t, s.Addr())
	p := startPeer(t, WithURL(proxy.URL()+"?client_name=peer&dial_timeout=1m"))
	client := p.Client()
	proxy.DelayReplies(time.Second)
	proxy.DropConnections()
	waitForConnections(t, s, 0)

	ping := func() error { return client.Do(context.Background(), client.B().Ping().Build()).Error() }
	result := make(chan error, 1)
	go func() {
		_ = ping() // may fail on the dropped connection
		result <- ping()
	}()
	waitForConnections(t, s, 1)
	mustSucceed(t, p.Shutdown(t.Context()))
	if <-result == nil {
		t.Fatal("the client works after Shutdown")
	}
	waitForConnections(t, s, 0)
}
