package engine_test

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

const leaseTTL = 30 * time.Second

func (f *fixture) newConcurrencyQuota(limit int64) *engine.Quota {
	return f.newQuota(engine.FailClosed, algo.Rule{Algorithm: algo.Concurrency, Limit: limit, Capacity: limit, Lease: leaseTTL.Milliseconds()})
}

func TestLease_RenewedUntilReleased(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q := f.newConcurrencyQuota(2)
		r, _ := f.reserve(f.newCharge(q, 2))
		synctest.Sleep(10 * leaseTTL)
		f.assertStored(q, 2)
		assert.ErrorIs(t, r.ReleasePermits(), nil)
		f.assertStored(q, 0)
	})
}

func TestLease_ReleaseIsRetriedAfterOutage(t *testing.T) {
	withEngine(t, func(_ *testing.T, f *fixture) {
		q := f.newConcurrencyQuota(1)
		r, _ := f.reserve(f.newCharge(q, 1))
		f.backend.down.Store(true)
		_ = r.ReleasePermits() // the stored usage is what matters
		f.endOutage()
		f.assertStored(q, 0)
	})
}

func TestLease_ExpiresAfterReservationIsCollected(t *testing.T) {
	withEngine(t, func(_ *testing.T, f *fixture) {
		q := f.newConcurrencyQuota(1)
		f.reserve(f.newCharge(q, 1))
		f.assertStored(q, 1)
		runtime.GC()
		synctest.Sleep(leaseTTL)
		f.assertStored(q, 0)
	})
}
