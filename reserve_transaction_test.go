package ratelimiter_test

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

func TestReserve_TransactionIsOneRoundTrip(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		rl := d.openReplica()
		q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.SlidingLog, 5), limitertest.Hourly(ratelimiter.TokenBucket, 5))
		charges := make([]ratelimiter.Charge, 64)
		for i := range charges {
			charges[i] = ratelimiter.Charge{Quota: q, Key: fmt.Sprint(i), N: 2}
		}
		assertOneRoundTrip := func(operation string, call func()) {
			before := countRoundTrips(t, rl)
			call()
			assert.Equal(t, "round trips of "+operation, countRoundTrips(t, rl)-before, 1)
		}
		var r *ratelimiter.Reservation
		reserve := func() { r = assert.For(t).Must(ratelimiter.Reserve(t.Context(), charges...)) }
		assertOneRoundTrip("Reserve", reserve)
		assertOneRoundTrip("Cancel", func() { assert.ErrorIs(t, r.Cancel(t.Context()), nil) })
		reserve()
		assertOneRoundTrip("Settle", func() { assert.ErrorIs(t, r.Settle(t.Context(), 4), nil) })
		assertOneRoundTrip("a denied Reserve", reserve)
		assert.Equal(t, "allowed", r.Allowed, false)
		assertOneRoundTrip("Inspect", func() { assert.Equal(t, "used", inspectUsed(t, q, "63"), 4) })
	})
}

// newQuotaPerPolicy defines a quota with an hourly limit of 2 for each store error policy.
func newQuotaPerPolicy(t testing.TB, rl *ratelimiter.RateLimiter) (failOpen, failClosed, fallback *ratelimiter.Quota) {
	newQuota := func(policy ratelimiter.StorageErrorPolicy) *ratelimiter.Quota {
		return newHourlyQuota(t, rl, policy.String(), 2, policy)
	}
	return newQuota(ratelimiter.StorageFailOpen), newQuota(ratelimiter.StorageFailClosed), newQuota(ratelimiter.StorageMemoryFallback)
}

func assertPolicyPerCharge(t *testing.T, rl, other *ratelimiter.RateLimiter, runDuringOutage func(func())) {
	failOpen, failClosed, _ := newQuotaPerPolicy(t, other)
	fallback := newHourlyQuota(t, rl, "fallback", 2, ratelimiter.StorageMemoryFallback)
	limitOne := newHourlyQuota(t, other, "limit_one", 1, ratelimiter.StorageMemoryFallback)
	cfg := limitertest.PerHour(1, ratelimiter.StorageFailClosed)
	cfg.Mode = ratelimiter.Shadow
	shadow := assert.For(t).Must(other.NewQuota("shadow", cfg))
	login := newLoginQuota(t, other, ratelimiter.StorageFailOpen)
	banTwoKeys(t, login)

	runDuringOutage(func() {
		limitertest.AssertDecisions(t, newReserveAttempt(failOpen, fallback), "a", "++-")
		limitertest.AssertDecisions(t, newReserveAttempt(shadow, fallback), "b", "++-")
		assert.Equal(t, "degraded", assert.For(t).Must(newReserveAttempt(failOpen, fallback)(t.Context(), "c")).Degraded, true)

		// One denial or error refunds all charges.
		limitertest.AssertDecisions(t, newReserveAttempt(fallback, failOpen, failClosed), "d", "!!!")
		limitertest.AssertDecisions(t, fallback.Allow, "d", "++-")
		limitertest.AssertDecisions(t, newReserveAttempt(fallback, limitOne), "e", "+--")
		limitertest.AssertDecisions(t, fallback.Allow, "e", "+-")
		limitertest.AssertDecisions(t, newReserveAttempt(fallback, login), "locked", "---")
		limitertest.AssertDecisions(t, fallback.Allow, "locked", "++-")
	})
}

func TestReserve_OutageAppliesPolicyOfEachCharge(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		rl := d.openReplica()
		assertPolicyPerCharge(t, rl, rl, d.runDuringOutage)
	})
}

func TestReserve_OutageAppliesPolicyOfEachChargeAcrossLimiters(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		assertPolicyPerCharge(t, d.openReplica(), d.openReplica(), d.runDuringOutage)
	})
}

func TestReserve_SequentialChargesShareOneStoreTimeout(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		var quotas []*ratelimiter.Quota
		for i := range 5 {
			rl := d.openReplica(ratelimiter.WithStoreTimeout(defaultStoreTimeout))
			quotas = append(quotas, newHourlyQuota(t, rl, fmt.Sprint("q", i), 2, ratelimiter.StorageFailOpen))
		}
		d.setReplyDelay(200 * time.Millisecond)
		start := time.Now()
		assert.ErrorIs(t, assert.ErrorOf(newReserveAttempt(quotas...)(t.Context(), "k")), ratelimiter.ErrOverloaded)
		if elapsed := time.Since(start); elapsed > defaultStoreTimeout*9/8 {
			t.Errorf("5 charges of 200ms each took %v, want at most %v", elapsed, defaultStoreTimeout*9/8)
		}
		d.setReplyDelay(0)
		for _, q := range quotas {
			awaitUsed(t, q, "k", 0)
		}
	})
}

func TestReserve_ChargesAboveTransactionSizeShareOneStoreTimeout(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		_, _, fallback := newQuotaPerPolicy(t, d.openReplica(ratelimiter.WithStoreTimeout(defaultStoreTimeout)))
		charges := make([]ratelimiter.Charge, 100)
		for i := range charges {
			charges[i] = ratelimiter.Charge{Quota: fallback, Key: fmt.Sprint(i), N: 1}
		}
		d.setReplyDelay(time.Hour)
		start := time.Now()
		r := assert.For(t).Must(ratelimiter.Reserve(t.Context(), charges...))
		if elapsed := time.Since(start); !r.Allowed || !r.Degraded || elapsed > defaultStoreTimeout {
			t.Errorf("got %+v after %v; want Allowed and Degraded within %v", r, elapsed, defaultStoreTimeout)
		}
	})
}

func TestReserve_NoMultiKeyScriptAfterCrossSlotError(t *testing.T) {
	t.Parallel()
	node := testserver.StartCluster(t, 1, 0).Nodes[0]
	// The limiter first connects to a standalone server. The proxy then redirects that address to a cluster node.
	proxy := testserver.StartProxy(t, testserver.Start(t).Addr())
	client := assert.For(t).Must(valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{proxy.Addr()}, ForceSingleClient: true, DisableCache: true, PipelineMultiplex: -1, // one connection
	}))
	t.Cleanup(client.Close)
	peer := valkeypeer.Wrap(client)
	rl := limitertest.Open(t, "", ratelimiter.WithPeer(peer))
	testserver.WaitUntil(t, limitertest.WaitTimeout, "the peer detects a standalone server", peer.MultiKeyScripts)
	proxy.Retarget(node.Addr())
	proxy.DropConnections()
	limitertest.AwaitStore(t, rl)

	first, second, _ := newQuotaPerPolicy(t, rl)
	for i := range 20 {
		limitertest.AssertDecisions(t, newReserveAttempt(first, second), fmt.Sprint(i), "++-")
	}
	assert.Equal(t, "allowed", countKeys("k", 500, func(key string) bool {
		return assert.For(t).Must(second.Allow(t.Context(), key)).Allowed
	}), 500)
	stats := assert.For(t).Must(node.Do("INFO", "errorstats").ToString())
	assert.Equal(t, stats, regexp.MustCompile(`CROSSSLOT:count=\d+`).FindString(stats), "CROSSSLOT:count=1")
}

func TestReserve_ServerAtMaxMemoryCountsExistingKeyAlongsideNewKey(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL())
	login := newLoginQuota(t, rl, ratelimiter.StorageFailOpen)
	api := newHourlyQuota(t, rl, "api", 50, ratelimiter.StorageFailOpen)
	limitertest.AssertDecisions(t, login.Allow, "k", "+++")
	assert.ErrorIs(t, server.Do("CONFIG", "SET", "maxmemory", "1").Error(), nil)
	limitertest.AssertDecisions(t, newReserveAttempt(api, login), "k", "++--")
}
