package faultinjection_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

const (
	storeTimeout  = 500 * time.Millisecond // the default of store_timeout_sec
	recoveryLimit = 2 * time.Second
	// window is longer than every test, so no count resets.
	window = time.Hour
	// waitTimeout is the timeout of a wait whose duration is not under test.
	waitTimeout = 30 * time.Second
	// maxInFlightBatches is the maximum number of in-flight batches to a slow or unresponsive server, per node queue.
	maxInFlightBatches = 35

	failOpen   = ratelimiter.StorageFailOpen
	failClosed = ratelimiter.StorageFailClosed
	fallback   = ratelimiter.StorageMemoryFallback
)

var (
	policies      = []ratelimiter.StorageErrorPolicy{failOpen, failClosed, fallback}
	discardLogger = slog.New(slog.DiscardHandler)
	// withLongTimeout is for tests in which no call may fail, so that a busy machine does not cause a store timeout.
	withLongTimeout = ratelimiter.WithStoreTimeout(3 * time.Second)
)

func openLimiter(t *testing.T, url string, opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	t.Helper()
	rl, err := ratelimiter.Open(t.Context(), url, append([]ratelimiter.Option{ratelimiter.WithLogger(discardLogger)}, opts...)...)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, rl.Shutdown(context.Background())) })
	return rl
}

// newQuota returns a quota that admits exactly limit calls per key during a test.
func newQuota(t *testing.T, rl *ratelimiter.RateLimiter, name string, limit int64, policy ratelimiter.StorageErrorPolicy) *ratelimiter.Quota {
	t.Helper()
	q, err := rl.NewQuota(name, ratelimiter.QuotaConfig{OnStoreError: policy, Rules: []ratelimiter.Rule{
		{Algorithm: ratelimiter.FixedWindow, Limit: limit, Window: window},
		{Algorithm: ratelimiter.TokenBucket, Limit: 2 * limit, Window: window},
	}})
	requireNoError(t, err)
	return q
}

// awaitStore waits until a call gets a result from the store.
func awaitStore(t *testing.T, rl *ratelimiter.RateLimiter) {
	t.Helper()
	testserver.WaitUntil(t, waitTimeout, "the store replies", func() bool {
		_, err := rl.Allow(t.Context(), "canary", 1, window)
		return err == nil
	})
}

func runCommand(t *testing.T, server *testserver.Server, args ...string) {
	t.Helper()
	requireNoError(t, server.Do(args...).Error())
}

func awaitReplication(t *testing.T, replica *testserver.Server) {
	t.Helper()
	testserver.WaitUntil(t, waitTimeout, "the replica syncs", func() bool {
		info, _ := replica.Do("INFO", "replication").ToString()
		return strings.Contains(info, "master_link_status:up")
	})
}

// awaitWrite waits until server accepts a write of key, and returns that time, from which recovery is measured.
func awaitWrite(t *testing.T, key string, server *testserver.Server) time.Time {
	t.Helper()
	client := server.Client()
	testserver.WaitUntil(t, waitTimeout, "the server accepts a write", func() bool {
		return client.Do(t.Context(), client.B().Incr().Key(key).Build()).Error() == nil
	})
	return time.Now()
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
