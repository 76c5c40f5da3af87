package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

var tenPerMinuteBucket = ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 10, Window: time.Minute}

// consumeRemaining checks that key "k" has exactly n units remaining, and consumes them.
func consumeRemaining(t *testing.T, q *ratelimiter.Quota, n int64) {
	t.Helper()
	assert.Equal(t, "remaining", assert.For(t).Must(q.Peek(t.Context(), "k")).Remaining, n)
	assert.Equal(t, "allowed", assert.For(t).Must(q.AllowN(t.Context(), "k", n)).Allowed, true)
	limitertest.AssertDecisions(t, q.Allow, "k", "-")
}

var refundCases = caseTable{
	"Cancel does not refund tokens that have refilled": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", tenPerMinuteBucket)
		r := limitertest.Reserve(t, q, "k", 10)
		f.advanceClock(59 * time.Second)
		consumeRemaining(t, q, 9)
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		consumeRemaining(t, q, 1)
	},
	"Cancel refunds in full while older tokens are refilling": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", tenPerMinuteBucket)
		limitertest.AssertDecisions(t, q.Allow, "k", "++++++")
		r := limitertest.Reserve(t, q, "k", 4)
		f.advanceClock(36 * time.Second)
		consumeRemaining(t, q, 6)
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		consumeRemaining(t, q, 4)
	},
	"Cancel of overlapping reservations refunds in full, in any order": func(t *testing.T, f *fixture) {
		for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			q := limitertest.NewQuota(t, f.rl, fmt.Sprintf("q%d%d", order[0], order[1]), tenPerMinuteBucket)
			reservations := []*ratelimiter.Reservation{limitertest.Reserve(t, q, "k", 2), limitertest.Reserve(t, q, "k", 3), limitertest.Reserve(t, q, "k", 4)}
			limitertest.AssertDecisions(t, q.Allow, "k", "+")
			f.advanceClock(time.Second)
			for _, i := range order {
				assert.ErrorIs(t, reservations[i].Cancel(t.Context()), nil)
			}
			consumeRemaining(t, q, 9)
		}
	},
	"Cancel of overlapping reservations, oldest first, does not refund refilled tokens": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", tenPerMinuteBucket)
		older := limitertest.Reserve(t, q, "k", 9)
		newer := limitertest.Reserve(t, q, "k", 1)
		f.advanceClock(54 * time.Second)
		consumeRemaining(t, q, 9)
		assert.ErrorIs(t, older.Cancel(t.Context()), nil)
		assert.ErrorIs(t, newer.Cancel(t.Context()), nil)
		consumeRemaining(t, q, 1)
	},
	"Cancel refunds to each bucket the tokens that it has not refilled": func(t *testing.T, f *fixture) {
		slow := ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 1, Window: time.Hour, Burst: 19}
		q := limitertest.NewQuota(t, f.rl, "q", tenPerMinuteBucket, slow)
		r := limitertest.Reserve(t, q, "k", 10)
		f.advanceClock(59 * time.Second)
		consumeRemaining(t, q, 9)
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		consumeRemaining(t, q, 1)
		f.advanceClock(time.Minute)
		consumeRemaining(t, q, 9) // the slow bucket was refunded all 10
	},
	"Cancel after the window lifts the lockout": func(t *testing.T, f *fixture) {
		for _, a := range limitertest.Algorithms {
			q := limitertest.NewQuota(t, f.rl, a.String(), ratelimiter.Rule{Algorithm: a, Limit: 5, Window: time.Second, Lockout: 30 * time.Minute})
			first := limitertest.Reserve(t, q, "k", 1)
			limitertest.AssertDecisions(t, q.Allow, "k", "++++-")
			f.advanceClock(2 * time.Second)
			assert.Equal(t, "reason", assert.For(t).Must(q.Peek(t.Context(), "k")).Reason, ratelimiter.LockedOut)
			assert.ErrorIs(t, first.Cancel(t.Context()), nil)
			consumeRemaining(t, q, 5)
		}
	},
	"Cancel keeps the lockout if the refund is stale or frees no capacity": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", ratelimiter.Rule{Limit: 2, Window: time.Second, Lockout: 30 * time.Minute})
		stale := limitertest.Reserve(t, q, "k", 1)
		assert.ErrorIs(t, q.Reset(t.Context(), "k"), nil)
		small, large := limitertest.Reserve(t, q, "k", 1), limitertest.Reserve(t, q, "k", 1)
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
		assert.ErrorIs(t, large.Settle(t.Context(), 2), nil)
		assert.ErrorIs(t, small.Cancel(t.Context()), nil)
		f.advanceClock(2 * time.Second)
		assert.ErrorIs(t, stale.Cancel(t.Context()), nil)
		assert.Equal(t, "reason", assert.For(t).Must(q.Peek(t.Context(), "k")).Reason, ratelimiter.LockedOut)
	},
}
