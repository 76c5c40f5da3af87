package conformance

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func newConcurrencyRule(limit int64, window time.Duration) ratelimiter.Rule {
	return ratelimiter.Rule{Algorithm: ratelimiter.Concurrency, Limit: limit, Window: window}
}

var concurrencyCases = caseTable{
	"Concurrency permits are shared by replicas, and Settle or Cancel releases them": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", newConcurrencyRule(3, time.Hour))
		two, one := limitertest.Reserve(t, q[0], "k", 2), limitertest.Reserve(t, q[1], "k", 1)
		assert.Equal(t, "remaining", [2]int64{two.Remaining, one.Remaining}, [2]int64{1, 0})
		denied := limitertest.Reserve(t, q[1], "k", 1)
		assert.Equal(t, "reason", denied.Reason, ratelimiter.OverLimit)
		assert.Equal(t, "0 < RetryAfter <= 1s", denied.RetryAfter > 0 && denied.RetryAfter <= time.Second, true)

		assert.ErrorIs(t, two.Settle(t.Context(), 99), nil)
		assert.ErrorIs(t, two.Cancel(t.Context()), nil)
		assert.Equal(t, "used", inspectFirstRule(t, q[1], "k").Used, 1)
		assert.ErrorIs(t, one.Cancel(t.Context()), nil)
		assert.Equal(t, "allowed", limitertest.Reserve(t, q[1], "k", 3).Allowed, true)
	},
	"Concurrency limit applies to parallel calls": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", newConcurrencyRule(5, time.Hour))
		reservations := make([]*ratelimiter.Reservation, 40)
		assert.Equal(t, "allowed", limitertest.RunParallel(len(reservations), func(i int) bool {
			reservations[i] = limitertest.Reserve(t, q[i%2], "k", 1)
			return reservations[i].Allowed
		}), 5)
		canceled := limitertest.RunParallel(len(reservations), func(i int) bool { return reservations[i].Cancel(t.Context()) == nil })
		assert.Equal(t, "successful Cancel calls", canceled, len(reservations))
		assert.Equal(t, "used", inspectFirstRule(t, q[0], "k").Used, 0)
	},
	"Concurrency limit applies to ReserveWait, and every waiter acquires a permit": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", newConcurrencyRule(2, time.Hour))
		var holderCount atomic.Int64
		assert.Equal(t, "waiters admitted within the limit", limitertest.RunParallel(12, func(i int) bool {
			r := assert.For(t).Must(ratelimiter.ReserveWait(t.Context(), ratelimiter.Charge{Quota: q[i%2], Key: "k", N: 1}))
			holders := holderCount.Add(1)
			time.Sleep(2 * time.Millisecond)
			holderCount.Add(-1)
			return r.Cancel(t.Context()) == nil && holders <= 2
		}), 12)
	},
	"Concurrency permits survive a change of window and limit": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", newConcurrencyRule(1, time.Hour))
		first := limitertest.Reserve(t, q, "k", 1)
		changed := assert.For(t).Must(q.With(newConcurrencyRule(2, time.Minute)))
		second := limitertest.Reserve(t, changed, "k", 1)
		assert.Equal(t, "allowed", [2]bool{second.Allowed, limitertest.Reserve(t, changed, "k", 1).Allowed}, [2]bool{true, false})
		assert.ErrorIs(t, first.Cancel(t.Context()), nil)
		assert.Equal(t, "used", inspectFirstRule(t, q, "k").Used, 1)
		assert.ErrorIs(t, second.Cancel(t.Context()), nil)
	},
	"Concurrency rejects calls that cannot release a permit, and suggests Reserve": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", newConcurrencyRule(1, time.Hour))
		_, _, allowUpToErr := q.AllowUpTo(t.Context(), "k", 1)
		for _, err := range []error{assert.ErrorOf(q.Allow(t.Context(), "k")), q.Wait(t.Context(), "k"), q.Adjust(t.Context(), "k", 1), allowUpToErr} {
			assert.ErrorContains(t, err, `quota "q"`, "Reserve")
		}
		assert.Equal(t, "Peek", assert.For(t).Must(q.Peek(t.Context(), "k")).Allowed, true)
	},
}
