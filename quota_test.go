package ratelimiter_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// formatAllowUpTo calls AllowUpTo on the key "k", and returns "<granted> <allowed> <failed>".
func formatAllowUpTo(t *testing.T, q *ratelimiter.Quota, n int64) string {
	granted, res, err := q.AllowUpTo(t.Context(), "k", n)
	return fmt.Sprint(granted, res.Allowed, err != nil)
}

func TestAllowUpTo_CachedDenialHidesNoGrantOrAdjustment(t *testing.T) {
	t.Parallel()
	runOnFaultyStore(t, limitertest.PerHour(10, ratelimiter.StorageFailClosed), func(t *testing.T, q *ratelimiter.Quota, _ *faultyStore) {
		for range 100 {
			assert.For(t).Must(q.AllowN(t.Context(), "k", 7))
		}
		assert.Equal(t, "granted", formatAllowUpTo(t, q, 7), "3 true false")
		limitertest.AssertDecisions(t, q.Allow, "k", strings.Repeat("-", 100))
		assert.ErrorIs(t, q.Adjust(t.Context(), "k", -2), nil)
		assert.Equal(t, "granted", formatAllowUpTo(t, q, 7), "2 true false")
	})
}

func TestAllowUpTo_OutageAppliesPolicyAndAdjustFails(t *testing.T) {
	t.Parallel()
	for policy, want := range map[ratelimiter.StorageErrorPolicy][2]string{
		ratelimiter.StorageFailOpen:       {"10 true false", "10 true false"},
		ratelimiter.StorageMemoryFallback: {"10 true false", "0 false false"},
		ratelimiter.StorageFailClosed:     {"0 false true", "0 false true"},
	} {
		runOnFaultyStore(t, limitertest.PerHour(10, policy), func(t *testing.T, q *ratelimiter.Quota, faulty *faultyStore) {
			faulty.failing.Store(true)
			assert.Equal(t, fmt.Sprint(policy), [2]string{formatAllowUpTo(t, q, 50), formatAllowUpTo(t, q, 50)}, want)
			assert.ErrorContains(t, q.Adjust(t.Context(), "k", 1), "injected store error")
		})
	}
}

func TestAllowUpTo_GrantsFullCostInShadowAndOffModes(t *testing.T) {
	t.Parallel()
	for _, mode := range []ratelimiter.Mode{ratelimiter.Shadow, ratelimiter.Off} {
		cfg := limitertest.PerHour(10, ratelimiter.StorageFailClosed)
		cfg.Mode = mode
		runOnFaultyStore(t, cfg, func(t *testing.T, q *ratelimiter.Quota, _ *faultyStore) {
			assert.Equal(t, mode.String(), [2]string{formatAllowUpTo(t, q, 50), formatAllowUpTo(t, q, 50)},
				[2]string{"50 true false", "50 true false"})
			assert.Equal(t, "AllowUpTo with n = 0", formatAllowUpTo(t, q, 0), "0 false true")
		})
	}
}

func TestAllowUpTo_StartsLockoutOnlyIfNothingIsGranted(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q := limitertest.NewQuota(t, rl, "q", limitertest.LoginRule)
		for _, want := range []time.Duration{0, limitertest.LoginRule.Lockout} {
			formatAllowUpTo(t, q, 9)
			assert.Equal(t, "LockedFor", assert.For(t).Must(q.Inspect(t.Context(), "k")).Rules[0].LockedFor, want)
		}
	})
}

func TestQuotaAllow_HotDeniedKeyIsDeniedLocallyUntilRefundOrReset(t *testing.T) {
	t.Parallel()
	url := newSharedDatabase(t)
	rl, ctx := limitertest.Open(t, url), t.Context()
	q := newHourlyQuota(t, rl, "q", 1, ratelimiter.StorageFailClosed)
	otherReplica := newHourlyQuota(t, limitertest.Open(t, url), "q", 1, ratelimiter.StorageFailClosed)
	awaitLocalDenials := func(key string) {
		testserver.WaitUntil(t, limitertest.WaitTimeout, "500 denials take fewer than 100 round trips", func() bool {
			before := countRoundTrips(t, rl)
			limitertest.AssertDecisions(t, q.Allow, key, strings.Repeat("-", 500))
			return countRoundTrips(t, rl)-before < 100
		})
	}

	r := limitertest.Reserve(t, q, "k", 1)
	for _, restoreCapacity := range []func() error{
		func() error { return r.Cancel(ctx) },
		func() error { return q.Reset(ctx, "k") },
		func() error { defer time.Sleep(100 * time.Millisecond); return otherReplica.Reset(ctx, "k") },
	} {
		awaitLocalDenials("k")
		assert.ErrorIs(t, restoreCapacity(), nil)
		limitertest.AssertDecisions(t, q.Allow, "k", "+")
	}

	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+"+strings.Repeat("-", 199))
	assert.Equal(t, "count of the Allow counter", assert.For(t).Must(rl.Peek(ctx, "k")).Count, 200)
}

// The connection carries about 90 of these calls per round trip, and they arrive at twice that rate.
func TestQuotaAllow_BacklogIsRejectedUnsent(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	proxy := testserver.StartProxy(t, server.Addr())
	rl := limitertest.Open(t, proxy.URL(), ratelimiter.WithStoreTimeout(2*time.Second))
	q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.SlidingLog, 1000))
	assert.For(t).Must(q.Peek(t.Context(), "load-script"))
	proxy.DelayReplies(300 * time.Millisecond)

	var overloaded atomic.Int64
	succeeded := limitertest.RunParallel(3600, func(i int) bool {
		time.Sleep(time.Duration(i) * 300 * time.Millisecond / 180)
		_, err := q.Allow(context.Background(), fmt.Sprint(i))
		if errors.Is(err, ratelimiter.ErrOverloaded) {
			overloaded.Add(1)
		}
		return err == nil
	})
	assert.Equal(t, "succeeded + overloaded calls", succeeded+int(overloaded.Load()), 3600)
	// If this process stalls, a few batches can still time out in flight.
	if charged := int(assert.For(t).Must(server.Do("DBSIZE").AsInt64())); succeeded == 3600 || charged-succeeded > 300 {
		t.Errorf("%d of 3600 calls succeeded and %d were charged; want some rejected, and at most 300 of those charged", succeeded, charged)
	}
}

func TestQuotaAllow_DeadlineInFlightIsRefunded(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		rl := d.openReplica()
		login := newLoginQuota(t, rl, ratelimiter.StorageMemoryFallback)
		api := limitertest.NewQuota(t, rl, "api", limitertest.Hourly(ratelimiter.TokenBucket, 5))
		attempts := map[string]limitertest.Attempt{
			"Allow": login.Allow, "Reserve": newReserveAttempt(login), "transaction": newReserveAttempt(login, api),
			"counter": limitertest.Counter(rl, 5),
		}
		for key, attempt := range attempts {
			d.setReplyDelay(400 * time.Millisecond)
			failed := limitertest.RunParallel(5, func(int) bool {
				ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
				defer cancel()
				return assert.ErrorOf(attempt(ctx, key)) != nil
			})
			d.setReplyDelay(0)
			// On a loaded machine, a caller may be scheduled after its reply arrives, and then succeeds.
			if key != "counter" {
				awaitUsed(t, login, key, int64(5-failed))
			}
		}
		assert.Equal(t, "usage of the transaction's second quota", inspectUsed(t, api, "transaction"), inspectUsed(t, login, "transaction"))
		assert.Equal(t, "Allow counter is not refunded", assert.For(t).Must(rl.Peek(t.Context(), "counter")).Count > 0, true)
	})
}

func TestQuotaAllow_LateReplyIsRefundedUnlessPolicyAllowed(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		rl := d.openReplica(ratelimiter.WithStoreTimeout(2 * defaultStoreTimeout))
		failClosed := newLoginQuota(t, rl, ratelimiter.StorageFailClosed)
		failOpen := newHourlyQuota(t, rl, "open", 5, ratelimiter.StorageFailOpen)
		d.setReplyDelay(3 * defaultStoreTimeout)
		admitted := limitertest.RunParallel(6, func(i int) bool {
			res, _ := []*ratelimiter.Quota{failClosed, failOpen}[i/5].Allow(t.Context(), "k")
			return res.Allowed
		})
		assert.Equal(t, "allowed", admitted, 1)
		time.Sleep(2 * defaultStoreTimeout) // the replies arrive while the breaker is still open
		d.setReplyDelay(0)
		awaitUsed(t, failClosed, "k", 0)
		awaitUsed(t, failOpen, "k", 1)
	})
}

// assertSteadyCallsSucceed makes 50 calls per second with a reply delay of roundTrip, and checks that none fails.
func assertSteadyCallsSucceed(t *testing.T, d *deployment, timeout, roundTrip time.Duration, calls int) {
	q := newLoginQuota(t, d.openReplica(ratelimiter.WithStoreTimeout(timeout)), ratelimiter.StorageFailClosed)
	d.setReplyDelay(roundTrip)
	assert.Equal(t, fmt.Sprint("successful calls with a round trip of ", roundTrip), limitertest.RunParallel(calls, func(i int) bool {
		time.Sleep(time.Duration(i) * time.Second / 50)
		return assert.ErrorOf(q.Allow(t.Context(), fmt.Sprint(i))) == nil
	}), calls)
	d.setReplyDelay(0)
}

func TestQuotaAllow_RoundTripNearStoreTimeoutFailsNoCall(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		assertSteadyCallsSucceed(t, d, defaultStoreTimeout, 300*time.Millisecond, 500)
		assertSteadyCallsSucceed(t, d, defaultStoreTimeout, 400*time.Millisecond, 500)
	})
	// The real clock needs longer durations, to tolerate scheduling delays on a loaded machine.
	t.Run("valkey", func(t *testing.T) {
		assertSteadyCallsSucceed(t, newValkeyDeployment(t), 3*time.Second, 1800*time.Millisecond, 50)
	})
}
