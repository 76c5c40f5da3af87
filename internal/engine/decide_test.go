package engine_test

import (
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestDecide_InvalidKey(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q := f.newQuota(engine.FailOpen, hourlyRule(1))
		for _, key := range []string{"", strings.Repeat("k", f.settings.MaxKeyLength+1)} {
			assert.ErrorIs(t, assert.ErrorOf(f.decide(q, algo.Consume, key, 1)), engine.ErrInvalidKey)
		}
		assert.Equal(t, "round trips", f.backend.roundTrips.Load(), 0)
		assert.Equal(t, "empty and long keys", [2]int64{f.stats.EmptyKeys.Load(), f.stats.LongKeys.Load()}, [2]int64{1, 1})
	})
}

func TestDecide_Modes(t *testing.T) {
	for name, tc := range map[string]struct {
		mode      engine.Mode
		decisions string
		stored    int64
		counts    [3]int64 // allowed, denied, denied in shadow mode
	}{
		"enforce": {engine.Enforce, "++-", 2, [3]int64{2, 1, 0}},
		"shadow":  {engine.Shadow, "+++", 2, [3]int64{2, 0, 1}},
		"off":     {engine.Off, "+++", 0, [3]int64{}},
	} {
		t.Run(name, func(t *testing.T) {
			withEngine(t, func(t *testing.T, f *fixture) {
				q := f.newQuota(engine.FailClosed, hourlyRule(2))
				q.Mode = tc.mode
				f.assertDecisions(q, "k", tc.decisions)
				f.assertStored(q, tc.stored)
				var totals engine.Totals
				q.Counters.AddTo(&totals)
				assert.Equal(t, "decision counts", [3]int64(totals.ByDecision[:3]), tc.counts)
			})
		})
	}
}

func TestDecide_AfterClose(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q := f.newQuota(engine.FailOpen, hourlyRule(1))
		assert.ErrorIs(t, f.Close(t.Context()), nil)
		assert.ErrorIs(t, assert.ErrorOf(f.decide(q, algo.Consume, "k", 1)), batcher.ErrClosed)
	})
}
