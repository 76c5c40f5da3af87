package valkeystore_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// fewCallers is few enough that calls alternate between the synchronous client and small batches.
const fewCallers = 8

func TestBatchRequest_ExactUnderDeadlinesAndScriptFlushes(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL())
	window := limitertest.NewQuota(t, rl, "window", limitertest.Hourly(ratelimiter.FixedWindow, 1_000_000))
	sliding := limitertest.NewQuota(t, rl, "sliding", limitertest.Hourly(ratelimiter.SlidingWindow, 1_000_000), limitertest.Hourly(ratelimiter.FixedWindow, 1_000_000))
	awaitSyncClient(t, server, rl)

	const rounds = 300
	var singleCharges, doubleCharges atomic.Int64
	limitertest.RunParallel(fewCallers, func(caller int) bool {
		for round := range rounds {
			if caller == 0 && round%20 == 0 {
				assert.For(t).Must(server.Do("SCRIPT", "FLUSH").ToString())
			}
			timeout := time.Duration(round%30) * 30 * time.Microsecond // so that deadlines pass before, during and after the round trip
			if round%3 == 0 {
				timeout = limitertest.WaitTimeout
			}
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			var err error
			passed := &singleCharges
			if caller%2 == 0 {
				_, err = window.Allow(ctx, "k")
			} else {
				passed = &doubleCharges
				_, err = ratelimiter.Reserve(ctx, ratelimiter.Charge{Quota: window, Key: "k", N: 1}, ratelimiter.Charge{Quota: sliding, Key: "k", N: 1})
			}
			cancel()
			if err == nil {
				passed.Add(1)
			} else {
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			}
			assert.For(t).Must(rl.Allow(t.Context(), "counter", 1_000_000, time.Hour))
		}
		return true
	})
	assert.Equal(t, "the counter", assert.For(t).Must(rl.Peek(t.Context(), "counter")).Count, fewCallers*rounds)
	testserver.WaitUntil(t, limitertest.WaitTimeout, "timed-out calls are refunded", func() bool {
		bothRules := assert.For(t).Must(sliding.Inspect(t.Context(), "k")).Rules
		return assert.For(t).Must(window.Inspect(t.Context(), "k")).Rules[0].Used == singleCharges.Load()+doubleCharges.Load() && bothRules[1].Used == doubleCharges.Load()
	})
}

// resultCounts counts the results of the calls on one key.
type resultCounts struct{ allowed, denied, outOfMemory, unreadable int }

// attemptKeys divides that many attempts on each key among the callers. Concurrent callers use different keys.
func attemptKeys(t *testing.T, attempt limitertest.Attempt, keys []string, attempts, callers int) []resultCounts {
	var mu sync.Mutex
	got := make([]resultCounts, len(keys))
	limitertest.RunParallel(callers, func(caller int) bool {
		for i := range len(keys) * attempts / callers {
			k := (caller + i) % len(keys)
			res, err := attempt(t.Context(), keys[k])
			mu.Lock()
			switch {
			case errors.Is(err, ratelimiter.ErrStoreUnavailable):
				got[k].outOfMemory++
			case err != nil:
				got[k].unreadable++
			case res.Allowed:
				got[k].allowed++
			default:
				got[k].denied++
			}
			mu.Unlock()
		}
		return true
	})
	return got
}

// Some of these keys take the scripts' fast paths, and others in the same batch take the slow path.
func TestBatchRequest_ErrorAffectsOnlyItsKey(t *testing.T) {
	t.Parallel()
	const limit, attempts = 20, 24
	keys := []string{"known", "new", "wrong-type", "no-ttl"}
	unused, usedOnce := resultCounts{allowed: limit, denied: attempts - limit}, resultCounts{allowed: limit - 1, denied: attempts - limit + 1}
	for _, tc := range []struct {
		callers   int
		maxMemory string
		newKey    resultCounts
	}{{1, "0", unused}, {fewCallers, "0", unused}, {1, "1", resultCounts{outOfMemory: attempts}}, {fewCallers, "1", resultCounts{outOfMemory: attempts}}} {
		t.Run(fmt.Sprintf("callers %d, maxmemory %s", tc.callers, tc.maxMemory), func(t *testing.T) {
			t.Parallel()
			server := testserver.Start(t)
			rl := limitertest.Open(t, server.URL())
			q := assert.For(t).Must(rl.NewQuota("q", limitertest.PerHour(limit, ratelimiter.StorageFailClosed)))
			awaitSyncClient(t, server, rl)
			kinds := []struct {
				prefix     string
				attempt    limitertest.Attempt
				missingTTL resultCounts // for a key with no TTL: a counter restarts, and a quota continues
			}{{"rl:", limitertest.Counter(rl, limit), unused}, {"rl#quota:q:", q.Allow, usedOnce}}
			for _, kind := range kinds {
				limitertest.AssertDecisions(t, kind.attempt, "known", "+")
				limitertest.AssertDecisions(t, kind.attempt, "no-ttl", "+")
				assert.For(t).Must(server.Do("PERSIST", kind.prefix+"no-ttl").AsInt64())
				assert.For(t).Must(server.Do("HSET", kind.prefix+"wrong-type", "field", "1").AsInt64())
			}
			assert.For(t).Must(server.Do("CONFIG", "SET", "maxmemory", tc.maxMemory).ToString())

			for _, kind := range kinds {
				want := []resultCounts{usedOnce, tc.newKey, {unreadable: attempts}, kind.missingTTL}
				for k, got := range attemptKeys(t, kind.attempt, keys, attempts, tc.callers) {
					key := kind.prefix + keys[k]
					assert.Equal(t, key, got, want[k])
					assert.Equal(t, key+" has an expiry", assert.For(t).Must(server.Do("PTTL", key).AsInt64()) > 0, got.allowed > 0)
				}
			}
		})
	}
}
