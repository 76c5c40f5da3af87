package conformance

import (
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// limitTenRules has a rule with a limit of 10 for every algorithm that counts units. No unit expires while a case
// runs.
var limitTenRules = []ratelimiter.Rule{
	limitertest.Hourly(ratelimiter.FixedWindow, 10), limitertest.Hourly(ratelimiter.SlidingLog, 10),
	limitertest.Hourly(ratelimiter.TokenBucket, 10), {Algorithm: ratelimiter.SlidingWindow, Limit: 10, Window: 366 * day},
	{Algorithm: ratelimiter.Calendar, Limit: 10, Period: ratelimiter.Year},
}

func assertGranted(t *testing.T, q *ratelimiter.Quota, requested, want int64) {
	t.Helper()
	granted, res, err := q.AllowUpTo(t.Context(), "k", requested)
	assert.ErrorIs(t, err, nil)
	assert.Equal(t, res.Quota+": granted", granted, want)
	assert.Equal(t, res.Quota+": allowed", res.Allowed, want > 0)
}

var adjustCases = caseTable{
	"AllowUpTo grants the remaining units, and is denied only if none remain": func(t *testing.T, f *fixture) {
		for _, rule := range limitTenRules {
			q := limitertest.NewQuota(t, f.rl, rule.Algorithm.String(), rule)
			assertGranted(t, q, 4, 4)
			assertGranted(t, q, math.MaxInt64, 6)
			assertGranted(t, q, 3, 0)
			assert.Equal(t, "used", inspectFirstRule(t, q, "k").Used, 10)
		}
	},
	"AllowUpTo charges every rule the lowest remaining count": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", limitTenRules[0], limitertest.Hourly(ratelimiter.TokenBucket, 3))
		assertGranted(t, q, 8, 3)
		assert.Equal(t, "used", inspectFirstRule(t, q, "k").Used, 3)
	},
	"AllowUpTo in parallel grants exactly the limit": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", limitertest.Hourly(ratelimiter.FixedWindow, 100))
		var total atomic.Int64
		allowed := limitertest.RunParallel(40, func(i int) bool {
			granted, res, err := q[i%2].AllowUpTo(t.Context(), "k", 7)
			total.Add(granted)
			return err == nil && res.Allowed
		})
		assert.Equal(t, "granted", total.Load(), 100)
		assert.Equal(t, "allowed", allowed, 15)
	},
	"Adjust charges past the limit, and credits down to zero usage": func(t *testing.T, f *fixture) {
		for _, rule := range limitTenRules {
			q := f.newQuotas(rule.Algorithm.String(), rule)
			for _, tc := range []struct{ delta, used int64 }{{-3, 0}, {4, 4}, {0, 4}, {11, 15}, {-7, 8}, {math.MinInt64, 0}} {
				assert.ErrorIs(t, q[0].Adjust(t.Context(), "k", tc.delta), nil)
				assert.Equal(t, rule.Algorithm.String()+": used", inspectFirstRule(t, q[1], "k").Used, tc.used)
			}
			limitertest.AssertDecisions(t, q[1].Allow, "k", "++++++++++-")
			assert.ErrorIs(t, q[0].Adjust(t.Context(), "k", -1), nil)
			limitertest.AssertDecisions(t, q[1].Allow, "k", "+-")
		}
	},
	"Adjust neither triggers nor lifts a lockout": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", limitertest.LoginRule)
		assert.ErrorIs(t, q.Adjust(t.Context(), "k", 9), nil)
		assert.Equal(t, "LockedFor", inspectFirstRule(t, q, "k").LockedFor, 0)
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
		assert.ErrorIs(t, q.Adjust(t.Context(), "k", -9), nil)
		assert.Equal(t, "reason", assert.For(t).Must(q.Allow(t.Context(), "k")).Reason, ratelimiter.LockedOut)
	},
	"Pause extends a block, and never shortens it": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", limitTenRules[0])
		for i, tc := range []struct{ pause, remaining time.Duration }{{time.Hour, time.Hour}, {time.Minute, time.Hour}, {0, time.Hour}, {day, day}} {
			assert.ErrorIs(t, q[i%2].Pause(t.Context(), "k", tc.pause), nil)
			assert.Equal(t, "BlockedFor", assert.For(t).Must(q[0].Inspect(t.Context(), "k")).BlockedFor.Round(time.Minute), tc.remaining)
		}
		limitertest.AssertDecisions(t, q[1].Allow, "k", "-")
		assert.ErrorIs(t, q[0].Block(t.Context(), "k", 0), nil)
		limitertest.AssertDecisions(t, q[1].Allow, "k", "+")
	},
}
