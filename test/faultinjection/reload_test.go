package faultinjection_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// startHostedLimiter returns a limiter in a host, and a function that rewrites the peer's config file and reloads both
// components.
func startHostedLimiter(t *testing.T, settings string) (*ratelimiter.RateLimiter, func(settings string)) {
	t.Helper()
	dir := t.TempDir()
	peerFile, limiterFile := filepath.Join(dir, "valkey.json"), filepath.Join(dir, "limiter.json")
	write := func(file, text string) {
		requireNoError(t, os.WriteFile(file+".new", []byte(text), 0o600))
		requireNoError(t, os.Rename(file+".new", file))
	}
	write(peerFile, settings)
	write(limiterFile, `{"use_memory_fallback": true, "memory_map_full_policy": "deny", "wait_missing_ttl_policy": "proceed"}`)
	rl := ratelimiter.New(ratelimiter.WithConfigSource("faults-limiter", limiterFile), withLongTimeout)
	h := host.New(host.Options{
		Components: []host.Component{rl, valkeypeer.New(valkeypeer.WithConfigSource("faults-valkey", peerFile))},
		Logs:       host.LogSettings{Logger: discardLogger},
	})
	requireNoError(t, h.Init(t.Context()))
	t.Cleanup(func() { requireNoError(t, h.Shutdown(context.Background())) })
	return rl, func(settings string) {
		write(peerFile, settings)
		requireNoError(t, h.Reload())
	}
}

// countConnections returns the number of the server's clients whose name starts with prefix.
func countConnections(t *testing.T, server *testserver.Server, prefix string) int {
	t.Helper()
	list, err := server.Do("CLIENT", "LIST").ToString()
	requireNoError(t, err)
	return strings.Count(list, " name="+prefix)
}

func TestReload_PasswordAndAddressRotationFailsNoCall(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	first, second := testserver.StartProxy(t, server.Addr()), testserver.StartProxy(t, server.Addr())
	settings := func(proxy *testserver.Proxy, password, name string) string {
		return fmt.Sprintf(`{"addr": %q, "username": "app", "password": %q, "client_name": %q}`, proxy.Addr(), password, name)
	}
	runCommand(t, server, "ACL", "SETUSER", "app", "on", ">old", "~*", "+@all")
	rl, reload := startHostedLimiter(t, settings(first, "old", "before"))
	load := startLoad(t, rl, "")
	load.awaitStoreResults()

	runCommand(t, server, "ACL", "SETUSER", "app", ">new")
	reload(settings(first, "new", "before"))
	runCommand(t, server, "ACL", "SETUSER", "app", "<old")
	load.awaitStoreResults()

	reload(settings(second, "new", "after"))
	testserver.WaitUntil(t, waitTimeout, "no connection to the old address remains", func() bool { return countConnections(t, server, "before") == 0 })
	load.awaitStoreResults()
	load.finishWithoutFailures()
}

func TestReload_LeaksNoGoroutinesOrConnections(t *testing.T) {
	runInChildProcess(t, assertReloadsLeakNothing)
}

func assertReloadsLeakNothing(t *testing.T) {
	server := testserver.Start(t)
	settings := func(n int) string { return fmt.Sprintf(`{"addr": %q, "client_name": "app-%d"}`, server.Addr(), n) }
	rl, reload := startHostedLimiter(t, settings(0))
	load := startLoad(t, rl, "")
	load.awaitStoreResults()
	goroutines := runtime.NumGoroutine()

	for n := range 200 {
		reload(settings(n + 1))
	}
	// The pipelined client has one connection, and the synchronous client has another.
	testserver.WaitUntil(t, waitTimeout, "only the last two connections remain, and the goroutine count is at its baseline", func() bool {
		return countConnections(t, server, "app-") == 2 && countConnections(t, server, "app-200") == 2 && runtime.NumGoroutine() <= goroutines
	})
	if n := limitertest.Metric(t, rl, "config_reloads_total"); n < 200 {
		t.Errorf("config_reloads_total = %v, want at least 200", n)
	}
	load.finishWithoutFailures()
}
