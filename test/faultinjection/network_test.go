package faultinjection_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// Each call has its own key, so a retransmission of any call would raise that key's count to 2.
func TestNetwork_NoCallIsCountedTwice(t *testing.T) {
	t.Parallel()
	for name, setFault := range map[string]func(proxy *testserver.Proxy, on bool){
		"replies dropped": func(proxy *testserver.Proxy, on bool) {
			proxy.CutReplies(map[bool]string{true: "EVAL"}[on])
		},
		"replies later than the timeout": func(proxy *testserver.Proxy, on bool) {
			proxy.DelayReplies(map[bool]time.Duration{true: 2 * storeTimeout}[on])
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Start(t)
			proxy := testserver.StartProxy(t, server.Addr())
			rl := openLimiter(t, proxy.URL())
			load := startLoad(t, rl, "")
			quota := newQuota(t, rl, "once", limit, failClosed)
			observer := openLimiter(t, server.URL(), withLongTimeout)
			observerQuota := newQuota(t, observer, "once", limit, failClosed)

			var keys []string
			var failedCalls atomic.Int64
			load.awaitStoreResults()
			for range 2 {
				setFault(proxy, true)
				var callers sync.WaitGroup
				for range 25 {
					key := fmt.Sprint("once/", len(keys))
					keys = append(keys, key)
					callers.Go(func() {
						if _, err := rl.Allow(t.Context(), key, limit, window); err != nil {
							failedCalls.Add(1)
						}
					})
					callers.Go(func() {
						if _, err := quota.Allow(t.Context(), key); err != nil {
							failedCalls.Add(1)
						}
					})
				}
				callers.Wait()
				load.awaitOutage()
				setFault(proxy, false)
				load.awaitRecovery(time.Now())
			}
			load.finish(noDataLoss)

			if int(failedCalls.Load()) != 2*len(keys) {
				t.Errorf("%d calls failed, want all %d", failedCalls.Load(), 2*len(keys))
			}
			for _, key := range keys {
				for _, peek := range []func(context.Context, string) (ratelimiter.Result, error){observer.Peek, observerQuota.Peek} {
					if res, err := peek(t.Context(), key); err != nil || res.Count > 1 {
						t.Errorf("%s: Peek = %+v, %v after one call; want a count of at most 1", key, res, err)
					}
				}
			}
		})
	}
}

func TestNetwork_LostReplyCountsOnce(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.Start(t).Addr())
	rl := openLimiter(t, proxy.URL(), withLongTimeout)
	quota := newQuota(t, rl, "unbatched", limit, failClosed)
	for name, allow := range map[string]func() (ratelimiter.Result, error){
		"counter": func() (ratelimiter.Result, error) { return rl.Allow(t.Context(), "k", limit, window) },
		"quota":   func() (ratelimiter.Result, error) { return quota.Allow(t.Context(), "k") },
	} {
		_, err := allow()
		requireNoError(t, err)
		proxy.CutReplies("EVAL")
		if _, err := allow(); !errors.Is(err, ratelimiter.ErrStoreUnavailable) {
			t.Errorf("%s with its reply dropped: error = %v, want ErrStoreUnavailable", name, err)
		}
		proxy.CutReplies("")
		awaitStore(t, rl)
		if res, err := allow(); err != nil || res.Count != 3 {
			t.Errorf("%s: the third call = %+v, %v; want a count of 3", name, res, err)
		}
	}
}

// Replies are delayed by four fifths of the store timeout, so a call that is queued for long times out.
func TestNetwork_SlowRepliesDoNotTriggerPolicy(t *testing.T) {
	t.Parallel()
	const storeTimeout = 2 * time.Second
	proxy := testserver.StartProxy(t, testserver.Start(t).Addr())
	rl := openLimiter(t, proxy.URL(), ratelimiter.WithStoreTimeout(storeTimeout))
	// About ten calls of this quota fill a batch, so the calls below exceed what the in-flight batches can carry
	// within the timeout.
	heavyQuota, err := rl.NewQuota("heavy", ratelimiter.QuotaConfig{
		OnStoreError: failOpen, Rules: []ratelimiter.Rule{{Algorithm: ratelimiter.SlidingLog, Limit: 1000, Window: window}},
	})
	requireNoError(t, err)
	load := startLoad(t, rl, "")
	load.awaitStoreResults()

	proxy.DelayReplies(storeTimeout * 4 / 5)
	outcomes, _ := runCallers(20*maxInFlightBatches, func(i int) (ratelimiter.Result, error) { return heavyQuota.Allow(t.Context(), fmt.Sprint(i)) })
	proxy.DelayReplies(0)
	load.awaitStoreResults()
	load.finish(noDataLoss)

	if !slices.ContainsFunc(outcomes, func(o outcome) bool { return errors.Is(o.err, ratelimiter.ErrOverloaded) }) {
		t.Error("no call got ErrOverloaded")
	}
	if n := limitertest.Metric(t, rl, "storage_errors_total"); n != 0 {
		t.Errorf("storage_errors_total = %v, want 0 while the server replies", n)
	}
}
