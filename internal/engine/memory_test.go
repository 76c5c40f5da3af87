package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestMemory_FullTable(t *testing.T) {
	for whenFull, want := range map[engine.FullPolicy]string{engine.FullAllow: "++", engine.FullDeny: "--"} {
		withEngine(t, func(_ *testing.T, f *fixture) {
			f.settings.MemoryPrimary, f.settings.Memory = true, engine.MemoryLimits{MaxEntries: 1, WhenFull: whenFull}
			q := f.newQuota(engine.FailClosed, hourlyRule(1))
			f.assertDecisions(q, "first", "+-")
			f.assertDecisions(q, "second", want)
		})
	}
}

func TestMemory_BlockDuringOutageReturnsErrorAndApplies(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q := f.newQuota(engine.MemoryFallback, hourlyRule(5))
		f.backend.down.Store(true)
		assert.ErrorIs(t, assert.ErrorOf(f.decide(q, algo.Block, "k", time.Minute.Milliseconds())), batcher.ErrUnavailable)
		f.assertDecisions(q, "k", "-")
		synctest.Sleep(time.Minute)
		f.assertDecisions(q, "k", "+")
	})
}
