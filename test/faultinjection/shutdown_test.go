package faultinjection_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestShutdown_EndsCallsAndLeaksNoGoroutines(t *testing.T) {
	t.Parallel()
	// Each function returns a URL, and the server to pause or nil.
	for name, startServers := range map[string]func(*testing.T) (string, *testserver.Server){
		"healthy server": func(t *testing.T) (string, *testserver.Server) { return testserver.Start(t).URL(), nil },
		"unresponsive server": func(t *testing.T) (string, *testserver.Server) {
			server := testserver.Start(t)
			return server.URL(), server
		},
		"unresponsive cluster node": func(t *testing.T) (string, *testserver.Server) {
			cluster := testserver.StartCluster(t, primaryCount, 0)
			cluster.Client().Close() // otherwise its reconnect goroutines would be reported as leaks
			return cluster.URL(), cluster.Nodes[0]
		},
		"unresponsive primary under Sentinel": func(t *testing.T) (string, *testserver.Server) {
			group := testserver.StartSentinel(t)
			return group.URL(), group.Primary
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInChildProcess(t, func(t *testing.T) {
				url, pausedServer := startServers(t)
				assertCleanShutdown(t, url, pausedServer)
			})
		})
	}
}

// assertCleanShutdown shuts down a limiter that has calls in progress, after it pauses pausedServer if that is not nil.
func assertCleanShutdown(t *testing.T, url string, pausedServer *testserver.Server) {
	monitor := startStallMonitor(t)
	before := goleak.IgnoreCurrent()
	rl := openLimiter(t, url, ratelimiter.WithStoreTimeout(2*storeTimeout))
	var callers sync.WaitGroup
	startWaiters(t, rl, &callers)
	startCallers(t, rl, &callers)
	if pausedServer != nil {
		pausedServer.Pause()
	}
	time.Sleep(5 * callInterval)

	// Calls in progress have the store timeout to finish, and then the peer has one second to close.
	monitor.assertMaxDuration(t, "Shutdown", 2*storeTimeout+time.Second, measure(func() {
		requireNoError(t, rl.Shutdown(context.Background()))
		callers.Wait()
	}))
	// valkey-go's own goroutines may sleep for some seconds after Close.
	for deadline := time.Now().Add(waitTimeout); goleak.Find(before) != nil && time.Now().Before(deadline); {
		time.Sleep(callInterval)
	}
	goleak.VerifyNone(t, before)
}

// startWaiters starts goroutines that wait on keys whose limits are exhausted for an hour.
func startWaiters(t *testing.T, rl *ratelimiter.RateLimiter, callers *sync.WaitGroup) {
	quota := newQuota(t, rl, "waiters", 1, failClosed)
	for _, wait := range []func() error{
		func() error { return rl.Wait(context.Background(), "exhausted", 1, window) },
		func() error { return quota.Wait(context.Background(), "exhausted") },
	} {
		requireNoError(t, wait())
		for range 20 {
			callers.Go(func() {
				// Only a waiter that started late can reach the unresponsive server.
				if err := wait(); !errors.Is(err, ratelimiter.ErrNotRunning) && !errors.Is(err, ratelimiter.ErrStoreUnavailable) {
					t.Errorf("Wait = %v, want ErrNotRunning", err)
				}
			})
		}
	}
	time.Sleep(5 * callInterval)
}

func startCallers(t *testing.T, rl *ratelimiter.RateLimiter, callers *sync.WaitGroup) {
	quota := newQuota(t, rl, "callers", limit, failOpen)
	for i := range 26 {
		key := string(rune('a' + i))
		callers.Go(func() {
			for ; ; time.Sleep(callInterval / 3) {
				res, err := quota.Allow(context.Background(), key)
				if err == nil {
					res, err = rl.AllowWithPolicy(context.Background(), key, limit, window, failOpen)
				}
				if err != nil && !errors.Is(err, ratelimiter.ErrOverloaded) {
					if res.Allowed || !errors.Is(err, ratelimiter.ErrNotRunning) {
						t.Errorf("a call = %+v, %v; want ErrNotRunning", res, err)
					}
					return
				}
			}
		})
	}
}
