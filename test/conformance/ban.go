package conformance

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// banCases lift a lockout or a block on one replica while the other has it cached.
var banCases = caseTable{
	"Reset lifts a lockout that another replica has cached": func(t *testing.T, f *fixture) {
		q := f.newQuotas("login", limitertest.LoginRule)
		for range 2 {
			limitertest.AssertDecisions(t, q[0].Allow, "k", "+++++--")
			assert.ErrorIs(t, q[1].Reset(t.Context(), "k"), nil)
		}
		limitertest.AssertDecisions(t, q[0].Allow, "k", "+")
		assert.Equal(t, "restored", limitertest.Metric(t, f.rl, "restored_total"), 0)
	},
	"Cancel lifts a lockout that another replica has cached": func(t *testing.T, f *fixture) {
		q := f.newQuotas("login", limitertest.LoginRule)
		login := limitertest.Reserve(t, q[1], "k", 1)
		limitertest.AssertDecisions(t, q[0].Allow, "k", "++++--")
		assert.ErrorIs(t, login.Cancel(t.Context()), nil)
		limitertest.AssertDecisions(t, q[0].Allow, "k", "+-")
	},
	"Block with duration 0 lifts a block that another replica has cached": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", newHourlyRule(5))
		for range 2 {
			assert.ErrorIs(t, q[0].Block(t.Context(), "k", 24*time.Hour), nil)
			limitertest.AssertDecisions(t, q[0].Allow, "k", "-")
			assert.ErrorIs(t, q[1].Block(t.Context(), "k", 0), nil)
			limitertest.AssertDecisions(t, q[0].Allow, "k", "+")
		}
	},
	"Block with a shorter duration replaces a block that another replica has cached": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", newHourlyRule(5))
		assert.ErrorIs(t, q[0].Block(t.Context(), "k", 24*time.Hour), nil)
		assert.ErrorIs(t, q[1].Block(t.Context(), "k", time.Hour), nil)
		for range 2 {
			f.assertResult(t, assert.For(t).Must(q[0].Allow(t.Context(), "k")),
				ratelimiter.Result{Limit: 5, Reason: ratelimiter.Blocked, RetryAfter: time.Hour, ResetIn: time.Hour, Quota: "q"})
		}
	},
	"OnExceeded fires for a counter over its limit, and not for a blocked key": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", newHourlyRule(5))
		assert.ErrorIs(t, q.Block(t.Context(), "k", 24*time.Hour), nil)
		limitertest.AssertDecisions(t, q.Allow, "k", "--")
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 1), "k", "+--")
		limitertest.AssertDecisions(t, limitertest.Counter(f.secondReplica, 1), "k", "-")
		testserver.WaitUntil(t, limitertest.WaitTimeout, "an OnExceeded event", func() bool { return f.exceededCount.Load() > 0 })
		assert.ErrorIs(t, f.rl.Shutdown(t.Context()), nil)
		assert.ErrorIs(t, f.secondReplica.Shutdown(t.Context()), nil)
		assert.Equal(t, "events", f.exceededCount.Load(), 1)
	},
}
