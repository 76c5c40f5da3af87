package conformance

import (
	"context"
	"fmt"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// newReserveAttempt returns an attempt that reserves 1 unit of the same key in each quota.
func newReserveAttempt(quotas ...*ratelimiter.Quota) limitertest.Attempt {
	return func(ctx context.Context, key string) (ratelimiter.Result, error) {
		var charges []ratelimiter.Charge
		for _, q := range quotas {
			charges = append(charges, ratelimiter.Charge{Quota: q, Key: key, N: 1})
		}
		r, err := ratelimiter.Reserve(ctx, charges...)
		return r.Result, err
	}
}

func assertUsed(t *testing.T, q *ratelimiter.Quota, key string, want int64) {
	t.Helper()
	assert.Equal(t, "used by "+key, assert.For(t).Must(q.Inspect(t.Context(), key)).Rules[0].Used, want)
}

func newHourlyRule(limit int64) ratelimiter.Rule {
	return limitertest.Hourly(ratelimiter.FixedWindow, limit)
}

// multiChargeCases apply whether the store runs the charges of a Reserve in one transaction or sequentially.
var multiChargeCases = caseTable{
	"Reserve counts a denial or triggers a lockout only for the first denied charge": func(t *testing.T, f *fixture) {
		first, second := limitertest.NewQuota(t, f.rl, "first", limitertest.LoginRule), limitertest.NewQuota(t, f.rl, "second", limitertest.LoginRule)
		limitertest.AssertDecisions(t, newReserveAttempt(first, second), "k", "+++++--")
		assert.Equal(t, "reason of the first quota", assert.For(t).Must(first.Peek(t.Context(), "k")).Reason, ratelimiter.LockedOut)
		assert.Equal(t, "reason of the second quota", assert.For(t).Must(second.Peek(t.Context(), "k")).Reason, ratelimiter.OverLimit)
		assert.Equal(t, "denials", limitertest.Metric(t, f.rl, "denies_total"), 2)
	},
	"Reserve sums the charges to one key": func(t *testing.T, f *fixture) {
		q, other := limitertest.NewQuota(t, f.rl, "q", newHourlyRule(5)), limitertest.NewQuota(t, f.rl, "other", newHourlyRule(5))
		limitertest.AssertDecisions(t, newReserveAttempt(q, other, q), "k", "++-")
		assertUsed(t, q, "k", 4)
		assertUsed(t, other, "k", 2)
	},
	"Reserve sums the charges to one key under different rules": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", newHourlyRule(9))
		limitertest.AssertDecisions(t, newReserveAttempt(q, assert.For(t).Must(q.With(newHourlyRule(5)))), "k", "++--")
		assertUsed(t, q, "k", 4)
	},
	"Reserve is not denied by a Shadow charge, and keeps it only if the enforced charges are allowed": func(t *testing.T, f *fixture) {
		cfg := limitertest.PerHour(2, ratelimiter.StorageFailClosed)
		cfg.Mode = ratelimiter.Shadow
		shadow, enforced := assert.For(t).Must(f.rl.NewQuota("shadow", cfg)), limitertest.NewQuota(t, f.rl, "enforced", newHourlyRule(3))
		limitertest.AssertDecisions(t, newReserveAttempt(shadow, enforced), "over limit", "+++-")
		assertUsed(t, shadow, "over limit", 2)

		assert.ErrorIs(t, enforced.WaitN(t.Context(), "denied", 3), nil)
		limitertest.AssertDecisions(t, newReserveAttempt(shadow, enforced), "denied", "-")
		assertUsed(t, shadow, "denied", 0)
	},
	"Reserve charges all or none above the transaction size limit": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", newHourlyRule(1))
		charges := make([]ratelimiter.Charge, 65)
		for i := range charges {
			charges[i] = ratelimiter.Charge{Quota: q, Key: fmt.Sprint(i), N: 1}
		}
		last := limitertest.Reserve(t, q, "64", 1)
		assert.Equal(t, "allowed with the last key exhausted", assert.For(t).Must(ratelimiter.Reserve(t.Context(), charges...)).Allowed, false)
		assert.ErrorIs(t, last.Cancel(t.Context()), nil)
		r := assert.For(t).Must(ratelimiter.Reserve(t.Context(), charges...))
		assert.Equal(t, "allowed", r.Allowed, true)
		assertUsed(t, q, "0", 1)
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		assertUsed(t, q, "64", 0)
	},
	"Reserve charges all or none across limiters": func(t *testing.T, f *fixture) {
		shared, local := limitertest.NewQuota(t, f.rl, "shared", newHourlyRule(3)), limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "local", newHourlyRule(2))
		limitertest.AssertDecisions(t, newReserveAttempt(shared, local), "k", "++--")
		limitertest.AssertDecisions(t, shared.Allow, "k", "+-")
		assert.ErrorIs(t, local.Reset(t.Context(), "k"), nil)
		limitertest.AssertDecisions(t, newReserveAttempt(local, shared), "k", "-")
		assertUsed(t, local, "k", 0)
	},
	"Reserve by a hot denied user does not charge the organization or deny its other users": func(t *testing.T, f *fixture) {
		org, user := f.newQuotas("org", newHourlyRule(50)), f.newQuotas("user", newHourlyRule(5))
		call := func(replica int, name string) bool {
			return assert.For(t).Must(ratelimiter.Reserve(t.Context(),
				ratelimiter.Charge{Quota: org[replica], Key: "acme", N: 1}, ratelimiter.Charge{Quota: user[replica], Key: name, N: 1})).Allowed
		}
		for i := range 7 { // the last two calls cache the user's denial on each replica
			assert.Equal(t, "allowed", call(i%2, "hot user"), i < 5)
		}
		assert.Equal(t, "other users allowed", limitertest.RunParallel(450, func(i int) bool {
			if i%10 == 0 {
				return call(i/10%2, fmt.Sprint("user", i))
			}
			return call(i%2, "hot user")
		}), 45)
	},
}

// transactionCases need a store that can update several keys in one transaction.
var transactionCases = caseTable{
	"Reserve burst by a new user does not deny the organization's other users": func(t *testing.T, f *fixture) {
		org, user := f.newQuotas("org", newHourlyRule(50)), f.newQuotas("user", newHourlyRule(5))
		assert.Equal(t, "allowed", limitertest.RunParallel(450, func(i int) bool {
			name := "hot user"
			if i%10 == 9 {
				name = fmt.Sprint("user", i)
			}
			return assert.For(t).Must(ratelimiter.Reserve(t.Context(),
				ratelimiter.Charge{Quota: org[i%2], Key: "acme", N: 1}, ratelimiter.Charge{Quota: user[i%2], Key: name, N: 1})).Allowed
		}), 50)
		assertUsed(t, user[0], "hot user", 5)
	},
	"Reserve exposes no partial charge of a denied transaction": func(t *testing.T, f *fixture) {
		available, exhausted := f.newQuotas("available", newHourlyRule(1)), f.newQuotas("exhausted", newHourlyRule(1))
		assert.Equal(t, "callers that observed a charge", limitertest.RunParallel(8, func(i int) (observed bool) {
			for round := range 20 {
				if i%2 == 0 {
					observed = observed || !assert.For(t).Must(available[1].Peek(t.Context(), "k")).Allowed
					continue
				}
				key := fmt.Sprint(i, "/", round) // a denial that the first replica has not cached
				assert.For(t).Must(exhausted[1].Allow(t.Context(), key))
				assert.For(t).Must(ratelimiter.Reserve(t.Context(),
					ratelimiter.Charge{Quota: available[0], Key: "k", N: 1}, ratelimiter.Charge{Quota: exhausted[0], Key: key, N: 1}))
			}
			return observed
		}), 0)
	},
	"Reserve transactions in opposite orders admit exactly the limit": func(t *testing.T, f *fixture) {
		a, b := f.newQuotas("a", newHourlyRule(25)), f.newQuotas("b", limitertest.Hourly(ratelimiter.SlidingLog, 25))
		attempts := []limitertest.Attempt{newReserveAttempt(a[0], b[0]), newReserveAttempt(b[0], a[0]), newReserveAttempt(a[1], b[1]), newReserveAttempt(b[1], a[1])}
		assert.Equal(t, "allowed", limitertest.RunParallel(200, func(i int) bool { return assert.For(t).Must(attempts[i%4](t.Context(), "k")).Allowed }), 25)
	},
}
