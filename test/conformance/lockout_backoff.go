package conformance

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

var backoffRule = ratelimiter.Rule{Limit: 1, Window: time.Second, Lockout: time.Minute, MaxLockout: 5 * time.Minute}

// assertLockout exceeds the limit of key "k", checks that the lockout lasts for want, and advances the clock to its
// end.
func (f *fixture) assertLockout(t *testing.T, q *ratelimiter.Quota, want time.Duration) {
	t.Helper()
	limitertest.AssertDecisions(t, q.Allow, "k", "+")
	assert.Equal(t, "lockout", assert.For(t).Must(q.Allow(t.Context(), "k")).RetryAfter, want)
	f.advanceClock(want - time.Millisecond)
	limitertest.AssertDecisions(t, q.Allow, "k", "-")
	f.advanceClock(time.Millisecond)
}

// lockoutBackoffCases need a fake clock.
var lockoutBackoffCases = caseTable{
	"lockout doubles up to MaxLockout, across replicas": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", backoffRule)
		for i, minutes := range []time.Duration{1, 2, 4, 5, 5} {
			f.assertLockout(t, q[i%2], minutes*time.Minute)
		}
	},
	"lockout backoff expires MaxLockout after the last lockout": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", backoffRule)
		f.assertLockout(t, q, time.Minute)
		f.advanceClock(5*time.Minute - time.Millisecond)
		f.assertLockout(t, q, 2*time.Minute)
		f.advanceClock(5 * time.Minute)
		f.assertLockout(t, q, time.Minute)
	},
	"Reset clears the lockout backoff": func(t *testing.T, f *fixture) {
		q := f.newQuotas("q", backoffRule)
		f.assertLockout(t, q[0], time.Minute)
		f.assertLockout(t, q[0], 2*time.Minute)
		assert.ErrorIs(t, q[1].Reset(t.Context(), "k"), nil)
		f.assertLockout(t, q[0], time.Minute)
	},
	"an allowed call between lockouts does not clear the backoff": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", backoffRule)
		f.assertLockout(t, q, time.Minute)
		assert.ErrorIs(t, limitertest.Reserve(t, q, "k", 1).Cancel(t.Context()), nil)
		f.advanceClock(time.Minute)
		f.assertLockout(t, q, 2*time.Minute)
	},
}
