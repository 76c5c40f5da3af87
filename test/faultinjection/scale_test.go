//go:build !race

// The race detector would multiply the time and memory of these tests, so make test runs them without it.

package faultinjection_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestAtScale_LimitsEnforcedUnderOverload(t *testing.T) {
	const callers = 100_000
	for _, c := range []struct {
		name    string
		keys    int
		cpuTime time.Duration // CPU time that each caller uses before its call
	}{
		{name: "few keys", keys: 10},
		{name: "many keys", keys: callers / (2 * limit)},
		{name: "CPU-starved process", keys: callers / (2 * limit), cpuTime: 40 * time.Microsecond},
	} {
		t.Run(c.name, func(t *testing.T) {
			rl := openLimiter(t, testserver.Start(t).URL())
			quota := newQuota(t, rl, "concurrent", limit, failOpen)
			monitor := startStallMonitor(t)
			outcomes, spans := runCallers(callers, func(i int) (ratelimiter.Result, error) {
				for start := time.Now(); time.Since(start) < c.cpuTime; {
					continue
				}
				key := strconv.Itoa(i % c.keys)
				if i%2 == 0 {
					return quota.Allow(context.Background(), key)
				}
				return rl.AllowWithPolicy(context.Background(), key, limit, window, failOpen)
			})
			monitor.assertMaxDuration(t, "a call", storeTimeout, spans...)

			admitted, overloaded := make([]int, c.keys), make([]int, c.keys)
			totalAdmitted, totalOverloaded := 0, 0
			for i, o := range outcomes {
				switch {
				case o.Degraded || !followsPolicy(o, failOpen):
					t.Fatalf("a call = %+v, %v; want a result from the store or ErrOverloaded", o.Result, o.err)
				case errors.Is(o.err, ratelimiter.ErrOverloaded):
					overloaded[i%c.keys]++
					totalOverloaded++
				case o.Allowed:
					admitted[i%c.keys]++
					totalAdmitted++
				}
			}
			// How many calls are overloaded depends on the machine, but the limiter must not reject all of them.
			t.Logf("of %d calls, %d were admitted and %d got ErrOverloaded", callers, totalAdmitted, totalOverloaded)
			if totalAdmitted < limit {
				t.Errorf("%d calls were admitted, want at least %d", totalAdmitted, limit)
			}
			for key := range c.keys {
				// Each overloaded call may have consumed one unit of its own key.
				if minAdmitted := max(limit-overloaded[key], 0); admitted[key] < minAdmitted || admitted[key] > limit {
					t.Fatalf("key %d: %d calls were admitted and %d overloaded, want %d to %d admitted", key, admitted[key], overloaded[key], minAdmitted, limit)
				}
			}
			for _, name := range []string{"breaker_open", "storage_errors_total"} {
				assert.Equal(t, name, limitertest.Metric(t, rl, name), 0)
			}
			monitor.assertMaxDuration(t, "recovery", recoveryLimit, measure(func() { awaitStore(t, rl) }))
		})
	}
}

func TestAtScale_NewKeysStayWithinMaxEntries(t *testing.T) {
	if testing.Short() {
		t.Skip("this test takes several seconds")
	}
	const (
		keys, rounds, writerCount = 10_000_000, 10, 2
		maxEntries                = 100_000
		maxBytesPerEntry          = 400
		maxResidualHeap           = 1 << 20 // after all short-window keys expire
		shortWindow               = 2 * time.Second
		trackedKeys               = 100
	)
	ctx := t.Context()
	rl := openLimiter(t, "memory://", ratelimiter.WithMemoryMaxEntries(maxEntries))
	shortWindowQuota, err := rl.NewQuota("short-window", ratelimiter.QuotaConfig{
		OnStoreError: failClosed, Rules: []ratelimiter.Rule{{Limit: limit, Window: shortWindow}},
	})
	requireNoError(t, err)
	tracked := newQuota(t, rl, "tracked", limit, failClosed)
	callTracked := func(callNumber int64) {
		for i := range trackedKeys {
			key := fmt.Sprint("tracked/", i)
			if res, err := rl.Allow(ctx, key, limit, window); err != nil || res.Count != callNumber || res.Allowed != (callNumber <= limit) {
				t.Fatalf("call %d on a tracked counter = %+v, %v", callNumber, res, err)
			}
			if res, err := tracked.Allow(ctx, key); err != nil || res.Count != min(callNumber, limit) || res.Allowed != (callNumber <= limit) {
				t.Fatalf("call %d on a tracked quota = %+v, %v", callNumber, res, err)
			}
		}
	}
	var deniedKeys atomic.Int64
	insertKeys := func(first, n int) {
		var denied int64
		defer func() { deniedKeys.Add(denied) }()
		for i := first; i < first+n; i++ {
			var res ratelimiter.Result
			var err error
			if key := strconv.Itoa(i); i%2 == 0 {
				res, err = rl.Allow(ctx, key, limit, shortWindow)
			} else {
				res, err = shortWindowQuota.Allow(ctx, key)
			}
			if err != nil || !res.Allowed && (res.Reason != ratelimiter.MemoryFull || res.RetryAfter <= 0) {
				t.Errorf("a new key = %+v, %v; want it allowed, or MemoryFull with a RetryAfter", res, err)
				return
			}
			if !res.Allowed {
				denied++
			}
		}
	}

	callTracked(1)
	before, peak := measureLiveHeap(), int64(0)
	for round := range rounds {
		const keysPerWriter = keys / rounds / writerCount
		var running sync.WaitGroup
		for writer := range writerCount {
			running.Go(func() { insertKeys((round*writerCount+writer)*keysPerWriter, keysPerWriter) })
		}
		running.Wait()
		callTracked(int64(round) + 2)
		peak = max(peak, measureLiveHeap()-before)
		if n := limitertest.Metric(t, rl, "memory_entries"); n > maxEntries {
			t.Fatalf("memory_entries = %v, want at most %d", n, maxEntries)
		}
	}
	t.Logf("the heap grew by %d bytes per entry, and %d keys were denied", peak/maxEntries, deniedKeys.Load())
	if peak <= maxResidualHeap || peak > maxEntries*maxBytesPerEntry {
		t.Errorf("peak heap growth = %d bytes, want more than %d and at most %d", peak, maxResidualHeap, maxEntries*maxBytesPerEntry)
	}
	if deniedKeys.Load() == 0 {
		t.Error("no key was denied, want the table to reach maxEntries")
	}
	assert.Equal(t, "map_full_total{deny}", limitertest.Metric(t, rl, "map_full_total{deny}"), float64(deniedKeys.Load()))
	testserver.WaitUntil(t, waitTimeout, "the heap shrinks without further calls", func() bool {
		time.Sleep(100 * time.Millisecond)
		return measureLiveHeap()-before < maxResidualHeap
	})
	callTracked(rounds + 2)
}
