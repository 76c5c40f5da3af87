package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/engine"
)

func TestPrefetch_SavesRoundTripsAndRefundsUnusedUnits(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		const calls = 1000
		q := f.newQuota(engine.FailClosed, hourlyRule(1_000_000))
		q.Prefetch = 100
		for range calls {
			f.assertDecisions(q, "k", "+")
			synctest.Sleep(100 * time.Microsecond)
		}
		if roundTrips := f.backend.roundTrips.Load(); roundTrips > calls/10 {
			t.Errorf("got %d round trips for %d calls, want at most a tenth", roundTrips, calls)
		}
		synctest.Sleep(time.Second)
		f.assertStored(q, calls)
	})
}
