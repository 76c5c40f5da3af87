package engine_test

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestPolicy_DuringOutage(t *testing.T) {
	for policy, want := range map[engine.Policy]string{engine.FailOpen: "+++", engine.FailClosed: "!!!", engine.MemoryFallback: "++-"} {
		withEngine(t, func(t *testing.T, f *fixture) {
			q := f.newQuota(policy, hourlyRule(2))
			f.backend.down.Store(true)
			f.assertDecisions(q, "k", want)
			assert.Equal(t, "policy decisions", f.stats.PolicyFallbacks[policy].Load(), 3)
			assert.Equal(t, "breaker open", f.BreakerOpen(), true)
			f.endOutage()
			f.assertDecisions(q, "other", "++-")
		})
	}
}

func TestBanCache_AppliesUnderEveryPolicy(t *testing.T) {
	for _, policy := range []engine.Policy{engine.FailOpen, engine.FailClosed, engine.MemoryFallback} {
		withEngine(t, func(t *testing.T, f *fixture) {
			q := f.newQuota(policy, lockoutRule(1))
			f.assertDecisions(q, "k", "+-")
			f.backend.down.Store(true)
			out := assert.For(t).Must(f.decide(q, algo.Consume, "k", 1))
			assert.Equal(t, "reason", out.Reason, algo.LockedOut)
			assert.Equal(t, "degraded", out.Degraded, true)
		})
	}
}

func TestBanCache_OutageLockoutIsRestored(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q := f.newQuota(engine.MemoryFallback, lockoutRule(1))
		f.backend.down.Store(true)
		f.assertDecisions(q, "k", "+-")
		f.endOutage()
		out := assert.For(t).Must(f.decide(q, algo.Consume, "k", 1))
		assert.Equal(t, "reason", out.Reason, algo.LockedOut)
		assert.Equal(t, "store", out.CountedIn, engine.Shared)
	})
}
