package conformance

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// newQuotasWithPlans defines a quota of 2 per hour on both replicas. Its plan "pro" has a limit of 5, and is assigned
// to the key "Acme.example".
func (f *fixture) newQuotasWithPlans(name string, a ratelimiter.Algorithm) (quotas [2]*ratelimiter.Quota) {
	cfg := ratelimiter.QuotaConfig{
		OnStoreError: ratelimiter.StorageFailClosed,
		Rules:        []ratelimiter.Rule{limitertest.Hourly(a, 2)},
		Plans:        map[string][]ratelimiter.Rule{"pro": {limitertest.Hourly(a, 5)}},
		Assign:       map[string]string{"Acme.example": "pro"},
	}
	quotas[0] = assert.For(f.t).Must(f.rl.NewQuota(name, cfg))
	quotas[1] = quotas[0]
	if f.secondReplica != f.rl {
		quotas[1] = assert.For(f.t).Must(f.secondReplica.NewQuota(name, cfg))
	}
	return quotas
}

// inspectFirstRule returns the usage of key under the first rule of q.
func inspectFirstRule(t *testing.T, q *ratelimiter.Quota, key string) ratelimiter.RuleUsage {
	t.Helper()
	return assert.For(t).Must(q.Inspect(t.Context(), key)).Rules[0]
}

var planCases = caseTable{
	"Plan upgrade and downgrade keep the usage": func(t *testing.T, f *fixture) {
		for _, a := range limitertest.Algorithms {
			q := f.newQuotasWithPlans(a.String(), a)
			limitertest.AssertDecisions(t, q[0].Allow, "k", "++-")
			limitertest.AssertDecisions(t, assert.For(t).Must(q[1].Plan("pro")).Allow, "k", "+++-")
			limitertest.AssertDecisions(t, assert.For(t).Must(q[0].With(limitertest.Hourly(a, 7))).Allow, "k", "++-")
			limitertest.AssertDecisions(t, q[1].Allow, "k", "-")
			assert.Equal(t, a.String()+": remaining", inspectFirstRule(t, q[1], "k").Remaining, 0)
		}
	},
	"Assign applies the key's plan through every handle": func(t *testing.T, f *fixture) {
		q := f.newQuotasWithPlans("q", ratelimiter.FixedWindow)[0]
		limitOne := assert.For(t).Must(q.With(limitertest.Hourly(ratelimiter.FixedWindow, 1)))
		limitertest.AssertDecisions(t, q.Allow, "Acme.example", "+++")
		limitertest.AssertDecisions(t, limitOne.Allow, "Acme.example", "++-")
		assert.Equal(t, "limit", inspectFirstRule(t, limitOne, "Acme.example").Rule.Limit, 5)
		limitertest.AssertDecisions(t, q.Allow, "acme.example", "++-")
	},
	"With other rules preserves the usage of the omitted rules": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 2))
		limitertest.AssertDecisions(t, q.Allow, "k", "++")
		limitertest.AssertDecisions(t, assert.For(t).Must(q.With(limitertest.Hourly(ratelimiter.SlidingLog, 1))).Allow, "k", "+-")
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
	},
	"Block and Reset apply to a key through every handle": func(t *testing.T, f *fixture) {
		q := f.newQuotasWithPlans("q", ratelimiter.FixedWindow)[0]
		pro := assert.For(t).Must(q.Plan("pro"))
		limitertest.AssertDecisions(t, pro.Allow, "k", "+++++-")
		assert.ErrorIs(t, q.Reset(t.Context(), "k"), nil)
		limitertest.AssertDecisions(t, pro.Allow, "k", "+")
		assert.ErrorIs(t, q.Block(t.Context(), "k", time.Hour), nil)
		assert.Equal(t, "reason", assert.For(t).Must(pro.Allow(t.Context(), "k")).Reason, ratelimiter.Blocked)
	},
	"Plan limits apply separately to parallel calls under two plans": func(t *testing.T, f *fixture) {
		q := f.newQuotasWithPlans("q", ratelimiter.FixedWindow)[0]
		handles := []*ratelimiter.Quota{q, assert.For(t).Must(q.Plan("pro"))}
		allowed := limitertest.RunParallel(60, func(i int) bool { return assert.For(t).Must(handles[i%2].Allow(t.Context(), "k")).Allowed })
		assert.Equal(t, "allowed", allowed, 5)
	},
}
