package engine_test

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestReserve_MergesChargesToOneKey(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q := f.newQuota(engine.FailClosed, hourlyRule(8))
		for _, want := range []bool{true, false} { // the second time, either charge would fit alone
			_, admitted := f.reserve(f.newCharge(q, 2), f.newCharge(q, 3))
			assert.Equal(t, "admitted", admitted, want)
		}
		f.assertStored(q, 5)
	})
}

func TestReserve_ReportsRejectionWithLongestRetryDelay(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		hourly, locking := f.newQuota(engine.FailClosed, hourlyRule(1)), f.newQuota(engine.FailClosed, lockoutRule(2))
		f.assertDecisions(hourly, "k", "+")
		f.assertDecisions(locking, "k", "++-")
		r, admitted := f.reserve(f.newCharge(hourly, 1), f.newCharge(locking, 1))
		assert.Equal(t, "admitted", admitted, false)
		assert.Equal(t, "retry delay", r.Summary().Outcome.RetryAfter, lockoutRule(2).Lockout)
	})
}
