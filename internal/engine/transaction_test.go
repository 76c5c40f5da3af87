package engine_test

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestTransaction_AllOrNothing(t *testing.T) {
	for name, sequential := range map[string]bool{"atomic": false, "sequential": true} {
		t.Run(name, func(t *testing.T) {
			withEngine(t, func(t *testing.T, f *fixture) {
				f.backend.noTransactions.Store(sequential)
				large, small := f.newQuota(engine.FailClosed, hourlyRule(5)), f.newQuota(engine.FailClosed, hourlyRule(1))
				for _, want := range []bool{true, false} {
					_, admitted := f.reserve(f.newCharge(large, 2), f.newCharge(small, 1))
					assert.Equal(t, "admitted", admitted, want)
				}
				assert.Equal(t, "one round trip each", f.backend.roundTrips.Load() == 2, !sequential)
				f.assertStored(large, 2)
				f.assertStored(small, 1)
			})
		})
	}
}

func TestTransaction_RejectedByStoreRunsSequentially(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		f.backend.crossSlot.Store(true)
		large, small := f.newQuota(engine.FailClosed, hourlyRule(5)), f.newQuota(engine.FailClosed, hourlyRule(1))
		for _, want := range []bool{true, false} {
			_, admitted := f.reserve(f.newCharge(large, 2), f.newCharge(small, 1))
			assert.Equal(t, "admitted", admitted, want)
		}
		f.assertStored(large, 2)
		f.assertStored(small, 1)
	})
}

func TestTransaction_FailClosedChargeRejectsFallbackCharges(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		fallback, closed := f.newQuota(engine.MemoryFallback, hourlyRule(1)), f.newQuota(engine.FailClosed, hourlyRule(1))
		f.backend.down.Store(true)
		err := new(engine.Reservation).Reserve(t.Context(), []engine.Charge{f.newCharge(fallback, 1), f.newCharge(closed, 1)})
		assert.ErrorIs(t, err, batcher.ErrUnavailable)
		f.assertDecisions(fallback, "k", "+-")
	})
}
