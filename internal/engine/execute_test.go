package engine_test

import (
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestExecute_HotDeniedKeyIsServedFromCache(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		exhausted, other := f.newQuota(engine.FailClosed, hourlyRule(1)), f.newQuota(engine.FailClosed, hourlyRule(5))
		f.assertDecisions(exhausted, "k", "+"+strings.Repeat("-", 100))
		roundTrips := f.backend.roundTrips.Load()
		assert.Equal(t, "round trips", roundTrips, 33)

		_, admitted := f.reserve(f.newCharge(other, 1), f.newCharge(exhausted, 1))
		assert.Equal(t, "admitted", admitted, false)
		assert.Equal(t, "round trips after a transaction", f.backend.roundTrips.Load(), roundTrips)
		f.assertStored(other, 0)
	})
}

func TestExecute_ForceMemoryResetClearsSharedStore(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q := f.newQuota(engine.FailClosed, hourlyRule(1))
		f.assertDecisions(q, "k", "+")
		forced, settings := *q, f.settings
		forced.Settings, settings.MemoryPrimary = &settings, true
		f.assertDecisions(&forced, "k", "+-")
		assert.For(t).Must(f.decide(&forced, algo.Reset, "k", 0))
		f.assertStored(q, 0)
		f.assertDecisions(&forced, "k", "+-")
	})
}
