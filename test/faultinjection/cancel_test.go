package faultinjection_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestCancel_DoesNotAffectOtherCalls(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.Start(t).Addr())
	rl := openLimiter(t, proxy.URL(), withLongTimeout)
	load := startLoad(t, rl, "")
	load.awaitStoreResults()

	proxy.DelayReplies(20 * time.Millisecond)
	for i := range 100 {
		// A third of the contexts expire before the call. The rest expire while the call is queued or in flight.
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%3)*2*time.Millisecond)
		res, err := rl.AllowWithPolicy(ctx, "short-deadline", 1000, window, failOpen)
		cancel()
		repliedFirst := err == nil && i%3 != 0 // on a busy machine, the reply may arrive before the caller is scheduled
		if res.Degraded || !repliedFirst && (res.Allowed || !errors.Is(err, context.DeadlineExceeded)) {
			t.Fatalf("call %d = %+v, %v; want its context's error", i, res, err)
		}
	}
	proxy.DelayReplies(0)
	load.awaitStoreResults()
	load.finishWithoutFailures()
	if n := limitertest.Metric(t, rl, "storage_errors_total") + limitertest.Metric(t, rl, "breaker_open"); n != 0 {
		t.Errorf("storage_errors_total + breaker_open = %v, want 0: an expired context is not a store error", n)
	}
}

func TestCancel_QueuedCallIsNotSent(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := openLimiter(t, server.URL(), ratelimiter.WithStoreTimeout(time.Minute))
	quota := newQuota(t, rl, "queued", limit, failClosed)
	awaitStore(t, rl)

	// Each call that arrives separately at an unresponsive server occupies one in-flight batch, until the limit is
	// reached. With the long store timeout, the next batch is not sent for two seconds.
	server.Pause()
	const earlierCallCount = 20
	var earlierCalls sync.WaitGroup
	for range earlierCallCount {
		earlierCalls.Go(func() {
			if _, err := rl.Allow(t.Context(), "earlier", limit, window); err != nil {
				t.Error(err)
			}
		})
		time.Sleep(callInterval)
	}
	for _, allow := range []func(context.Context, string) (ratelimiter.Result, error){
		quota.Allow,
		func(ctx context.Context, key string) (ratelimiter.Result, error) {
			return rl.Allow(ctx, key, limit, window)
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancel)
		if _, err := allow(ctx, "canceled"); !errors.Is(err, context.Canceled) {
			t.Errorf("canceled call: error = %v, want context.Canceled", err)
		}
	}
	server.Resume()
	earlierCalls.Wait()
	requireNoError(t, rl.Shutdown(t.Context()))

	keys, err := server.Do("KEYS", "*canceled").AsStrSlice()
	if err != nil || len(keys) > 0 {
		t.Errorf("KEYS = %q, %v; want no key of a canceled call", keys, err)
	}
	if n, err := server.Do("GET", rl.Key("earlier")).AsInt64(); err != nil || n != earlierCallCount {
		t.Errorf("count of the earlier calls = %d, %v; want %d", n, err, earlierCallCount)
	}
}
