package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// assertRetryAfter checks that the RetryAfter of key "k" is want, and is accurate to the millisecond. It advances the
// clock by want and consumes one unit.
func (f *fixture) assertRetryAfter(t *testing.T, q *ratelimiter.Quota, want time.Duration) {
	t.Helper()
	denial := assert.For(t).Must(q.Allow(t.Context(), "k"))
	assert.Equal(t, denial.Quota+": RetryAfter", denial.RetryAfter, want)
	assert.Equal(t, "Peek", assert.For(t).Must(q.Peek(t.Context(), "k")), denial)
	f.advanceClock(want - time.Millisecond)
	limitertest.AssertDecisions(t, q.Allow, "k", "-")
	f.advanceClock(time.Millisecond)
	limitertest.AssertDecisions(t, q.Allow, "k", "+")
}

// fakeClockCases need a fake clock that starts at a whole hour.
var fakeClockCases = caseTable{
	"FixedWindow starts at the first call": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Limit: 10, Window: time.Minute})
		f.advanceClock(7 * time.Second)
		assert.ErrorIs(t, q.WaitN(t.Context(), "k", 10), nil)
		f.advanceClock(20 * time.Second)
		f.assertRetryAfter(t, q, 40*time.Second)
		limitertest.AssertDecisions(t, q.Allow, "k", "+++++++++-")
	},
	"SlidingWindow weights the previous window, aligned to the epoch": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.SlidingWindow, Limit: 10, Window: time.Minute})
		f.advanceClock(50 * time.Second)
		assert.ErrorIs(t, q.WaitN(t.Context(), "k", 10), nil)
		f.assertRetryAfter(t, q, 16*time.Second)
		f.advanceClock(24 * time.Second)
		limitertest.AssertDecisions(t, q.Allow, "k", "++++-")
	},
	"SlidingLog expires each unit one window after it was consumed": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.SlidingLog, Limit: 3, Window: time.Minute})
		limitertest.AssertDecisions(t, q.Allow, "k", "+")
		f.advanceClock(25 * time.Second)
		limitertest.AssertDecisions(t, q.Allow, "k", "++")
		f.assertRetryAfter(t, q, 35*time.Second)
		f.assertRetryAfter(t, q, 25*time.Second)
		limitertest.AssertDecisions(t, q.Allow, "k", "+-")
	},
	"TokenBucket refills at its rate, up to its burst": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 1, Window: 10 * time.Second, Burst: 5})
		f.assertResult(t, assert.For(t).Must(q.AllowN(t.Context(), "k", 5)), ratelimiter.Result{Allowed: true, Count: 5, Limit: 5, ResetIn: 50 * time.Second, Quota: "q"})
		f.advanceClock(20 * time.Second)
		limitertest.AssertDecisions(t, q.Allow, "k", "++-")
		f.advanceClock(time.Hour)
		limitertest.AssertDecisions(t, q.Allow, "k", "+++++-")
	},
	"TokenBucket keeps fractional tokens": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 3, Window: time.Second})
		limitertest.AssertDecisions(t, q.Allow, "k", "+++")
		for _, ms := range []time.Duration{334, 333, 333} {
			f.assertRetryAfter(t, q, ms*time.Millisecond)
		}
	},
	"TokenBucket is exact at the maximum limit and window": func(t *testing.T, f *fixture) {
		const maxLimit, maxWindow = 1_000_000_000_000, 366 * 24 * time.Hour
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: maxLimit, Window: maxWindow})
		assert.ErrorIs(t, q.WaitN(t.Context(), "k", maxLimit), nil)
		f.advanceClock(maxWindow / 2)
		assert.Equal(t, "RetryAfter", assert.For(t).Must(q.AllowN(t.Context(), "k", maxLimit/2+1)).RetryAfter, time.Millisecond)
		assert.Equal(t, "half allowed", assert.For(t).Must(q.AllowN(t.Context(), "k", maxLimit/2)).Allowed, true)
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
	},
	"RetryAfter is unchanged by 1000 denials": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", ratelimiter.Rule{Limit: 10, Window: time.Minute})
		assert.ErrorIs(t, q[0].WaitN(t.Context(), "k", 10), nil)
		for range 10 {
			assert.Equal(t, "allowed", limitertest.RunParallel(100, func(int) bool { return assert.For(t).Must(q[0].AllowN(t.Context(), "k", 5)).Allowed }), 0)
			f.advanceClock(time.Second)
		}
		f.assertRetryAfter(t, q[1], 50*time.Second)
	},
	"lockout is not extended by denials, and does not clear the usage": func(t *testing.T, f *fixture) {
		long := limitertest.NewQuota(t, f.rl, "long", limitertest.LoginRule)
		limitertest.AssertDecisions(t, long.Allow, "k", "+++++-")
		f.advanceClock(20 * time.Minute)
		f.assertRetryAfter(t, long, 10*time.Minute)

		short := limitertest.NewQuota(t, f.rl, "short", ratelimiter.Rule{Limit: 1, Window: time.Hour, Lockout: time.Minute})
		limitertest.AssertDecisions(t, short.Allow, "k", "+-")
		f.advanceClock(2 * time.Minute)
		f.assertRetryAfter(t, short, 58*time.Minute)
	},
	"Block expires after its duration": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Limit: 1, Window: time.Second})
		assert.ErrorIs(t, q.Block(t.Context(), "k", time.Hour), nil)
		assert.ErrorIs(t, q.Block(t.Context(), "k", time.Minute), nil)
		f.assertRetryAfter(t, q, time.Minute)
	},
	"Cancel after the window ends does not credit the next window": func(t *testing.T, f *fixture) {
		for _, a := range limitertest.Algorithms {
			q := limitertest.NewQuota(t, f.rl, a.String(), ratelimiter.Rule{Algorithm: a, Limit: 2, Window: 10 * time.Second})
			limitertest.AssertDecisions(t, q.Allow, "k", "+")
			f.advanceClock(9 * time.Second)
			r := limitertest.Reserve(t, q, "k", 1)
			if f.advanceClock(time.Second); a != ratelimiter.FixedWindow {
				f.advanceClock(10 * time.Second) // until the charge no longer counts
			}
			limitertest.AssertDecisions(t, q.Allow, "k", "+")
			assert.ErrorIs(t, r.Cancel(t.Context()), nil)
			limitertest.AssertDecisions(t, q.Allow, "k", "+-")
		}
	},
	"Settle after the window ends charges the excess to the current window": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Limit: 5, Window: time.Minute})
		r := limitertest.Reserve(t, q, "k", 1)
		f.advanceClock(time.Minute)
		assert.ErrorIs(t, r.Settle(t.Context(), 4), nil)
		limitertest.AssertDecisions(t, q.Allow, "k", "++-")
	},
	"Settle above the limit denies the key until the debt is cleared": func(t *testing.T, f *fixture) {
		for _, c := range []struct {
			algorithm ratelimiter.Algorithm
			retry     time.Duration
		}{
			{ratelimiter.FixedWindow, time.Minute},
			{ratelimiter.SlidingWindow, 90_010 * time.Millisecond}, // 6000 × (1 − 30.01/60) + 1 = 3000
			{ratelimiter.TokenBucket, 60_020 * time.Millisecond},   // 3001 tokens at 50 per second
		} {
			q := limitertest.NewQuota(t, f.rl, c.algorithm.String(), ratelimiter.Rule{Algorithm: c.algorithm, Limit: 3000, Window: time.Minute})
			r := limitertest.Reserve(t, q, "k", 1000)
			assert.ErrorIs(t, r.Settle(t.Context(), 6000), nil)
			assert.ErrorIs(t, r.Settle(t.Context(), 1), nil)
			f.assertRetryAfter(t, q, c.retry)
		}
	},
	"Quota.Wait that is canceled does not delay later calls": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 1, Window: time.Second})
		limitertest.AssertDecisions(t, q.Allow, "k", "+")
		ctx, cancel := context.WithCancel(t.Context())
		done := limitertest.RunAsync(func() error { return q.Wait(ctx, "k") })
		f.advanceClock(200 * time.Millisecond)
		cancel()
		assert.ErrorIs(t, limitertest.Await(t, done), context.Canceled)
		assert.Equal(t, "RetryAfter", assert.For(t).Must(q.Peek(t.Context(), "k")).RetryAfter, 800*time.Millisecond)

		done = limitertest.RunAsync(func() error { return q.Wait(t.Context(), "k") })
		f.advanceClock(800 * time.Millisecond)
		atOneSecond := time.Now()
		assert.ErrorIs(t, limitertest.Await(t, done), nil)
		if f.isInMemory() {
			assert.Equal(t, "delay after the refill", time.Since(atOneSecond), 0)
		}
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
	},
}

// backwardClockCases apply only to a shared store, since the memory store's clock is monotonic.
var backwardClockCases = caseTable{
	"backward clock jump counts as no elapsed time, for every algorithm and for a block": func(t *testing.T, f *fixture) {
		for _, a := range limitertest.Algorithms {
			q := limitertest.NewQuota(t, f.rl, a.String(), ratelimiter.Rule{Algorithm: a, Limit: 10, Window: time.Second})
			assert.ErrorIs(t, q.WaitN(t.Context(), "k", 10), nil)
			assert.ErrorIs(t, q.Block(t.Context(), "blocked", time.Minute), nil)
			f.advanceClock(-time.Hour)
			limitertest.AssertDecisions(t, q.Allow, "k", "-")
			assert.Equal(t, "RetryAfter of the block", assert.For(t).Must(q.Allow(t.Context(), "blocked")).RetryAfter, time.Minute)
			f.advanceClock(2 * time.Second)
			consumeRemaining(t, q, 10)
			f.advanceClock(time.Minute)
			limitertest.AssertDecisions(t, q.Allow, "blocked", "+")
		}
	},
	"backward clock jump neither adds tokens nor suspends the refill": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 1, Window: time.Second, Burst: 5})
		limitertest.AssertDecisions(t, q.Allow, "k", "+++++")
		f.advanceClock(-time.Hour)
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
		f.assertRetryAfter(t, q, time.Second)
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
	},
}
