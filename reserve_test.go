package ratelimiter_test

import (
	"context"
	"errors"
	"testing"
	"time"
	"unsafe"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestReserve_ErrorRefundsEarlierCharges(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, "memory://")
	first := newHourlyQuota(t, rl, "first", 5, ratelimiter.StorageFailOpen)
	second := newHourlyQuota(t, rl, "second", 5, ratelimiter.StorageFailOpen)
	unavailable := newHourlyQuota(t, openWithStoppedServer(t), "down", 5, ratelimiter.StorageFailClosed)
	for want, invalid := range map[string]ratelimiter.Charge{
		"invalid key":          {Quota: second, N: 1},
		"at least 1":           {Quota: second, Key: "k"},
		"admits 5 at most":     {Quota: second, Key: "k", N: 6},
		"store is unavailable": {Quota: unavailable, Key: "k", N: 1},
		"a Quota is nil":       {Key: "k", N: 1},
	} {
		r, err := ratelimiter.Reserve(t.Context(), ratelimiter.Charge{Quota: first, Key: "k", N: 2}, invalid)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, "allowed", r.Allowed, false)
		assert.ErrorIs(t, r.Settle(t.Context(), 4), nil)
		assert.Equal(t, want+": count", assert.For(t).Must(first.Peek(t.Context(), "k")).Count, 0)
	}
	assert.ErrorContains(t, assert.ErrorOf(ratelimiter.Reserve(t.Context())), "at least one charge")
}

func TestReserve_ShadowChargeDoesNotAffectResult(t *testing.T) {
	t.Parallel()
	rl, cfg := limitertest.Open(t, "memory://"), limitertest.PerHour(1, ratelimiter.StorageFailOpen)
	cfg.Mode = ratelimiter.Shadow
	shadow, enforced := assert.For(t).Must(rl.NewQuota("shadow", cfg)), newHourlyQuota(t, rl, "enforced", 5, ratelimiter.StorageFailOpen)
	for range 3 {
		r := assert.For(t).Must(ratelimiter.Reserve(t.Context(),
			ratelimiter.Charge{Quota: shadow, Key: "k", N: 1}, ratelimiter.Charge{Quota: enforced, Key: "k", N: 1}))
		assert.Equal(t, "allowed by the enforced quota", r.Allowed && r.Quota == "enforced", true)
	}
}

func TestReserve_AllowedExactlyAfterRetryAfter(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		user := limitertest.NewQuota(t, rl, "user", ratelimiter.Rule{Limit: 1, Window: time.Second})
		org := limitertest.NewQuota(t, rl, "org", limitertest.Hourly(ratelimiter.FixedWindow, 1))
		reserveBoth := func() *ratelimiter.Reservation {
			return assert.For(t).Must(ratelimiter.Reserve(t.Context(), newUnitCharges("k", user, org)...))
		}
		assert.Equal(t, "first call allowed", reserveBoth().Allowed, true)
		denied := reserveBoth()
		assert.Equal(t, "quota", denied.Quota, "org")
		time.Sleep(denied.RetryAfter - time.Millisecond)
		assert.Equal(t, "allowed 1ms before RetryAfter", reserveBoth().Allowed, false)
		time.Sleep(time.Millisecond)
		assert.Equal(t, "allowed at RetryAfter", reserveBoth().Allowed, true)
	})
}

func TestReserve_CombinedCostTooHighOverridesDenial(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, "memory://")
	exhausted := newHourlyQuota(t, rl, "exhausted", 1, ratelimiter.StorageFailOpen)
	limitTen := newHourlyQuota(t, rl, "ten", 10, ratelimiter.StorageFailOpen)
	limitertest.AssertDecisions(t, exhausted.Allow, "k", "+")
	costSix := ratelimiter.Charge{Quota: limitTen, Key: "k", N: 6}
	_, err := ratelimiter.Reserve(t.Context(), ratelimiter.Charge{Quota: exhausted, Key: "k", N: 1}, costSix, costSix)
	assert.ErrorIs(t, err, ratelimiter.ErrCostTooHigh)
	assert.Equal(t, "remaining", assert.For(t).Must(limitTen.Peek(t.Context(), "k")).Remaining, 10)
}

func TestReserve_CopiesKey(t *testing.T) {
	t.Parallel()
	q := limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "q", limitertest.Hourly(ratelimiter.FixedWindow, 10))
	buffer := []byte("k")
	r := limitertest.Reserve(t, q, unsafe.String(&buffer[0], 1), 1)
	buffer[0] = 'z'
	assert.ErrorIs(t, r.Settle(t.Context(), 4), nil)
	assert.Equal(t, "used", [2]int64{inspectUsed(t, q, "k"), inspectUsed(t, q, "z")}, [2]int64{4, 0})
}

func TestReserve_HotDeniedKeyIsDeniedLocally(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, newSharedDatabase(t))
	exhausted := newHourlyQuota(t, rl, "own", 1, ratelimiter.StorageFailClosed)
	available := newHourlyQuota(t, rl, "shared", 100, ratelimiter.StorageFailClosed)
	limitertest.AssertDecisions(t, exhausted.Allow, "k", "+")
	testserver.WaitUntil(t, limitertest.WaitTimeout, "500 denials take fewer than 100 round trips", func() bool {
		before := countRoundTrips(t, rl)
		for range 500 {
			r := assert.For(t).Must(ratelimiter.Reserve(t.Context(), newUnitCharges("k", exhausted, available)...))
			assert.Equal(t, "allowed", r.Allowed, false)
		}
		return countRoundTrips(t, rl)-before < 100
	})
}

func TestReserve_DenialRefundsChargeWithLateReply(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		q := d.openFallbackLoginQuota()
		exhausted := limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "exhausted", limitertest.Hourly(ratelimiter.FixedWindow, 1))
		limitertest.AssertDecisions(t, exhausted.Allow, "k", "+")
		d.runWithLateReplies(func() {
			r := assert.For(t).Must(ratelimiter.Reserve(t.Context(), newUnitCharges("k", q, exhausted)...))
			assert.Equal(t, "allowed", r.Allowed, false)
		})
		assert.Equal(t, "used", inspectUsed(t, q, "k"), 0)
	})
}

func TestReservationCancel_RefundsOnlyChargedStore(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl, ctx := limitertest.Open(t, server.URL()), t.Context()
	q := newHourlyQuota(t, rl, "q", 10, ratelimiter.StorageMemoryFallback)
	failOpen := newHourlyQuota(t, rl, "fail_open", 10, ratelimiter.StorageFailOpen)
	inValkey := limitertest.Reserve(t, q, "k", 4)
	limitertest.AssertDecisions(t, failOpen.Allow, "k", "+")

	endOutage := limitertest.StartOutage(t, server)
	inMemory, inMemoryUntilRecovery := limitertest.Reserve(t, q, "k", 2), limitertest.Reserve(t, q, "k", 3)
	uncounted := limitertest.Reserve(t, failOpen, "k", 1)
	assert.Equal(t, "degraded", inMemory.Degraded && uncounted.Degraded, true)
	assert.ErrorIs(t, inValkey.Cancel(ctx), ratelimiter.ErrStoreUnavailable)
	assert.ErrorIs(t, inMemory.Cancel(ctx), nil)
	assert.Equal(t, "count in memory", assert.For(t).Must(q.Peek(ctx, "k")).Count, 3)

	endOutage()
	limitertest.AwaitStore(t, rl)
	assert.ErrorIs(t, errors.Join(inMemoryUntilRecovery.Cancel(ctx), uncounted.Cancel(ctx), inValkey.Cancel(ctx)), nil)
	assert.Equal(t, "count in Valkey after retrying Cancel", assert.For(t).Must(q.Peek(ctx, "k")).Count, 0)
	assert.Equal(t, "count of the fail-open quota in Valkey", assert.For(t).Must(failOpen.Peek(ctx, "k")).Count, 1)
}

func TestReservationSettle_SetsCostOfEachCharge(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, "memory://")
	user := newHourlyQuota(t, rl, "user", 10, ratelimiter.StorageFailOpen)
	team := newHourlyQuota(t, rl, "team", 100, ratelimiter.StorageFailOpen)
	r := assert.For(t).Must(ratelimiter.Reserve(t.Context(), ratelimiter.Charge{Quota: team, Key: "k", N: 9},
		ratelimiter.Charge{Quota: user, Key: "k", N: 2}))
	assert.Equal(t, "most restrictive quota", r.Quota, "user")
	assert.ErrorContains(t, r.Settle(t.Context(), -1), "actual must be >= 0")
	assert.ErrorContains(t, r.Settle(t.Context(), 5), "different estimates")
	assert.ErrorIs(t, r.Settle(t.Context(), 5, user, team), nil)
	assert.Equal(t, "user", assert.For(t).Must(user.Peek(t.Context(), "k")).Count, 5)
	assert.Equal(t, "team", assert.For(t).Must(team.Peek(t.Context(), "k")).Count, 5)
}

func TestReservationSettle_NoOpIfDenied(t *testing.T) {
	t.Parallel()
	q := newHourlyQuota(t, limitertest.Open(t, "memory://"), "q", 3, ratelimiter.StorageFailOpen)
	limitertest.Reserve(t, q, "k", 2)
	for _, actual := range []int64{0, 9} {
		assert.ErrorIs(t, limitertest.Reserve(t, q, "k", 2).Settle(t.Context(), actual), nil)
		assert.Equal(t, "count", assert.For(t).Must(q.Peek(t.Context(), "k")).Count, 2)
	}
}

func TestReservationSettle_DifferentEstimatesRequireQuotasInAnyMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []ratelimiter.Mode{ratelimiter.Shadow, ratelimiter.Off} {
		limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
			cfg := limitertest.PerHour(100, ratelimiter.StorageFailClosed)
			requests := assert.For(t).Must(rl.NewQuota("requests", cfg))
			cfg.Mode = mode
			tokens := assert.For(t).Must(rl.NewQuota("tokens", cfg))
			r := assert.For(t).Must(ratelimiter.Reserve(t.Context(),
				ratelimiter.Charge{Quota: requests, Key: "k", N: 1}, ratelimiter.Charge{Quota: tokens, Key: "k", N: 1000}))

			assert.ErrorContains(t, r.Settle(t.Context(), 2500), "name the quotas")
			assert.ErrorIs(t, r.Settle(t.Context(), 2500, tokens), nil)
			assert.Equal(t, "requests", assert.For(t).Must(requests.Inspect(t.Context(), "k")).Rules[0].Used, 1)
			assert.Equal(t, "tokens", assert.For(t).Must(tokens.Inspect(t.Context(), "k")).Rules[0].Used, 0)
		})
	}
}

func TestReservationSettle_RetryOfUnsentCallChargesOnce(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		q := limitertest.NewQuota(t, d.openReplica(), "tokens", limitertest.Hourly(ratelimiter.FixedWindow, 5000))
		more, less := limitertest.Reserve(t, q, "more", 10), limitertest.Reserve(t, q, "less", 10)
		d.runDuringOutage(func() {
			assert.ErrorIs(t, more.Settle(t.Context(), 1000), ratelimiter.ErrStoreUnavailable)
			assert.ErrorIs(t, less.Settle(t.Context(), 4), ratelimiter.ErrStoreUnavailable)
		})
		for range 2 {
			assert.ErrorIs(t, more.Settle(t.Context(), 1000), nil)
			assert.ErrorIs(t, less.Settle(t.Context(), 4), nil)
			assert.Equal(t, "used", inspectUsed(t, q, "more"), 1000)
			assert.Equal(t, "used", inspectUsed(t, q, "less"), 4)
		}
	})
}

func TestReservationSettle_RetryOfPossiblySentCallRepeatsError(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		rl := d.openReplica(ratelimiter.WithStoreTimeout(2 * defaultStoreTimeout))
		q := limitertest.NewQuota(t, rl, "tokens", limitertest.Hourly(ratelimiter.FixedWindow, 5000))
		r := limitertest.Reserve(t, q, "k", 10)
		d.setReplyDelay(4 * defaultStoreTimeout)
		assert.ErrorIs(t, r.Settle(t.Context(), 1000), ratelimiter.ErrStoreUnavailable)
		d.setReplyDelay(0)
		limitertest.AwaitStore(t, rl)
		assert.ErrorIs(t, r.Settle(t.Context(), 1000), ratelimiter.ErrStoreUnavailable)
		awaitUsed(t, q, "k", 1000)
	})
}

func TestReserveWait_WaitsForEveryKeyAndStartsNoLockout(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		users := limitertest.NewQuota(t, rl, "users", ratelimiter.Rule{Limit: 1, Window: time.Second, Lockout: time.Hour})
		teams := limitertest.NewQuota(t, rl, "teams", ratelimiter.Rule{Limit: 2, Window: time.Minute})
		reserveBoth := func() error {
			return assert.ErrorOf(ratelimiter.ReserveWait(t.Context(),
				ratelimiter.Charge{Quota: users, Key: "u", N: 1}, ratelimiter.Charge{Quota: teams, Key: "t", N: 1}))
		}
		for _, want := range []time.Duration{0, time.Second, 59 * time.Second} {
			assert.Equal(t, "wait duration", measureDuration(t, reserveBoth), want)
		}
		assert.Equal(t, "team count", assert.For(t).Must(teams.Peek(t.Context(), "t")).Count, 1)
	})
}

func TestReserveWait_RejectsInvalidChargesAndCanceledContext(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q := limitertest.NewQuota(t, rl, "q", newOnePermitRule(time.Minute))
		charge := ratelimiter.Charge{Quota: q, Key: "k", N: 1}
		assert.ErrorIs(t, assert.ErrorOf(ratelimiter.ReserveWait(t.Context(), charge, charge)), ratelimiter.ErrCostTooHigh)
		assert.ErrorIs(t, assert.ErrorOf(ratelimiter.ReserveWait(t.Context(), ratelimiter.Charge{Quota: q, N: 1})), ratelimiter.ErrInvalidKey)
		assert.ErrorIs(t, assert.ErrorOf(ratelimiter.ReserveWait(limitertest.CanceledContext(), charge)), context.Canceled)
		assert.ErrorContains(t, assert.ErrorOf(ratelimiter.ReserveWait(t.Context())), "got no charges")
		assert.ErrorContains(t, assert.ErrorOf(ratelimiter.ReserveWait(t.Context(), ratelimiter.Charge{})), "nil")
		assertPermitsInUse(t, q, "after the rejected calls", 0)
	})
}

// A waiter that busy-looped would keep the fake clock from advancing, and the test would hang.
func TestReserveWait_SequentialChargesWaitOnDenyingKey(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		highLimit := limitertest.NewQuota(t, rl, "high_limit", limitertest.Hourly(ratelimiter.FixedWindow, 100))
		sameKeys := assert.For(t).Must(highLimit.With(limitertest.Hourly(ratelimiter.SlidingLog, 1)))
		otherLimiter := limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "low_limit", limitertest.Hourly(ratelimiter.FixedWindow, 1))
		for _, lowLimit := range []*ratelimiter.Quota{sameKeys, otherLimiter} {
			limitertest.AssertDecisions(t, lowLimit.Allow, "k", "+")
			start := time.Now()
			waiter := limitertest.RunAsync(func() error {
				return assert.ErrorOf(ratelimiter.ReserveWait(context.Background(),
					ratelimiter.Charge{Quota: highLimit, Key: "k", N: 1}, ratelimiter.Charge{Quota: lowLimit, Key: "k", N: 1}))
			})
			time.Sleep(time.Second)
			assert.ErrorIs(t, lowLimit.Reset(t.Context(), "k"), nil)
			assert.ErrorIs(t, <-waiter, nil)
			assert.Equal(t, "wait duration", time.Since(start), time.Second)
		}
	})
}
