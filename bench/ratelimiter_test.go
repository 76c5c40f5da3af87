package bench

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func openLimiter(tb testing.TB, url string, opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	rl := assert.For(tb).Must(ratelimiter.Open(tb.Context(), url, append(opts, ratelimiter.WithLogger(discardLogger))...))
	tb.Cleanup(func() { _ = rl.Shutdown(context.Background()) })
	return rl
}

// openLimiter returns a limiter on the fixture's store, with a unique key prefix or table.
func (f *fixture) openLimiter(tb testing.TB, opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	if f.onSQL() {
		opts = append(opts, f.sqlOptions(tb)...)
	}
	if f.onValkey() {
		opts = append(opts, ratelimiter.WithKeyPrefix(f.newName()))
	}
	return openLimiter(tb, f.url, opts...)
}

func newFailClosedConfig(rules ...ratelimiter.Rule) ratelimiter.QuotaConfig {
	return ratelimiter.QuotaConfig{Rules: rules, OnStoreError: ratelimiter.StorageFailClosed}
}

func (f *fixture) newFixedWindowRule() ratelimiter.Rule {
	return ratelimiter.Rule{Limit: f.limit, Window: window}
}

// wrapQuota returns a limiter that calls q.Allow, and reads the usage from the store with q.Inspect.
func (f *fixture) wrapQuota(tb testing.TB, q *ratelimiter.Quota) limiter {
	return limiter{
		allow: func(ctx context.Context, key string) (bool, int64, error) {
			res, err := q.Allow(ctx, key)
			return res.Allowed, res.Remaining, err
		},
		remaining: func(key string) int64 {
			return f.limit - assert.For(tb).Must(q.Inspect(context.Background(), key)).Rules[0].Used
		},
	}
}

var ourAllow = implementation{name: "our Allow", openLimiter: func(tb testing.TB, f *fixture) limiter {
	rl, limit := f.openLimiter(tb), f.limit
	return limiter{allow: func(ctx context.Context, key string) (bool, int64, error) {
		res, err := rl.Allow(ctx, key, limit, window)
		return res.Allowed, res.Remaining, err
	}}
}}

var ourWait = implementation{name: "our Wait", openLimiter: func(tb testing.TB, f *fixture) limiter {
	rl, limit := f.openLimiter(tb), f.limit
	return limiter{
		allow: func(ctx context.Context, key string) (bool, int64, error) {
			return true, 0, rl.Wait(ctx, key, limit, window)
		},
		remaining: func(key string) int64 { return limit - assert.For(tb).Must(rl.Peek(context.Background(), key)).Count },
	}
}}

var ourQuota = implementation{name: "our fixed window", openLimiter: func(tb testing.TB, f *fixture) limiter {
	return f.wrapQuota(tb, newQuota(tb, f.openLimiter(tb), f.newFixedWindowRule()))
}}

var ourBucket = implementation{name: "our bucket", openLimiter: func(tb testing.TB, f *fixture) limiter {
	return f.wrapQuota(tb, newQuota(tb, f.openLimiter(tb), ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 1, Window: refillInterval, Burst: f.limit}))
}}

var ourCalendar = implementation{name: "our calendar rule", openLimiter: func(tb testing.TB, f *fixture) limiter {
	monthly := ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: f.limit, Period: ratelimiter.Month, Zone: "Europe/Paris"}
	return f.wrapQuota(tb, newQuota(tb, f.openLimiter(tb), monthly))
}}

var ourPrefetch = implementation{name: "our prefetch", openLimiter: func(tb testing.TB, f *fixture) limiter {
	config := newFailClosedConfig(f.newFixedWindowRule())
	config.Prefetch = 1000
	l := f.wrapQuota(tb, assert.For(tb).Must(f.openLimiter(tb).NewQuota("q", config)))
	l.prefetches = true
	return l
}}

// ourWith calls Quota.With for each call, with one of 1,000 limits.
var ourWith = implementation{name: "our With", openLimiter: func(tb testing.TB, f *fixture) limiter {
	q := newQuota(tb, f.openLimiter(tb), f.newFixedWindowRule())
	l := f.wrapQuota(tb, q)
	l.allow = func(ctx context.Context, key string) (bool, int64, error) {
		customRule, digits := f.newFixedWindowRule(), key[len(key)-3:]
		customRule.Limit += int64(digits[0])*100 + int64(digits[1])*10 + int64(digits[2])
		custom, err := q.With(customRule)
		if err != nil {
			return false, 0, err
		}
		res, err := custom.Allow(ctx, key)
		return res.Allowed, res.Remaining, err
	}
	return l
}}

// ourPlans assigns the keys to n plans, round-robin.
func ourPlans(n int) implementation {
	return implementation{name: fmt.Sprintf("ours on %d plan(s)", n), openLimiter: func(tb testing.TB, f *fixture) limiter {
		config := newFailClosedConfig(f.newFixedWindowRule())
		config.Plans, config.Assign = map[string][]ratelimiter.Rule{}, map[string]string{}
		for i, key := range f.keyNames {
			plan := "plan" + strconv.Itoa(i%n)
			config.Plans[plan] = []ratelimiter.Rule{{Limit: f.limit + int64(i%n), Window: window}}
			config.Assign[key] = plan
		}
		return f.wrapQuota(tb, assert.For(tb).Must(f.openLimiter(tb).NewQuota("q", config)))
	}}
}

// ourCharges reserves one unit from each of n quotas. n must be at most 3.
func ourCharges(n int) implementation {
	return implementation{name: fmt.Sprintf("our Reserve of %d", n), openLimiter: func(tb testing.TB, f *fixture) limiter {
		rl := f.openLimiter(tb)
		var quotas [3]*ratelimiter.Quota
		for i := range quotas {
			quotas[i] = assert.For(tb).Must(rl.NewQuota("q"+strconv.Itoa(i), newFailClosedConfig(f.newFixedWindowRule())))
		}
		l := f.wrapQuota(tb, quotas[n-1])
		l.allow = func(ctx context.Context, key string) (bool, int64, error) {
			var charges [len(quotas)]ratelimiter.Charge
			for i, q := range quotas {
				charges[i] = ratelimiter.Charge{Quota: q, Key: key, N: 1}
			}
			r, err := ratelimiter.Reserve(ctx, charges[:n]...)
			return r.Allowed, r.Remaining, err
		}
		return l
	}}
}

var (
	ourPermits = reserveAndCancel("our permits", ratelimiter.Concurrency)
	ourRefunds = reserveAndCancel("our Reserve and Cancel", ratelimiter.FixedWindow)
)

func reserveAndCancel(name string, algorithm ratelimiter.Algorithm) implementation {
	return implementation{name: name, openLimiter: func(tb testing.TB, f *fixture) limiter {
		q := newQuota(tb, f.openLimiter(tb), ratelimiter.Rule{Algorithm: algorithm, Limit: f.limit, Window: window})
		l := f.wrapQuota(tb, q)
		l.refundsEveryCall = true
		l.allow = func(ctx context.Context, key string) (bool, int64, error) {
			r, err := ratelimiter.Reserve(ctx, ratelimiter.Charge{Quota: q, Key: key, N: 1})
			if err != nil {
				return false, 0, err
			}
			return r.Allowed, r.Remaining, r.Cancel(ctx)
		}
		return l
	}}
}
