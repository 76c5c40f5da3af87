package ratelimiter_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// prefetchReplica is a replica with one quota that prefetches.
type prefetchReplica struct {
	*ratelimiter.Quota
	rl *ratelimiter.RateLimiter
}

// openPrefetchReplica opens a replica that prefetches up to 1000 units at a time.
func openPrefetchReplica(t *testing.T, url string, rule ratelimiter.Rule, opts ...ratelimiter.Option) prefetchReplica {
	return newPrefetchReplica(t, limitertest.Open(t, url, opts...), rule, 1000)
}

func newPrefetchReplica(t *testing.T, rl *ratelimiter.RateLimiter, rule ratelimiter.Rule, prefetch int64) prefetchReplica {
	cfg := ratelimiter.QuotaConfig{Rules: []ratelimiter.Rule{rule}, OnStoreError: ratelimiter.StorageFailClosed, Prefetch: prefetch}
	return prefetchReplica{assert.For(t).Must(rl.NewQuota("q", cfg)), rl}
}

// allowAtInterval calls Allow on the key "k" callCount times, sleeping for interval after each, and returns how many
// were allowed.
func (p prefetchReplica) allowAtInterval(t *testing.T, callCount int, interval time.Duration) (allowedCount int) {
	for range callCount {
		if assert.For(t).Must(p.Allow(t.Context(), "k")).Allowed {
			allowedCount++
		}
		time.Sleep(interval)
	}
	return allowedCount
}

// runWithTwoPrefetchReplicas runs test under synctest, with two replicas that share a map store and an hourly limit.
func runWithTwoPrefetchReplicas(t *testing.T, limit int64, test func(t *testing.T, a, b prefetchReplica)) {
	synctest.Test(t, func(t *testing.T) {
		shared, rule := ratelimiter.WithStore(mapstore.New()), limitertest.Hourly(ratelimiter.FixedWindow, limit)
		test(t, openPrefetchReplica(t, "", rule, shared), openPrefetchReplica(t, "", rule, shared))
	})
}

func TestPrefetch_ServesHotKeyFromBufferAndRefundsUnusedUnits(t *testing.T) {
	t.Parallel()
	runWithTwoPrefetchReplicas(t, 1_000_000, func(t *testing.T, a, b prefetchReplica) {
		assert.Equal(t, "allowed calls", a.allowAtInterval(t, 10_000, 50*time.Microsecond), 10_000)
		if roundTrips := countRoundTrips(t, a.rl); roundTrips > 100 {
			t.Errorf("10,000 calls took %d round trips, want at most 100", roundTrips)
		}
		res := assert.For(t).Must(a.Allow(t.Context(), "k"))
		assert.Equal(t, "Count and Remaining with one active replica", [2]int64{res.Count, res.Remaining}, [2]int64{10_001, 989_999})
		if buffered := inspectUsed(t, b.Quota, "k") - 10_001; buffered <= 0 || buffered > 2000 {
			t.Errorf("%d units are buffered, want 1 to 2000", buffered)
		}
		time.Sleep(101 * time.Millisecond)
		assert.Equal(t, "stored usage after 100ms", inspectUsed(t, b.Quota, "k"), 10_001)
		assert.Equal(t, "allows_total", limitertest.Metric(t, a.rl, "allows_total"), 10_001)

		a.allowAtInterval(t, 999, 50*time.Microsecond)
		assert.ErrorIs(t, a.rl.Shutdown(t.Context()), nil)
		assert.Equal(t, "stored usage after Shutdown", inspectUsed(t, b.Quota, "k"), 11_000)
	})
}

func TestPrefetch_BuffersNothingForLowRateKey(t *testing.T) {
	t.Parallel()
	runWithTwoPrefetchReplicas(t, 1_000_000, func(t *testing.T, a, b prefetchReplica) {
		for i := range int64(50) {
			a.allowAtInterval(t, 1, 20*time.Millisecond)
			assert.Equal(t, "stored usage", inspectUsed(t, b.Quota, "k"), i+1)
		}
	})
}

func TestPrefetch_ReplicasCanUseEntireLimit(t *testing.T) {
	t.Parallel()
	runWithTwoPrefetchReplicas(t, 5000, func(t *testing.T, a, b prefetchReplica) {
		allowedCount := a.allowAtInterval(t, 2000, 10*time.Microsecond) // a then stays idle, with buffered units
		allowedCount += b.allowAtInterval(t, 4000, 10*time.Microsecond)
		if allowedCount < 4400 {
			t.Errorf("%d calls were allowed while the other replica buffered units, want at least 4400", allowedCount)
		}
		time.Sleep(200 * time.Millisecond)
		assert.Equal(t, "allowed calls", allowedCount+b.allowAtInterval(t, 1000, 10*time.Microsecond), 5000)
	})
}

func TestPrefetch_AppliesLocalChangeImmediatelyAndRemoteChangeWithin100ms(t *testing.T) {
	t.Parallel()
	runWithTwoPrefetchReplicas(t, 1_000_000, func(t *testing.T, a, b prefetchReplica) {
		ctx, warmUp := t.Context(), func() { assert.Equal(t, "allowed calls", a.allowAtInterval(t, 3000, 50*time.Microsecond), 3000) }
		warmUp()
		assert.ErrorIs(t, a.Block(ctx, "k", time.Second), nil)
		limitertest.AssertDecisions(t, a.Allow, "k", "-")
		time.Sleep(time.Second)

		warmUp()
		assert.ErrorIs(t, a.Reset(ctx, "k"), nil)
		assert.Equal(t, "count after Reset", assert.For(t).Must(a.Allow(ctx, "k")).Count, 1)

		warmUp()
		assert.ErrorIs(t, b.Block(ctx, "k", time.Second), nil)
		a.allowAtInterval(t, 100, time.Millisecond)
		limitertest.AssertDecisions(t, a.Allow, "k", "-")
		time.Sleep(time.Second)

		warmUp()
		limitertest.ReloadQuota(t, a.rl, "q", ratelimiter.QuotaEntry{Rules: []ratelimiter.Rule{limitertest.Hourly(ratelimiter.FixedWindow, 1)}})
		limitertest.AssertDecisions(t, a.Allow, "k", "-")
	})
}

func TestPrefetch_BufferedUnitsCanBeRefunded(t *testing.T) {
	t.Parallel()
	runWithTwoPrefetchReplicas(t, 1_000_000, func(t *testing.T, a, b prefetchReplica) {
		a.allowAtInterval(t, 3000, 50*time.Microsecond)
		before := countRoundTrips(t, a.rl)
		r := limitertest.Reserve(t, a.Quota, "k", 5)
		assert.Equal(t, "round trips for the reservation", countRoundTrips(t, a.rl)-before, 0)
		assert.ErrorIs(t, r.Settle(t.Context(), 2), nil)
		time.Sleep(time.Second)
		assert.Equal(t, "stored usage", inspectUsed(t, b.Quota, "k"), 3002)
	})
}

func TestPrefetch_RefundsUnusedUnitsAfterShortOutage(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		p := openPrefetchReplica(t, "", limitertest.Hourly(ratelimiter.FixedWindow, 100_000), d.opts...)
		p.allowAtInterval(t, 5000, 20*time.Microsecond)
		d.runDuringOutage(func() { time.Sleep(150 * time.Millisecond) })
		time.Sleep(time.Minute)
		assert.Equal(t, "stored usage", inspectUsed(t, p.Quota, "k"), 5000)
	})
}

func TestPrefetch_RejectedWithLockoutSlidingLogOrConcurrency(t *testing.T) {
	t.Parallel()
	p := openPrefetchReplica(t, "memory://", limitertest.Hourly(ratelimiter.FixedWindow, 1))
	for _, rule := range []ratelimiter.Rule{
		{Limit: 5, Window: time.Hour, Lockout: time.Hour}, limitertest.Hourly(ratelimiter.SlidingLog, 5),
		limitertest.Hourly(ratelimiter.Concurrency, 5),
	} {
		cfg := ratelimiter.QuotaConfig{Rules: []ratelimiter.Rule{rule}, OnStoreError: ratelimiter.StorageFailClosed, Prefetch: 10}
		assert.ErrorContains(t, assert.ErrorOf(p.rl.NewQuota("other", cfg)), `quota "other": prefetch: must be 0`)
		assert.ErrorContains(t, assert.ErrorOf(p.With(rule)), `quota "q": prefetch: must be 0`)
	}
}

// Replicas make bursts of calls across the boundary of a calendar hour, with random store latency. A unit counts toward
// an hour if its call started and ended in that hour.
func TestPrefetch_NeverExceedsLimitAcrossWindowBoundary(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			limit, maxDelay := 200+rng.Int64N(3000), []time.Duration{1, time.Millisecond, 20 * time.Millisecond}[seed%3]
			var mu sync.Mutex
			randomInt := func(n int64) int64 {
				mu.Lock()
				defer mu.Unlock()
				return rng.Int64N(n)
			}
			shared := newFaultyStore(mapstore.New())
			shared.jitter = func() time.Duration { return time.Duration(randomInt(int64(maxDelay))) }
			rule := ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: limit, Period: ratelimiter.Hour}
			var replicas [3]prefetchReplica
			for i := range replicas {
				replicas[i] = openPrefetchReplica(t, "", rule, ratelimiter.WithStore(shared))
			}
			boundary := time.Now().Truncate(time.Hour).Add(time.Hour)
			// Start so close to the boundary that the first hour ends with buffered units.
			time.Sleep(time.Until(boundary) - time.Duration(randomInt(int64(150*time.Millisecond))))

			var beforeBoundary, afterBoundary atomic.Int64
			limitertest.RunParallel(12, func(caller int) bool {
				for start := time.Now(); start.Sub(boundary) < time.Second && afterBoundary.Load() <= limit; start = time.Now() {
					n := 1 + randomInt(3)
					switch allowed := assert.For(t).Must(replicas[caller%3].AllowN(t.Context(), "k", n)).Allowed; {
					case !allowed:
						time.Sleep(20 * time.Millisecond)
					case time.Now().Before(boundary):
						beforeBoundary.Add(n)
					case !start.Before(boundary):
						afterBoundary.Add(n)
					}
					time.Sleep(time.Duration(randomInt(int64(2 * time.Millisecond))))
				}
				return true
			})
			if beforeBoundary.Load() > limit || afterBoundary.Load() > limit || afterBoundary.Load() == 0 {
				t.Errorf("seed %d: %d units allowed before the boundary and %d after; want at most %d each, and some after",
					seed, beforeBoundary.Load(), afterBoundary.Load(), limit)
			}
		})
	}
}

func TestPrefetch_ExactLimitOnValkey(t *testing.T) {
	t.Parallel()
	const limit = 20_000
	url, rule := newSharedDatabase(t), limitertest.Hourly(ratelimiter.FixedWindow, limit)
	replicas := [...]prefetchReplica{openPrefetchReplica(t, url, rule), openPrefetchReplica(t, url, rule)}
	var allowedCount atomic.Int64
	testserver.WaitUntil(t, limitertest.WaitTimeout, "the limit is exhausted", func() bool {
		limitertest.RunParallel(16, func(i int) bool {
			allowedCount.Add(int64(replicas[i%2].allowAtInterval(t, limit/10, 0)))
			return true
		})
		return allowedCount.Load() >= limit
	})
	time.Sleep(200 * time.Millisecond)
	assert.Equal(t, "allowed calls", allowedCount.Load()+int64(replicas[0].allowAtInterval(t, 100, 0)), limit)
	assert.Equal(t, "stored usage", inspectUsed(t, replicas[0].Quota, "k"), limit)
}

// One caller consumes smallAllocation units in much less than fetchLatency, so the key has two fetches in flight at
// once.
const (
	smallAllocation = 10
	fetchLatency    = 4 * time.Millisecond
)

// openSmallPrefetchReplica opens a replica that prefetches up to smallAllocation units at a time.
func openSmallPrefetchReplica(t *testing.T, url string, rule ratelimiter.Rule, opts ...ratelimiter.Option) prefetchReplica {
	return newPrefetchReplica(t, limitertest.Open(t, url, opts...), rule, smallAllocation)
}

// runWithSlowFetches runs test under synctest with two replicas: hot receives replies after fetchLatency, and reader
// with no delay.
func runWithSlowFetches(t *testing.T, test func(t *testing.T, hot, reader prefetchReplica, faulty *faultyStore)) {
	synctest.Test(t, func(t *testing.T) {
		records, rule := mapstore.New(), limitertest.Hourly(ratelimiter.FixedWindow, 1_000_000)
		faulty := newFaultyStore(records)
		faulty.replyDelay.Store(int64(fetchLatency))
		hot := openSmallPrefetchReplica(t, "", rule, ratelimiter.WithStore(faulty))
		test(t, hot, openSmallPrefetchReplica(t, "", rule, ratelimiter.WithStore(records)), faulty)
	})
}

func TestPrefetch_TwoAllocationsPerRoundTripAtMost(t *testing.T) {
	t.Parallel()
	runWithSlowFetches(t, func(t *testing.T, hot, reader prefetchReplica, _ *faultyStore) {
		allowedCount := hot.allowAtInterval(t, 500, time.Microsecond)
		const calls = 2000
		start := time.Now()
		for range calls {
			allowedCount += hot.allowAtInterval(t, 1, time.Microsecond)
			if buffered := inspectUsed(t, reader.Quota, "k") - int64(allowedCount); buffered < 0 || buffered > 2*smallAllocation {
				t.Fatalf("%d units are buffered after %d calls, want 0 to %d", buffered, allowedCount, 2*smallAllocation)
			}
		}
		if callsPerRoundTrip := calls / max(int(time.Since(start)/fetchLatency), 1); callsPerRoundTrip < 2*smallAllocation {
			t.Errorf("%d calls were allowed per round trip, want at least %d", callsPerRoundTrip, 2*smallAllocation)
		}
	})
}

func TestPrefetch_RefundsBothAllocationsWhenBufferIsDropped(t *testing.T) {
	t.Parallel()
	for name, dropBuffer := range map[string]func(*testing.T, prefetchReplica){
		"idle key": func(*testing.T, prefetchReplica) {},
		"Shutdown": func(t *testing.T, p prefetchReplica) { assert.ErrorIs(t, p.rl.Shutdown(t.Context()), nil) },
		"Block": func(t *testing.T, p prefetchReplica) {
			assert.ErrorIs(t, p.Block(t.Context(), "k", time.Millisecond), nil)
		},
		"reload": func(t *testing.T, p prefetchReplica) {
			limitertest.ReloadQuota(t, p.rl, "q", ratelimiter.QuotaEntry{Rules: []ratelimiter.Rule{limitertest.Hourly(ratelimiter.FixedWindow, 1)}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			// Stop at each phase of the fetch cycle, with 0, 1 or 2 fetches in flight.
			for calls := 200; calls <= 200+2*smallAllocation; calls++ {
				runWithSlowFetches(t, func(t *testing.T, hot, reader prefetchReplica, _ *faultyStore) {
					assert.Equal(t, "allowed calls", hot.allowAtInterval(t, calls, time.Microsecond), calls)
					dropBuffer(t, hot)
					time.Sleep(time.Second)
					assert.Equal(t, "stored usage", inspectUsed(t, reader.Quota, "k"), int64(calls))
				})
			}
		})
	}
}

func TestPrefetch_ReorderedRepliesLoseNoUnits(t *testing.T) {
	t.Parallel()
	runWithSlowFetches(t, func(t *testing.T, hot, reader prefetchReplica, faulty *faultyStore) {
		var mu sync.Mutex
		rng := rand.New(rand.NewPCG(1, 0))
		faulty.jitter = func() time.Duration {
			mu.Lock()
			defer mu.Unlock()
			return time.Duration(rng.Int64N(int64(2 * fetchLatency)))
		}
		limitertest.RunParallel(4, func(int) bool { return hot.allowAtInterval(t, 1000, 100*time.Microsecond) > 0 })
		time.Sleep(time.Second)
		assert.Equal(t, "stored usage", inspectUsed(t, reader.Quota, "k"), 4000)
	})
}

// With high latency and many callers, both fetches are often queued in one batch, and the script merges them into one
// operation.
func TestPrefetch_MergedFetchesAreExactOnValkey(t *testing.T) {
	t.Parallel()
	const limit, callers, calls = 4000, 16, 150
	for _, algorithm := range []ratelimiter.Algorithm{ratelimiter.FixedWindow, ratelimiter.TokenBucket} {
		t.Run(fmt.Sprint(algorithm), func(t *testing.T) {
			t.Parallel()
			server := testserver.Start(t)
			proxy := testserver.StartProxy(t, server.Addr())
			rule := ratelimiter.Rule{Algorithm: algorithm, Limit: limit, Window: 365 * 24 * time.Hour} // no refill during the test
			hot, reader := openSmallPrefetchReplica(t, proxy.URL(), rule), openSmallPrefetchReplica(t, server.URL(), rule)
			proxy.DelayReplies(fetchLatency)

			neverDeniedCount := limitertest.RunParallel(callers, func(int) bool { return hot.allowAtInterval(t, calls, 0) == calls })
			assert.Equal(t, "callers that were never denied", neverDeniedCount, callers)
			assert.ErrorIs(t, hot.rl.Shutdown(t.Context()), nil)
			assert.Equal(t, "stored usage", inspectUsed(t, reader.Quota, "k"), callers*calls)
		})
	}
}
