package valkeypeer

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestPeer_Lifecycle(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, "--requirepass", secret)
	p := New(WithURL("valkey://:" + secret + "@" + s.Addr() + "/2?client_name=peer"))
	assertError(t, p.Health(t.Context()), "not running")
	mustSucceed(t, p.Init(t.Context(), nil))
	mustSucceed(t, p.Health(t.Context()))
	mustSucceed(t, incr(p, "k"))
	if n := countConnections(t, s); n != 1 || readCounter(t, s, "k") != 0 {
		t.Fatalf("%d connections, and %d in database 0; want 1 and 0", n, readCounter(t, s, "k"))
	}

	mustSucceed(t, p.Shutdown(t.Context()))
	mustSucceed(t, p.Shutdown(t.Context()))
	assertError(t, p.Health(t.Context()), "not running")
	assertError(t, p.Init(t.Context(), nil), "after Shutdown")
	if p.Client() != nil {
		t.Fatal("Client is not nil after Shutdown")
	}
	waitForConnections(t, s, 0)
}

func TestInit_ErrorsNameCause(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, "--requirepass", "another")
	p := New(WithURL("valkey://:" + secret + "@" + s.Addr()))
	assertError(t, p.Init(t.Context(), nil), "WRONGPASS")
	s.Kill()
	assertError(t, p.Init(t.Context(), nil), "refused")
	assertError(t, New(WithDegradedMode(true)).Init(t.Context(), nil), "set url or addr")
	assertError(t, Wrap(nil).Init(t.Context(), nil), "nil")
}

func TestInit_RespectsContextDeadline(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	s.Pause()
	for _, degraded := range []bool{false, true} {
		p := New(WithConfig(Config{Addr: s.Addr(), DialTimeoutSec: 60, DegradedMode: &degraded}))
		startTime := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		err := p.Init(ctx, nil)
		cancel()
		if degraded && err != nil || !degraded && !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("degraded_mode %v: Init = %v", degraded, err)
		}
		mustSucceed(t, p.Shutdown(t.Context()))
		if elapsed := time.Since(startTime); elapsed > 2*time.Second {
			t.Errorf("Init and Shutdown took %v", elapsed)
		}
	}
}

func TestInit_EnvironmentRequiresConfigSource(t *testing.T) {
	t.Setenv("VALKEY_URL", testserver.Start(t).URL())
	logs := host.LogSettings{Writer: t.Output()}
	assertError(t, host.New(host.Options{Components: []host.Component{New()}, Logs: logs}).Init(t.Context()), "set url or addr")

	p := New(WithConfigSource("valkey", ""))
	h := host.New(host.Options{Components: []host.Component{p}, Logs: logs})
	mustSucceed(t, h.Init(t.Context()))
	mustSucceed(t, incr(p, "k"))
	mustSucceed(t, h.Shutdown(t.Context()))
}

func TestInit_DegradedModeConnectsInBackground(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	s.Kill()
	p := startPeer(t, WithAddress(s.Addr()), WithDegradedMode(true))
	if err := p.Health(t.Context()); p.Client() != nil || !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("Health = %v; want the dial's error and no client", err)
	}
	assertMetrics := func(connected, reconnects float64) {
		t.Helper()
		want := map[string]float64{
			"valkey_connected": connected, "valkey_degraded_unreachable": 1 - connected, "valkey_reconnects_total": reconnects,
			"valkey_degraded_mode": 1, "valkey_degraded_mode_uses_total": 1,
		}
		if got := scrapeMetrics(t, p); !maps.Equal(got, want) {
			t.Fatalf("metrics = %v; want %v", got, want)
		}
	}
	assertMetrics(0, 0)
	mustSucceed(t, p.OnConfigReload("valkey", &Config{HealthWhenDegraded: "Ready"}))
	mustSucceed(t, p.Health(t.Context()))

	s.Restart()
	testserver.WaitUntil(t, 2*time.Second, "the peer connects", func() bool { return p.Client() != nil })
	assertMetrics(1, 1)
	s.Kill()
	assertMetrics(0, 1)
}

func TestPeer_HealthAndShutdownTimeOutOnUnresponsiveServer(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	p := startPeer(t, WithAddress(s.Addr()))
	s.Pause()
	startTime := time.Now()
	assertError(t, p.Health(t.Context()), "no reply to PING")
	p.Redial()
	mustSucceed(t, p.Shutdown(t.Context()))
	if elapsed := time.Since(startTime); elapsed > healthTimeout+closeGrace+1500*time.Millisecond {
		t.Fatalf("Health and Shutdown took %v", elapsed)
	}
}

func TestWrap_NeedsNoInitAndNeverClosesClient(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	p := Wrap(s.Client())
	mustSucceed(t, p.Health(t.Context()))
	mustSucceed(t, p.Init(t.Context(), nil))
	p.Redial()
	p.Redial()
	mustSucceed(t, p.Shutdown(t.Context()))
	mustSucceed(t, incr(p, "k"))
	if p.Client() != s.Client() {
		t.Fatal("the client was replaced")
	}
	s.Pause()
	assertError(t, p.Health(t.Context()), "no reply to PING")
}

func TestInit_UnixSocket(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "peer") // t.TempDir is too long for a socket on macOS
	mustSucceed(t, err)
	t.Cleanup(func() { mustSucceed(t, os.RemoveAll(dir)) })
	path := filepath.Join(dir, "s")
	testserver.Start(t, "--unixsocket", path)
	mustSucceed(t, incr(startPeer(t, WithURL("unix://"+path)), "k"))
}

func TestInit_ServerWithoutHello(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, "--rename-command", "HELLO", "")
	mustSucceed(t, incr(startPeer(t, WithURL(s.URL())), "k"))
}

func TestKey_JoinsWithOneAllocation(t *testing.T) {
	if got := New().Key("a", "", "b"); got != "a::b" {
		t.Errorf("Key with no prefix = %q", got)
	}
	p, part := New(WithKeyPrefix("shop")), []byte("user")
	var key string
	if n := testing.AllocsPerRun(100, func() { key = p.Key("rl", string(part)) }); n != 1 || key != "shop:rl:user" {
		t.Errorf("Key = %q in %v allocations", key, n)
	}
}
