package ratelimiter_test

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestPolicy_MustBeValidAndAvailable(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "lowest policy constant",
		min(int(ratelimiter.StorageFailOpen), int(ratelimiter.MapFullAllow), int(ratelimiter.MissingTTLProceed)), 1)
	rl := limitertest.Open(t, limitertest.StoppedServer(t).URL(), ratelimiter.WithStartDegraded(true), ratelimiter.WithUseMemoryFallback(false))
	for _, invalid := range []ratelimiter.StorageErrorPolicy{0, 4} {
		_, err := limitertest.CounterWith(rl, 1, invalid)(t.Context(), "k")
		assert.ErrorContains(t, err, "policy is required", "fail_open, fail_closed, memory_fallback")
	}
	assert.ErrorIs(t, assert.ErrorOf(limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback)(t.Context(), "k")),
		ratelimiter.ErrMemoryFallbackDisabled)
	assert.ErrorIs(t, assert.ErrorOf(rl.NewQuota("q", limitertest.PerHour(1, ratelimiter.StorageMemoryFallback))),
		ratelimiter.ErrMemoryFallbackDisabled)
}

func TestPolicy_DecidesDuringOutageAndSetsDegraded(t *testing.T) {
	t.Parallel()
	rl, ctx := openWithStoppedServer(t), t.Context()
	for policy, decisions := range map[ratelimiter.StorageErrorPolicy]string{
		ratelimiter.StorageFailOpen: "+++", ratelimiter.StorageFailClosed: "!!!", ratelimiter.StorageMemoryFallback: "++-",
	} {
		var want error
		if policy == ratelimiter.StorageFailClosed {
			want = ratelimiter.ErrStoreUnavailable
		}
		q := newHourlyQuota(t, rl, policy.String(), 3, policy)
		for _, attempt := range []limitertest.Attempt{limitertest.CounterWith(rl, 3, policy), q.Allow} {
			res, err := attempt(ctx, "k")
			assert.ErrorIs(t, err, want)
			assert.Equal(t, policy.String()+": allowed and degraded", [2]bool{res.Allowed, res.Degraded}, [2]bool{want == nil, true})
			limitertest.AssertDecisions(t, attempt, "k", decisions)
		}
		limitertest.AssertDecisions(t, q.Peek, "k", decisions[2:])
		assert.ErrorIs(t, q.Wait(ctx, "waiter"), want)
		assert.ErrorIs(t, q.Block(ctx, "blocked", time.Hour), ratelimiter.ErrStoreUnavailable)
		limitertest.AssertDecisions(t, q.Allow, "blocked", decisions[2:])
		assert.ErrorIs(t, assert.ErrorOf(q.Inspect(ctx, "k")), ratelimiter.ErrStoreUnavailable)
	}
	assert.ErrorIs(t, assert.ErrorOf(rl.Allow(ctx, "k", 1, time.Hour)), ratelimiter.ErrStoreUnavailable)
	assert.ErrorIs(t, assert.ErrorOf(rl.Peek(ctx, "k")), ratelimiter.ErrStoreUnavailable)
	assert.ErrorIs(t, rl.Wait(ctx, "k", 1, time.Hour), ratelimiter.ErrStoreUnavailable)
}

func TestShadow_AllowsOutageAndInvalidKeyButNotInvalidCostOrCanceledContext(t *testing.T) {
	t.Parallel()
	cfg := limitertest.PerHour(1, ratelimiter.StorageFailClosed)
	cfg.Mode = ratelimiter.Shadow
	q := assert.For(t).Must(openWithStoppedServer(t).NewQuota("q", cfg))
	limitertest.AssertDecisions(t, q.Allow, "k", "++")
	assert.ErrorIs(t, q.Wait(t.Context(), "k"), nil)
	assert.Equal(t, "allowed with a cost above the limit", assert.For(t).Must(q.AllowN(t.Context(), "k", 2)).Allowed, true)
	limitertest.AssertDecisions(t, q.Allow, "", "+")
	limitertest.AssertDecisions(t, q.Peek, "k", "+")
	assert.ErrorIs(t, q.Wait(t.Context(), ""), nil)
	assert.ErrorContains(t, assert.ErrorOf(q.AllowN(t.Context(), "k", 0)), "at least 1")
	assert.ErrorContains(t, assert.ErrorOf(q.Allow(limitertest.CanceledContext(), "k")), "canceled")
}

func TestMemoryFallback_OverridesApplyToCountersButNotQuotas(t *testing.T) {
	t.Parallel()
	rl := openWithStoppedServer(t, ratelimiter.WithConfig(ratelimiter.Config{
		MemoryFallbackLimit: new(int64(2)), MemoryFallbackWindowSec: new(120.0),
	}))
	for override, want := range map[ratelimiter.MemoryFallbackConfig]ratelimiter.Result{
		{}:                    {Limit: 2, ResetIn: 2 * time.Minute},
		{Limit: 5}:            {Limit: 5, ResetIn: 2 * time.Minute},
		{Window: time.Minute}: {Limit: 2, ResetIn: time.Minute},
	} {
		want.Allowed, want.Degraded, want.Count, want.Remaining = true, true, 1, want.Limit-1
		assert.Equal(t, "result", assert.For(t).Must(newFallbackCounter(rl, 100, override)(t.Context(), fmt.Sprint(override))), want)
	}
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 100, ratelimiter.StorageMemoryFallback), "k", "++-")
	limitertest.AssertDecisions(t, newHourlyQuota(t, rl, "q", 3, ratelimiter.StorageMemoryFallback).Allow, "k", "+++-")
}

func TestFallbackDivisor_AppliesOnlyDuringOutage(t *testing.T) {
	t.Parallel()
	degraded, memory := openWithStoppedServer(t), limitertest.Open(t, "memory://")
	for _, a := range limitertest.Algorithms {
		for divisor, decisions := range map[int64]string{0: "+++++++-", 3: "++-", 100: "+-"} {
			name := fmt.Sprint(a, divisor)
			cfg := ratelimiter.QuotaConfig{
				Rules: []ratelimiter.Rule{limitertest.Hourly(a, 7)}, OnStoreError: ratelimiter.StorageMemoryFallback, FallbackDivisor: divisor,
			}
			limitertest.AssertDecisions(t, assert.For(t).Must(degraded.NewQuota(name, cfg)).Allow, name, decisions)
			limitertest.AssertDecisions(t, assert.For(t).Must(memory.NewQuota(name, cfg)).Allow, name, "+++++++-")
		}
	}
	res := assert.For(t).Must(assert.For(t).Must(degraded.Quota("fixed_window 3")).AllowN(t.Context(), "k", 3))
	assert.Equal(t, "result for a cost above the divided limit", fmt.Sprint(res.Allowed, res.Degraded, res.RetryAfter), "false true 1s")
}

func TestMemoryFallback_KeepsCachedDenialForSameLimitAndEqualOrHigherCost(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl, ctx := limitertest.Open(t, server.URL(), ratelimiter.WithMemoryMaxEntries(100)), t.Context()
	q := newHourlyQuota(t, rl, "q", 10, ratelimiter.StorageMemoryFallback)
	shortBlock := newHourlyQuota(t, rl, "short_block", 10, ratelimiter.StorageMemoryFallback)
	for _, key := range []string{"cached", "reset", "readmitted"} {
		limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback), key, "+-")
		assert.ErrorIs(t, q.WaitN(ctx, key, 8), nil)
		assert.Equal(t, "allowed", assert.For(t).Must(q.AllowN(ctx, key, 5)).Allowed, false)
	}
	assert.For(t).Must(server.Do("DEL", "rl:readmitted").AsInt64())
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback), "readmitted", "+")
	assert.ErrorIs(t, shortBlock.Block(ctx, "k", 300*time.Millisecond), nil)
	assert.For(t).Must(shortBlock.Allow(ctx, "k"))
	assert.Equal(t, "memory_entries", limitertest.Metric(t, rl, "memory_entries"), 0)
	limitertest.StartOutage(t, server)

	res := assert.For(t).Must(limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback)(ctx, "cached"))
	assert.Equal(t, "degraded denial with the cached RetryAfter",
		!res.Allowed && res.Degraded && res.RetryAfter > time.Hour-limitertest.WaitTimeout && res.RetryAfter <= time.Hour, true)
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 2, ratelimiter.StorageMemoryFallback), "cached", "++-")
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageFailOpen), "cached", "+")
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback), "readmitted", "+-")
	for _, cost := range []int64{5, 6, 4} {
		assert.Equal(t, fmt.Sprint("allowed at a cost of ", cost), assert.For(t).Must(q.AllowN(ctx, "cached", cost)).Allowed, cost < 5)
	}
	testserver.WaitUntil(t, limitertest.WaitTimeout, "the cached denial expires", func() bool {
		return assert.For(t).Must(shortBlock.Allow(ctx, "k")).Allowed
	})

	for range 2 { // the first Reset clears the cached denial, and the second the count in memory
		assert.ErrorIs(t, rl.Reset(ctx, "reset"), ratelimiter.ErrStoreUnavailable)
		assert.ErrorIs(t, q.Reset(ctx, "reset"), ratelimiter.ErrStoreUnavailable)
		limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback), "reset", "+-")
		assert.Equal(t, "allowed after Reset", assert.For(t).Must(q.AllowN(ctx, "reset", 10)).Allowed, true)
	}
}

func TestMemoryFallback_KeepsDenialsAfterFailedCallsAndReloads(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL())
	q := newHourlyQuota(t, rl, "q", 1, ratelimiter.StorageMemoryFallback)
	assert.ErrorIs(t, q.Block(t.Context(), "blocked", time.Hour), nil)
	exhausting := limitertest.Reserve(t, q, "exhausted", 1)
	limitertest.AssertDecisions(t, q.Allow, "exhausted", "-")
	inFlight := limitertest.Reserve(t, q, "refunded", 1)
	assert.ErrorIs(t, errors.Join(q.Block(t.Context(), "refunded", time.Hour), inFlight.Cancel(t.Context())), nil)
	assert.ErrorIs(t, errors.Join(q.Block(t.Context(), "reset", time.Hour), q.Reset(t.Context(), "reset")), nil)

	server.Kill()
	assert.ErrorIs(t, q.Block(t.Context(), "exhausted", time.Millisecond), ratelimiter.ErrStoreUnavailable)
	time.Sleep(2 * time.Millisecond) // until that block has ended
	assert.ErrorIs(t, exhausting.Cancel(t.Context()), ratelimiter.ErrStoreUnavailable)
	assert.Equal(t, "allowed during reloads", limitertest.RunParallel(2000, func(i int) bool {
		if i%10 == 0 {
			return rl.OnConfigReload("test", &ratelimiter.Config{}) != nil
		}
		return assert.For(t).Must(q.Allow(t.Context(), "exhausted")).Reason != ratelimiter.OverLimit
	}), 0)
	for _, key := range []string{"blocked", "refunded", "reset"} {
		assert.Equal(t, key, assert.For(t).Must(q.Allow(t.Context(), key)).Reason, ratelimiter.Blocked)
	}
	limitertest.AssertDecisions(t, q.Allow, "other", "+-")
}

func TestOutage_LogsOneErrorAndOneRecovery(t *testing.T) {
	t.Parallel()
	const recoveryMessage = "the store works again"
	var logs limitertest.LogRecorder
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL(), ratelimiter.WithLogger(logs.Logger()))
	endOutage := limitertest.StartOutage(t, server)
	assert.Equal(t, "allowed", limitertest.RunParallel(200, func(int) bool {
		return assert.For(t).Must(limitertest.CounterWith(rl, 1, ratelimiter.StorageFailOpen)(t.Context(), "k")).Allowed
	}), 200)
	endOutage()
	limitertest.AwaitStore(t, rl)
	testserver.WaitUntil(t, limitertest.WaitTimeout, "the recovery is logged", func() bool { return logs.Count(recoveryMessage) > 0 })
	assert.Equal(t, "error log lines", logs.CountLevel(slog.LevelError), 1)
	assert.Equal(t, "log lines with the cause", logs.Count("the store is unavailable: MASTERDOWN"), 1)
	assert.Equal(t, "recovery log lines", logs.Count(recoveryMessage), 1)
}
