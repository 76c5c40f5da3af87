// Package limitertest provides fixtures for tests that use a limiter through its public API.
package limitertest

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// WaitTimeout is the timeout of waits on the real clock. It is long to tolerate loaded test machines.
const WaitTimeout = 20 * time.Second

var (
	// DiscardLogger discards all records.
	DiscardLogger = slog.New(slog.DiscardHandler)
	// Policies lists every store error policy.
	Policies = []ratelimiter.StorageErrorPolicy{ratelimiter.StorageFailOpen, ratelimiter.StorageFailClosed, ratelimiter.StorageMemoryFallback}
	// Algorithms lists the algorithms that limit usage per Window.
	Algorithms = []ratelimiter.Algorithm{
		ratelimiter.FixedWindow, ratelimiter.SlidingWindow, ratelimiter.SlidingLog, ratelimiter.TokenBucket,
	}
)

// Open opens a limiter with [DiscardLogger] and a store timeout of [WaitTimeout], unless opts override them, and shuts
// it down at cleanup.
func Open(t *testing.T, url string, opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	t.Helper()
	opts = append([]ratelimiter.Option{ratelimiter.WithLogger(DiscardLogger), ratelimiter.WithStoreTimeout(WaitTimeout)}, opts...)
	rl, err := ratelimiter.Open(t.Context(), url, opts...)
	if err != nil {
		t.Fatalf("Open: %v", err)
	}
	t.Cleanup(func() { assert.ErrorIs(t, rl.Shutdown(context.Background()), nil) })
	return rl
}

// WithFakeClock runs test with an in-memory limiter, under the fake clock of synctest.
func WithFakeClock(t *testing.T, test func(*testing.T, *ratelimiter.RateLimiter), opts ...ratelimiter.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, Open(t, "memory://", opts...)) })
}

// Component calls ratelimiter.New with values for the two required settings, followed by opts.
func Component(opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	return ratelimiter.New(append([]ratelimiter.Option{
		ratelimiter.WithWaitMissingTTLPolicy("proceed"), ratelimiter.WithMemoryMapFullPolicy("deny"),
	}, opts...)...)
}

// MemoryComponent returns a [Component] that counts in memory and has no peer.
func MemoryComponent(opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	return Component(append(opts, ratelimiter.WithoutValkeyPeer(), ratelimiter.WithUseMemoryFallback(true))...)
}

// StartHost starts the components, and shuts them down at cleanup.
func StartHost(t *testing.T, logs *LogRecorder, components ...host.Component) (*host.Host, error) {
	h := host.New(host.Options{Components: components, Logs: host.LogSettings{Logger: logs.Logger()}})
	t.Cleanup(func() { _ = h.Shutdown(context.Background()) })
	return h, h.Init(t.Context())
}
