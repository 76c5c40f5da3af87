package ratelimiter_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestWait_ServesWaitersInFIFOOrderAtEvenIntervals(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q := limitertest.NewQuota(t, rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 60, Window: time.Minute, Burst: 1})
		for _, wait := range []func() error{
			func() error { return q.Wait(t.Context(), "k") },
			func() error { return rl.Wait(t.Context(), "k", 1, time.Second) },
		} {
			var waiters []<-chan error
			for i := range 20 {
				waiters = append(waiters, startWaiter(func() error {
					assert.Equal(t, fmt.Sprint("waiter ", i), measureDuration(t, wait), time.Duration(i)*time.Second)
					return nil
				}))
			}
			for _, done := range waiters {
				assert.ErrorIs(t, <-done, nil)
			}
		}
	}, ratelimiter.WithWaitJitterMax(0))
}

func TestWait_LowCostWaiterStaysBehindHighCostWaiter(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 10))
		limitertest.AssertDecisions(t, q.Allow, "k", "+")
		ctx, cancel := context.WithCancel(t.Context())
		highCost := startWaiter(func() error { return q.WaitN(ctx, "k", 10) })
		time.AfterFunc(time.Minute, cancel)
		assert.Equal(t, "wait duration on another key", measureDuration(t, func() error { return q.Wait(t.Context(), "another") }), 0)

		shortCtx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		assert.ErrorIs(t, q.Wait(shortCtx, "k"), context.DeadlineExceeded)
		assert.Equal(t, "wait duration of the low-cost waiter", measureDuration(t, func() error {
			return q.Wait(t.Context(), "k")
		}), 59*time.Second)
		assert.ErrorIs(t, <-highCost, context.Canceled)
		assert.Equal(t, "count", assert.For(t).Must(q.Peek(t.Context(), "k")).Count, 2)
	})
}

func TestWait_JitterIsTenthOfDelayUpToMaximum(t *testing.T) {
	t.Parallel()
	for window, maxJitter := range map[time.Duration]time.Duration{time.Second: 100 * time.Millisecond, time.Hour: time.Second} {
		limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
			wait := func() error { return rl.Wait(t.Context(), "k", 1, window) }
			assert.ErrorIs(t, wait(), nil)
			var jitters []time.Duration
			for range 100 {
				jitters = append(jitters, measureDuration(t, wait)-window)
			}
			if low, high := slices.Min(jitters), slices.Max(jitters); low < 0 || low > maxJitter/2 || high < maxJitter/2 || high > maxJitter {
				t.Errorf("window %v: jitter ranges from %v to %v, want 0 to %v", window, low, high, maxJitter)
			}
		})
	}
}

func TestWaitOpts_DelayFuncSetsDelayOrAborts(t *testing.T) {
	t.Parallel()
	errAbort := errors.New("abort")
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		wait := func(f ratelimiter.WaitDelayFunc) error {
			return rl.WaitOpts(t.Context(), "k", 1, time.Second, ratelimiter.WaitOptions{DelayFunc: f})
		}
		assert.ErrorIs(t, wait(nil), nil)
		assert.ErrorIs(t, wait(nil), errAbort)
		assert.Equal(t, "wait duration with a long delay", measureDuration(t, func() error {
			return wait(func(_ context.Context, key string, base, jittered time.Duration) (time.Duration, error) {
				assert.Equal(t, "arguments", key == "k" && base == time.Second && jittered >= base && jittered <= base+base/10, true)
				return time.Minute, nil
			})
		}), time.Minute)

		sleepCount := 0
		assert.Equal(t, "wait duration with a negative delay", measureDuration(t, func() error {
			return wait(func(context.Context, string, time.Duration, time.Duration) (time.Duration, error) {
				sleepCount++
				return -1, nil
			})
		}), time.Second)
		assert.Equal(t, "number of 10ms sleeps", sleepCount, 100)

		unset := ratelimiter.WaitOptions{MissingTTLPolicy: new(ratelimiter.MissingTTLPolicy)}
		assert.ErrorContains(t, rl.WaitOpts(t.Context(), "new", 1, time.Second, unset), "MissingTTLPolicy")
	}, ratelimiter.WithWaitDelayFunc(func(context.Context, string, time.Duration, time.Duration) (time.Duration, error) { return 0, errAbort }))
}

func TestWait_LocalChangeWakesFirstWaiter(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*testing.T, *ratelimiter.RateLimiter, *ratelimiter.Quota, *ratelimiter.Reservation)
		want   error
	}{
		"reset": {change: func(t *testing.T, _ *ratelimiter.RateLimiter, q *ratelimiter.Quota, _ *ratelimiter.Reservation) {
			assert.ErrorIs(t, q.Reset(t.Context(), "k"), nil)
		}},
		"refund": {change: func(t *testing.T, _ *ratelimiter.RateLimiter, _ *ratelimiter.Quota, r *ratelimiter.Reservation) {
			assert.ErrorIs(t, r.Settle(t.Context(), 1), nil)
		}},
		"higher limit": {change: func(t *testing.T, rl *ratelimiter.RateLimiter, _ *ratelimiter.Quota, _ *ratelimiter.Reservation) {
			limitertest.ReloadQuota(t, rl, "q", ratelimiter.QuotaEntry{Rules: limitertest.PerHour(5, 0).Rules})
		}},
		"limit below the cost": {change: func(t *testing.T, rl *ratelimiter.RateLimiter, _ *ratelimiter.Quota, _ *ratelimiter.Reservation) {
			limitertest.ReloadQuota(t, rl, "q", ratelimiter.QuotaEntry{Rules: limitertest.PerHour(1, 0).Rules})
		}, want: ratelimiter.ErrCostTooHigh},
	} {
		limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
			q := newHourlyQuota(t, rl, "q", 3, ratelimiter.StorageFailClosed)
			r, start := limitertest.Reserve(t, q, "k", 3), time.Now()
			done := startWaiter(func() error { return q.WaitN(t.Context(), "k", 2) })
			c.change(t, rl, q, r)
			assert.ErrorIs(t, <-done, c.want)
			assert.Equal(t, name, time.Since(start), 0)
		})
	}
}

func TestWait_ShortenedOrRemovedBlockWakesFirstWaiter(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q := limitertest.NewQuota(t, rl, "q", limitertest.LoginRule)
		for _, block := range []time.Duration{0, time.Second} {
			assert.ErrorIs(t, q.Block(t.Context(), "k", time.Hour), nil)
			done := startWaiter(func() error { return q.Wait(t.Context(), "k") })
			assert.ErrorIs(t, q.Block(t.Context(), "k", block), nil)
			assert.Equal(t, "wait duration", measureDuration(t, func() error { return <-done }), block)
		}
	})
}

func TestWait_ShutdownEndsAllWaitersImmediately(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q, start := newHourlyQuota(t, rl, "q", 1, ratelimiter.StorageFailOpen), time.Now()
		limitertest.AssertDecisions(t, q.Allow, "k", "+")
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+")
		var waiters []<-chan error
		for range 5 {
			waiters = append(waiters,
				startWaiter(func() error { return q.Wait(t.Context(), "k") }),
				startWaiter(func() error { return rl.Wait(t.Context(), "k", 1, time.Hour) }))
		}
		assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
		for _, done := range waiters {
			assert.ErrorIs(t, <-done, ratelimiter.ErrNotRunning)
		}
		assert.Equal(t, "wait duration", time.Since(start), 0)
	})
}

func TestWait_SucceedsJustBeforeDeadline(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.SlidingLog, 1))
		limitertest.AssertDecisions(t, q.Allow, "k", "+")
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour+time.Millisecond)
		defer cancel()
		assert.Equal(t, "wait duration", measureDuration(t, func() error { return q.Wait(ctx, "k") }), time.Hour)
	})
}

func TestWait_StoreCallsScaleWithGrantsNotWaiters(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 10))
		assert.Equal(t, "granted", limitertest.RunParallel(1000, func(int) bool { return q.Wait(t.Context(), "k") == nil }), 1000)
		assert.Equal(t, "store calls (1 per grant + 1 per exhausted window)", limitertest.Metric(t, rl, "memory_path_total"), 1099)
	})

	rl := limitertest.Open(t, newSharedDatabase(t))
	q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 10))
	ctx, cancel := context.WithCancel(t.Context())
	granted := make(chan int)
	go func() { granted <- limitertest.RunParallel(1000, func(int) bool { return q.Wait(ctx, "k") == nil }) }()
	limitertest.AwaitMetric(t, rl, "waits_total{ok}", 10)
	assert.ErrorIs(t, q.Reset(t.Context(), "k"), nil)
	limitertest.AwaitMetric(t, rl, "waits_total{ok}", 20)
	cancel()
	assert.Equal(t, "granted", <-granted, 20)
	if roundTrips := countRoundTrips(t, rl); roundTrips > 25 {
		t.Errorf("20 grants took %d round trips, want at most 25", roundTrips)
	}
}

func TestWait_DetectsUnblockByAnotherReplica(t *testing.T) {
	t.Parallel()
	url := newSharedDatabase(t)
	rl := limitertest.Open(t, url)
	local := newHourlyQuota(t, rl, "q", 5, ratelimiter.StorageFailClosed)
	remote := newHourlyQuota(t, limitertest.Open(t, url), "q", 5, ratelimiter.StorageFailClosed)
	assert.ErrorIs(t, remote.Block(t.Context(), "k", time.Hour), nil)
	done := limitertest.RunAsync(func() error { return local.Wait(t.Context(), "k") })
	testserver.WaitUntil(t, limitertest.WaitTimeout, "the waiter makes its first attempt", func() bool {
		return countRoundTrips(t, rl) > 0
	})
	assert.ErrorIs(t, remote.Block(t.Context(), "k", 0), nil)
	assert.ErrorIs(t, limitertest.Await(t, done), nil)
}

func TestWait_FullTableUsesEntryFreedByReset(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "old", "+")
		start := time.Now()
		done := limitertest.RunAsync(func() error { return rl.Wait(t.Context(), "new", 1, time.Hour) })
		synctest.Wait()
		assert.ErrorIs(t, rl.Reset(t.Context(), "old"), nil)
		assert.ErrorIs(t, <-done, nil)
		assert.Equal(t, "wait duration", time.Since(start), time.Second)
	}, ratelimiter.WithMemoryMaxEntries(1), ratelimiter.WithWaitJitterMax(0))
}

func TestWait_ManyConcurrentWaitsOnUnusedKeysSucceed(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		const waitCount = 30_000
		timeout := defaultStoreTimeout
		if d.usesFakeClock() {
			d.setReplyDelay(50 * time.Millisecond) // under the fake clock, this is the only latency
		} else {
			timeout *= 6
		}
		rl := d.openReplica(ratelimiter.WithStoreTimeout(timeout))
		q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 10))
		assert.Equal(t, "allowed calls", limitertest.RunParallel(waitCount, func(i int) bool {
			if i%2 == 0 {
				return q.Wait(context.Background(), fmt.Sprint(i)) == nil
			}
			return rl.Wait(context.Background(), fmt.Sprint(i), 10, time.Hour) == nil
		}), waitCount)
	})
}

func TestWait_WaitersOnOneKeyAreBatchedWhileUnitsRemain(t *testing.T) {
	t.Parallel()
	const waiterCount = 500
	for name, wait := range map[string]func(context.Context, *ratelimiter.Quota) error{
		"Wait": func(ctx context.Context, q *ratelimiter.Quota) error { return q.Wait(ctx, "k") },
		"ReserveWait": func(ctx context.Context, q *ratelimiter.Quota) error {
			return assert.ErrorOf(ratelimiter.ReserveWait(ctx, ratelimiter.Charge{Quota: q, Key: "k", N: 1}))
		},
		"ReserveWait on two keys": func(ctx context.Context, q *ratelimiter.Quota) error {
			return assert.ErrorOf(ratelimiter.ReserveWait(ctx, ratelimiter.Charge{Quota: q, Key: "k", N: 1},
				ratelimiter.Charge{Quota: q, Key: "j", N: 1}))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			faulty := newFaultyStore(mapstore.New())
			faulty.requestDelay.Store(int64(50 * time.Millisecond))
			rl := limitertest.Open(t, "", ratelimiter.WithStore(faulty))
			q := limitertest.NewQuota(t, rl, "q", ratelimiter.Rule{Limit: waiterCount, Window: 3 * time.Second})
			// In round 0 the key is unused. In round 1 the waiters must sleep until the next window.
			for round := range 2 {
				before := countRoundTrips(t, rl)
				assert.Equal(t, "allowed calls", limitertest.RunParallel(waiterCount, func(int) bool {
					return wait(t.Context(), q) == nil
				}), waiterCount)
				if roundTrips := countRoundTrips(t, rl) - before; roundTrips > waiterCount/10 {
					t.Errorf("%s, round %d: %d waiters took %d round trips, want at most %d", name, round, waiterCount, roundTrips, waiterCount/10)
				}
			}
		})
	}
}

// measureContendedWaitN calls WaitN with a cost of 2 callCount times on one replica, while another replica calls Wait on
// the same key in a loop. It returns the longest duration of those calls.
func measureContendedWaitN(t *testing.T, d *deployment, rule ratelimiter.Rule, callCount int) (longest time.Duration) {
	name := rule.Algorithm.String()
	lowCost, highCost := limitertest.NewQuota(t, d.replicas[0], name, rule), limitertest.NewQuota(t, d.replicas[1], name, rule)
	ctx, cancel := context.WithTimeout(t.Context(), limitertest.WaitTimeout*time.Duration(callCount))
	defer cancel()
	assert.ErrorIs(t, lowCost.WaitN(ctx, "k", rule.Limit), nil)
	lowCostGrants := 0
	loop := limitertest.RunAsync(func() error {
		for ; ; lowCostGrants++ {
			if err := lowCost.Wait(ctx, "k"); err != nil {
				return err
			}
		}
	})
	time.Sleep(2 * rule.Window) // until the initial burst has expired, a sliding window takes longer to admit any cost
	for i := range callCount {
		time.Sleep(time.Duration(i) * 137 * time.Millisecond) // start each call at a different offset in the window
		longest = max(longest, measureDuration(t, func() error { return highCost.WaitN(ctx, "k", 2) }))
	}
	cancel()

	// The measurement is valid only if the loop competed for units until the end.
	assert.ErrorIs(t, limitertest.Await(t, loop), context.Canceled)
	if lowCostGrants == 0 {
		t.Errorf("%s: the competing Wait loop was granted no units", name)
	}
	return longest
}

func TestWaitN_NotStarvedByLowCostWaitersOnAnotherReplica(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		d.openReplica()
		d.openReplica()
		// On the real clock, the tolerance also covers scheduling delays on a loaded machine.
		limit, window, callCount, tolerance := int64(10), time.Second/2, 2, 3*time.Second
		if d.usesFakeClock() {
			limit, window, callCount, tolerance = 20, time.Second, 10, time.Second
			d.setReplyDelay(time.Millisecond)
		}
		limitertest.RunParallel(len(limitertest.Algorithms), func(i int) bool {
			algorithm := limitertest.Algorithms[i]
			refillTime := window // until 2 units are available again
			if algorithm == ratelimiter.TokenBucket || algorithm == ratelimiter.SlidingWindow {
				refillTime = 2 * window / time.Duration(limit)
			}
			longest := measureContendedWaitN(t, d, ratelimiter.Rule{Algorithm: algorithm, Limit: limit, Window: window}, callCount)
			// The waiter may lose one refill to the other replica before it is given priority.
			if bound := 2*refillTime + tolerance; longest > bound {
				t.Errorf("%v: WaitN(2) took %v, want at most %v", algorithm, longest, bound)
			}
			return true
		})
	})
}
