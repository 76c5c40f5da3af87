package conformance

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

var quotaCases = caseTable{
	"Quota.Allow admits 25 of 200 parallel calls on two replicas, with each algorithm": func(t *testing.T, f *fixture) {
		for _, a := range limitertest.Algorithms {
			q := f.newQuotas(a.String(), limitertest.Hourly(a, 25))
			assert.Equal(t, a.String(), limitertest.RunParallel(200, func(i int) bool { return assert.For(t).Must(q[i%2].Allow(t.Context(), "k")).Allowed }), 25)
		}
	},
	"Reserve admits 5 of 50 parallel failed logins": func(t *testing.T, f *fixture) {
		q := f.newQuotas("login", limitertest.LoginRule)
		assert.Equal(t, "password checks", limitertest.RunParallel(50, func(i int) bool {
			checked := limitertest.Reserve(t, q[i%2], "k", 1).Allowed
			if checked {
				time.Sleep(100 * time.Millisecond)
			}
			return checked
		}), 5)
		assert.Equal(t, "reason", assert.For(t).Must(q[0].Peek(t.Context(), "k")).Reason, ratelimiter.LockedOut)
	},
	"Cancel of 6 parallel successful logins leaves no lockout": func(t *testing.T, f *fixture) {
		q, logins := f.newQuotas("login", limitertest.LoginRule), make([]*ratelimiter.Reservation, 6)
		assert.Equal(t, "allowed", limitertest.RunParallel(6, func(i int) bool { logins[i] = limitertest.Reserve(t, q[i%2], "k", 1); return logins[i].Allowed }), 5)
		assert.Equal(t, "refunded", limitertest.RunParallel(6, func(i int) bool { return logins[i].Cancel(t.Context()) == nil }), 6)
		limitertest.AssertDecisions(t, q[0].Allow, "k", "+++++-")
	},
	"Cancel of one account's login does not refund the address's failed logins": func(t *testing.T, f *fixture) {
		address, account := limitertest.NewQuota(t, f.rl, "address", limitertest.LoginRule), limitertest.NewQuota(t, f.rl, "account", limitertest.Hourly(ratelimiter.FixedWindow, 100))
		login := func(name string) *ratelimiter.Reservation {
			return assert.For(t).Must(ratelimiter.Reserve(t.Context(),
				ratelimiter.Charge{Quota: address, Key: "ip", N: 1}, ratelimiter.Charge{Quota: account, Key: name, N: 1}))
		}
		for range 4 {
			login("A")
		}
		assert.ErrorIs(t, login("B").Cancel(t.Context()), nil)
		assert.Equal(t, "fifth failure allowed", login("A").Allowed, true)
		assert.Equal(t, "reason for the sixth failure", login("A").Reason, ratelimiter.LockedOut)
		assert.Equal(t, "reason for another account", login("B").Reason, ratelimiter.LockedOut)
	},
	"Quota.Allow charges no rule on a denial, in either rule order": func(t *testing.T, f *fixture) {
		permissive, restrictive := ratelimiter.Rule{Limit: 10, Window: time.Minute}, limitertest.Hourly(ratelimiter.FixedWindow, 3)
		for i, rules := range [][]ratelimiter.Rule{{permissive, restrictive}, {restrictive, permissive}} {
			name := fmt.Sprint("order", i)
			q := limitertest.NewQuota(t, f.rl, name, rules...)
			f.assertResult(t, assert.For(t).Must(q.Allow(t.Context(), "k")),
				ratelimiter.Result{Allowed: true, Count: 1, Limit: 3, Remaining: 2, ResetIn: time.Hour, Quota: name})
			limitertest.AssertDecisions(t, q.Allow, "k", "++--")
			usage := assert.For(t).Must(q.Inspect(t.Context(), "k")).Rules[i]
			f.assertResult(t, ratelimiter.Result{ResetIn: usage.ResetIn}, ratelimiter.Result{ResetIn: permissive.Window})
			assert.Equal(t, "permissive rule", usage, ratelimiter.RuleUsage{Rule: permissive, Used: 3, Remaining: 7, ResetIn: usage.ResetIn})
		}
	},
	"Reserve charges all or none, in either order, and reports the most restrictive quota": func(t *testing.T, f *fixture) {
		permissive := limitertest.NewQuota(t, f.rl, "permissive", ratelimiter.Rule{Limit: 10, Window: time.Minute})
		restrictive := limitertest.NewQuota(t, f.rl, "restrictive", limitertest.Hourly(ratelimiter.FixedWindow, 3))
		for key, order := range map[string][]*ratelimiter.Quota{"a": {permissive, restrictive}, "b": {restrictive, permissive}} {
			limitertest.AssertDecisions(t, func(ctx context.Context, key string) (ratelimiter.Result, error) {
				r, err := ratelimiter.Reserve(ctx,
					ratelimiter.Charge{Quota: order[0], Key: key, N: 1}, ratelimiter.Charge{Quota: order[1], Key: key, N: 1})
				assert.Equal(t, "deciding quota", r.Quota, "restrictive")
				return r.Result, err
			}, key, "+++--")
			assert.Equal(t, "remaining in the permissive quota", assert.For(t).Must(permissive.Peek(t.Context(), key)).Remaining, 7)
		}
	},
	"AllowN charges the whole cost or nothing": func(t *testing.T, f *fixture) {
		for _, a := range limitertest.Algorithms {
			q := limitertest.NewQuota(t, f.rl, a.String(), limitertest.Hourly(a, 10))
			assert.Equal(t, "AllowN(8) allowed", assert.For(t).Must(q.AllowN(t.Context(), "k", 8)).Allowed, true)
			res := assert.For(t).Must(q.AllowN(t.Context(), "k", 5))
			assert.Equal(t, "result of AllowN(5)", fmt.Sprint(res.Allowed, res.Count, res.Remaining, res.Reason), "false 8 2 over_limit")
			assert.Equal(t, "AllowN(2) allowed", assert.For(t).Must(q.AllowN(t.Context(), "k", 2)).Allowed, true)
			limitertest.AssertDecisions(t, q.Allow, "k", "-")
		}
	},
	"AllowN and WaitN reject an out-of-range cost and charge nothing": func(t *testing.T, f *fixture) {
		for _, a := range limitertest.Algorithms {
			q := limitertest.NewQuota(t, f.rl, a.String(), limitertest.Hourly(a, 10))
			assert.ErrorIs(t, q.WaitN(t.Context(), "k", 5), nil)
			for _, n := range []int64{11, 100, math.MaxInt64} {
				assert.ErrorIs(t, assert.ErrorOf(q.AllowN(t.Context(), "k", n)), ratelimiter.ErrCostTooHigh)
				assert.ErrorIs(t, q.WaitN(t.Context(), "k", n), ratelimiter.ErrCostTooHigh)
			}
			for _, n := range []int64{0, -1} {
				assert.ErrorContains(t, assert.ErrorOf(q.AllowN(t.Context(), "k", n)), "at least 1")
				assert.ErrorContains(t, q.WaitN(t.Context(), "k", n), "at least 1")
			}
			limitertest.AssertDecisions(t, q.Allow, "k", "+++++-")
		}
	},
	"reload of a limit keeps the usage": func(t *testing.T, f *fixture) {
		for _, a := range limitertest.Algorithms {
			q := limitertest.NewQuota(t, f.rl, a.String(), limitertest.Hourly(a, 2))
			limitertest.AssertDecisions(t, q.Allow, "k", "++-")
			limitertest.ReloadQuota(t, f.rl, a.String(), ratelimiter.QuotaEntry{Rules: []ratelimiter.Rule{limitertest.Hourly(a, 10)}})
			limitertest.AssertDecisions(t, q.Allow, "k", "++++++")
			limitertest.ReloadQuota(t, f.rl, a.String(), ratelimiter.QuotaEntry{Rules: []ratelimiter.Rule{limitertest.Hourly(a, 5)}})
			res := assert.For(t).Must(q.Allow(t.Context(), "k"))
			assert.Equal(t, a.String(), fmt.Sprint(res.Allowed, res.Count, res.Limit, res.Remaining), "false 8 5 0")
		}
	},
	"reload to other rules preserves the usage of the old rule": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", limitertest.Hourly(ratelimiter.FixedWindow, 3))
		limitertest.AssertDecisions(t, q[0].Allow, "k", "++")
		limitertest.ReloadQuota(t, f.secondReplica, "q", ratelimiter.QuotaEntry{Rules: []ratelimiter.Rule{limitertest.Hourly(ratelimiter.TokenBucket, 2)}})
		limitertest.AssertDecisions(t, q[1].Allow, "k", "++-")
		assert.ErrorIs(t, f.secondReplica.OnConfigReload("test", &ratelimiter.Config{}), nil)
		limitertest.AssertDecisions(t, q[0].Allow, "k", "+-")
	},
	"Quota.Peek reports whether one unit would be allowed, and triggers no lockout": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "login", limitertest.LoginRule)
		f.assertResult(t, assert.For(t).Must(q.Peek(t.Context(), "k")), ratelimiter.Result{Allowed: true, Limit: 5, Remaining: 5, Quota: "login"})
		assert.Equal(t, "stored keys", len(f.listStoredKeys()), 0)
		limitertest.AssertDecisions(t, q.Allow, "k", "+++++")
		limitertest.AssertDecisions(t, q.Peek, "k", "--")
		assert.Equal(t, "reason", assert.For(t).Must(q.Peek(t.Context(), "k")).Reason, ratelimiter.OverLimit)
	},
	"Quota.Reset clears usage and lockout but not a block": func(t *testing.T, f *fixture) {
		q := f.newQuotas("login", limitertest.LoginRule)
		limitertest.AssertDecisions(t, q[0].Allow, "k", "+++++-")
		assert.ErrorIs(t, q[1].Block(t.Context(), "k", time.Hour), nil)
		assert.ErrorIs(t, q[1].Reset(t.Context(), "k"), nil)
		f.assertResult(t, assert.For(t).Must(q[0].Allow(t.Context(), "k")),
			ratelimiter.Result{Limit: 5, ResetIn: time.Hour, RetryAfter: time.Hour, Reason: ratelimiter.Blocked, Quota: "login"})
		for _, d := range []time.Duration{-time.Second, 60, 367 * 24 * time.Hour} {
			assert.ErrorContains(t, q[1].Block(t.Context(), "k", d), "login", "1ms to 366 days")
		}
		assert.ErrorIs(t, q[1].Block(t.Context(), "k", 0), nil)
		limitertest.AssertDecisions(t, q[0].Allow, "k", "+++++-")
	},
	"Quota.Wait triggers no lockout, and fails immediately if the delay exceeds the deadline": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "login", limitertest.LoginRule)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorIs(t, q.WaitN(ctx, "k", 5), nil)
		assert.ErrorIs(t, q.Wait(ctx, "k"), context.DeadlineExceeded)
		assert.ErrorIs(t, ctx.Err(), nil)
		assert.Equal(t, "reason", assert.For(t).Must(q.Peek(t.Context(), "k")).Reason, ratelimiter.OverLimit)
	},
	"Settle refunds or charges the difference once, even with a canceled context": func(t *testing.T, f *fixture) {
		for _, a := range limitertest.Algorithms {
			q := limitertest.NewQuota(t, f.rl, a.String(), limitertest.Hourly(a, 10))
			for _, actual := range []int64{0, 2, 5, 8, 12} {
				key := fmt.Sprint(actual)
				r := limitertest.Reserve(t, q, key, 5)
				assert.Equal(t, "successful Settle calls", limitertest.RunParallel(4, func(int) bool { return r.Settle(limitertest.CanceledContext(), actual) == nil }), 4)
				assert.ErrorIs(t, r.Cancel(t.Context()), nil)
				assert.Equal(t, a.String(), assert.For(t).Must(q.Peek(t.Context(), key)).Count, actual)
			}
		}
	},
	"Settle above the estimate triggers no lockout, and Cancel after Reset is a no-op": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "login", limitertest.LoginRule)
		beforeReset := limitertest.Reserve(t, q, "k", 2)
		assert.ErrorIs(t, limitertest.Reserve(t, q, "k", 1).Settle(t.Context(), math.MaxInt64), nil)
		assert.Equal(t, "reason", assert.For(t).Must(q.Peek(t.Context(), "k")).Reason, ratelimiter.OverLimit)
		assert.ErrorIs(t, q.Reset(t.Context(), "k"), nil)
		limitertest.AssertDecisions(t, q.Allow, "k", "+++")
		assert.ErrorIs(t, beforeReset.Cancel(t.Context()), nil)
		limitertest.AssertDecisions(t, q.Allow, "k", "++-")
	},
	"Shadow counts like Enforce and denies nothing, and Off counts nothing": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 2))
		limitertest.ReloadQuota(t, f.rl, "q", ratelimiter.QuotaEntry{Mode: new(ratelimiter.Shadow)})
		limitertest.AssertDecisions(t, q.Allow, "shadow", "+++")
		for _, attempt := range []limitertest.Attempt{q.Allow, q.Peek} {
			f.assertResult(t, assert.For(t).Must(attempt(t.Context(), "shadow")), ratelimiter.Result{Allowed: true, Count: 2, Limit: 2, ResetIn: time.Hour, Quota: "q"})
		}
		assert.ErrorIs(t, q.Wait(t.Context(), "shadow"), nil)
		assert.ErrorIs(t, limitertest.Reserve(t, q, "shadow", 1).Cancel(t.Context()), nil)

		limitertest.ReloadQuota(t, f.rl, "q", ratelimiter.QuotaEntry{Mode: new(ratelimiter.Off)})
		limitertest.AssertDecisions(t, q.Allow, "off", "+++")
		assert.ErrorIs(t, q.WaitN(t.Context(), "off", 100), nil)
		assert.ErrorIs(t, limitertest.Reserve(t, q, "off", 1).Settle(t.Context(), 100), nil)

		limitertest.ReloadQuota(t, f.rl, "q", ratelimiter.QuotaEntry{})
		limitertest.AssertDecisions(t, q.Allow, "shadow", "-")
		limitertest.AssertDecisions(t, q.Allow, "off", "++-")
	},
	"OnExceeded fires once for each sequence of denials, across replicas": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", limitertest.Hourly(ratelimiter.FixedWindow, 2))
		r := limitertest.Reserve(t, q[0], "k", 1)
		assert.Equal(t, "allowed", limitertest.RunParallel(100, func(i int) bool { return assert.For(t).Must(q[i%2].Allow(t.Context(), "k")).Allowed }), 1)
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		limitertest.AssertDecisions(t, q[0].Allow, "k", "+---")
		limitertest.AssertDecisions(t, q[1].Allow, "k", "---")
		assert.ErrorIs(t, f.rl.Shutdown(t.Context()), nil)
		assert.ErrorIs(t, f.secondReplica.Shutdown(t.Context()), nil)
		assert.Equal(t, "events", f.exceededCount.Load(), 2)
	},
}
