package conformance

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

var counterCases = caseTable{
	"Allow counts every call and allows up to the limit": func(t *testing.T, f *fixture) {
		for i, want := range []ratelimiter.Result{
			{Allowed: true, Remaining: 1},
			{Allowed: true},
			{Reason: ratelimiter.OverLimit, RetryAfter: time.Hour},
			{Reason: ratelimiter.OverLimit, RetryAfter: time.Hour},
		} {
			want.Count, want.Limit, want.ResetIn = int64(i+1), 2, time.Hour
			f.assertResult(t, assert.For(t).Must(f.rl.Allow(t.Context(), "k", 2, time.Hour)), want)
		}
		limitertest.AssertDecisions(t, limitertest.Counter(f.secondReplica, 5), "k", "+-")
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 2), "another", "++-")
	},
	"Allow starts the window at the first call, and denials do not extend it": func(t *testing.T, f *fixture) {
		const window = 150 * time.Millisecond
		start := time.Now()
		assert.For(t).Must(f.rl.Allow(t.Context(), "k", 1, window))
		testserver.WaitUntil(t, limitertest.WaitTimeout, "a new window", func() bool { return assert.For(t).Must(f.rl.Allow(t.Context(), "k", 1, window)).Allowed })
		if elapsed := time.Since(start); elapsed < window-time.Millisecond || f.isInMemory() && elapsed != window {
			t.Errorf("window duration: got %v, want %v", elapsed, window)
		}
	},
	"Allow rejects alternating windows on one key, and accepts a single window change": func(t *testing.T, f *fixture) {
		var err error
		for i := 0; i < 10 && err == nil; i++ {
			_, err = f.rl.Allow(t.Context(), "both", 20, []time.Duration{50 * time.Millisecond, time.Hour}[i%2])
		}
		assert.ErrorContains(t, err, "window alternates", "use a Quota")
		for i := range 20 {
			assert.ErrorIs(t, assert.ErrorOf(f.rl.Allow(t.Context(), "changed", 20, []time.Duration{time.Minute, time.Hour}[i/10])), nil)
		}
	},
	"Allow rounds the window up, and rejects one out of range": func(t *testing.T, f *fixture) {
		const maxWindow = 366 * 24 * time.Hour
		for window, want := range map[time.Duration]time.Duration{
			time.Millisecond: time.Millisecond, time.Millisecond + 1: 2 * time.Millisecond, maxWindow: maxWindow,
		} {
			f.assertResult(t, assert.For(t).Must(f.rl.Allow(t.Context(), window.String(), math.MaxInt64, window)),
				ratelimiter.Result{Allowed: true, Count: 1, Limit: math.MaxInt64, Remaining: math.MaxInt64 - 1, ResetIn: want})
		}
		for _, window := range []time.Duration{-time.Second, 0, 60, maxWindow + 1, math.MaxInt64} {
			res, err := f.rl.AllowWithPolicy(t.Context(), "k", 1, window, ratelimiter.StorageFailOpen)
			assert.Equal(t, "allowed", res.Allowed, false)
			assert.ErrorContains(t, err, "window", "1ms to 366 days")
			assert.ErrorContains(t, f.rl.Wait(t.Context(), "k", 1, window), "window", "1ms to 366 days")
		}
	},
	"Allow admits 25 of 200 parallel calls on two replicas, each with a distinct count": func(t *testing.T, f *fixture) {
		replicas, counts := []limitertest.Attempt{limitertest.Counter(f.rl, 25), limitertest.Counter(f.secondReplica, 25)}, make([]int64, 200)
		assert.Equal(t, "allowed", limitertest.RunParallel(200, func(i int) bool {
			res := assert.For(t).Must(replicas[i%2](t.Context(), "k"))
			counts[i] = res.Count
			return res.Allowed
		}), 25)
		slices.Sort(counts)
		for i, count := range counts {
			assert.Equal(t, "count", count, int64(i+1))
		}
	},
	"Allow applies each parallel call's own limit to one key": func(t *testing.T, f *fixture) {
		assert.Equal(t, "correct results", limitertest.RunParallel(200, func(i int) bool {
			limit := int64(1 + i%3*75)
			res := assert.For(t).Must(f.rl.Allow(t.Context(), "k", limit, time.Hour))
			return res.Limit == limit && res.Allowed == (res.Count <= limit)
		}), 200)
		assert.Equal(t, "count", assert.For(t).Must(f.secondReplica.Peek(t.Context(), "k")).Count, 200)
	},
	"AllowWithPolicyOpts ignores the policy and the fallback limits while the store is available": func(t *testing.T, f *fixture) {
		assert.ErrorIs(t, f.rl.OnConfigReload("test", &ratelimiter.Config{MemoryFallbackLimit: new(int64(1))}), nil)
		for _, policy := range limitertest.Policies {
			key, override := policy.String(), ratelimiter.MemoryFallbackConfig{Limit: 1, Window: time.Second}
			f.assertResult(t, assert.For(t).Must(f.rl.AllowWithPolicyOpts(t.Context(), key, 3, time.Hour, policy, override)),
				ratelimiter.Result{Allowed: true, Count: 1, Limit: 3, Remaining: 2, ResetIn: time.Hour})
			limitertest.AssertDecisions(t, limitertest.CounterWith(f.rl, 3, policy), key, "++-")
		}
	},
	"Peek writes nothing and never allows": func(t *testing.T, f *fixture) {
		f.assertResult(t, assert.For(t).Must(f.rl.Peek(t.Context(), "k")), ratelimiter.Result{})
		assert.Equal(t, "stored keys", len(f.listStoredKeys()), 0)
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 3), "k", "++")
		for range 3 {
			f.assertResult(t, assert.For(t).Must(f.secondReplica.Peek(t.Context(), "k")), ratelimiter.Result{Count: 2, ResetIn: time.Hour})
		}
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 3), "k", "+-")
	},
	"Reset clears one key and is idempotent": func(t *testing.T, f *fixture) {
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 1), "k", "+-")
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 1), "another", "+")
		assert.ErrorIs(t, f.secondReplica.Reset(t.Context(), "k"), nil)
		assert.ErrorIs(t, f.secondReplica.Reset(t.Context(), "k"), nil)
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 1), "k", "+-")
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 1), "another", "-")
	},
	"Wait consumes one unit, and none while it is blocked": func(t *testing.T, f *fixture) {
		assert.ErrorIs(t, f.rl.Wait(t.Context(), "k", 1, time.Hour), nil)
		done := limitertest.RunAsync(func() error { return f.rl.Wait(t.Context(), "k", 1, time.Hour) })
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, f.secondReplica.Wait(ctx, "k", 1, time.Hour), context.DeadlineExceeded)
		assert.Equal(t, "count while waiting", assert.For(t).Must(f.rl.Peek(t.Context(), "k")).Count, 1)
		assert.ErrorIs(t, f.rl.Reset(t.Context(), "k"), nil)
		assert.ErrorIs(t, limitertest.Await(t, done), nil)
		f.assertResult(t, assert.For(t).Must(f.rl.Peek(t.Context(), "k")), ratelimiter.Result{Count: 1, ResetIn: time.Hour})
	},
	"Wait shares each window between replicas": func(t *testing.T, f *fixture) {
		const window = 60 * time.Millisecond
		replicas, start := []*ratelimiter.RateLimiter{f.rl, f.secondReplica}, time.Now()
		assert.Equal(t, "granted", limitertest.RunParallel(6, func(i int) bool { return replicas[i%2].Wait(t.Context(), "k", 2, window) == nil }), 6)
		if elapsed := time.Since(start); elapsed < 2*window-time.Millisecond {
			t.Errorf("6 waits at 2 per window returned after %v, want at least %v", elapsed, 2*window)
		}
	},
	"a limit of 0 or less disables the check before any validation": func(t *testing.T, f *fixture) {
		limitertest.AssertMetricDeltas(t, f.rl, limitertest.MetricDeltas{"disabled_total": 6}, func() {
			for _, limit := range []int64{0, -1} {
				assert.Equal(t, "Allow", assert.For(t).Must(f.rl.Allow(limitertest.CanceledContext(), "", limit, 0)), ratelimiter.Result{Allowed: true})
				assert.Equal(t, "AllowWithPolicy", assert.For(t).Must(f.rl.AllowWithPolicy(limitertest.CanceledContext(), "", limit, 0, 0)), ratelimiter.Result{Allowed: true})
				assert.ErrorIs(t, f.rl.Wait(limitertest.CanceledContext(), "", limit, 0), nil)
			}
		})
	},
	"an invalid key or a canceled context fails every call, even with fail-open": func(t *testing.T, f *fixture) {
		q := assert.For(t).Must(f.rl.NewQuota("q", limitertest.PerHour(1, ratelimiter.StorageFailOpen)))
		for name, call := range limitertest.EveryCall(f.rl, q) {
			t.Log(name)
			assert.ErrorIs(t, call(t.Context(), ""), ratelimiter.ErrInvalidKey)
			assert.ErrorIs(t, call(t.Context(), strings.Repeat("é", 128)+"x"), ratelimiter.ErrInvalidKey)
			assert.ErrorIs(t, call(limitertest.CanceledContext(), "k"), context.Canceled)
		}
		limitertest.AssertDecisions(t, limitertest.CounterWith(f.rl, 1, ratelimiter.StorageFailOpen), "", "!")
		limitertest.AssertDecisions(t, q.Allow, "", "!")
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 1), "k", "+")
		limitertest.AssertDecisions(t, q.Allow, "k", "+")
	},
	"keys with arbitrary bytes are distinct": func(t *testing.T, f *fixture) {
		long := strings.Repeat("x", 255)
		keys := []string{
			"}x", "{y}", "{y}z", "a{}b", "{", "\xff\xfe", "\xff\xfd",
			"a\x00b", "a\x00c", "a\r\nb", " ", "*", "K", "k", long + "1", long + "2",
		}
		for _, attempt := range []limitertest.Attempt{limitertest.Counter(f.rl, 2), limitertest.NewQuota(t, f.rl, "q", limitertest.Hourly(ratelimiter.SlidingLog, 2)).Allow} {
			assert.Equal(t, "allowed", limitertest.RunParallel(3*len(keys), func(i int) bool { return assert.For(t).Must(attempt(t.Context(), keys[i/3])).Allowed }), 2*len(keys))
		}
	},
	"crafted keys and quota names do not collide": func(t *testing.T, f *fixture) {
		attempts := []limitertest.Attempt{limitertest.Counter(f.rl, 1)}
		for _, name := range []string{"a", "a:b", "a%3Ab"} {
			attempts = append(attempts, limitertest.NewQuota(t, f.rl, name, limitertest.Hourly(ratelimiter.FixedWindow, 1)).Allow)
		}
		for _, attempt := range attempts {
			for _, key := range []string{"k", "b:k", "a:k", "quota:a:k", "#quota:a:k", fmt.Sprint(f.prefix, "#quota:a:k")} {
				limitertest.AssertDecisions(t, attempt, key, "+-")
			}
		}
	},
}
