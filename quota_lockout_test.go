package ratelimiter_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestBan_EnforcedDuringOutageUnderEveryPolicy(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		origin := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		banTwoKeys(t, origin)
		replicas := []*ratelimiter.Quota{origin}
		for _, policy := range limitertest.Policies {
			q := newLoginQuota(t, d.openReplica(), policy)
			assertTwoKeysBanned(t, q)
			replicas = append(replicas, q)
		}
		d.runDuringOutage(func() {
			for _, q := range replicas {
				assertTwoKeysBanned(t, q)
				limitertest.AssertDecisions(t, q.Peek, "locked", "-")
				limitertest.AssertDecisions(t, newReserveAttempt(q), "blocked", "-")
			}
		})
	})
}

func TestBan_EnforcedAfterReloadAndDuringOutage(t *testing.T) {
	newConfig := func(modify func(*ratelimiter.Rule)) ratelimiter.Config {
		r := limitertest.LoginRule
		modify(&r)
		return ratelimiter.Config{Quotas: map[string]ratelimiter.QuotaEntry{"login": {Rules: []ratelimiter.Rule{r}}}}
	}
	reloads := map[string]ratelimiter.Config{
		"jitter":       {WaitJitterMaxSec: new(2.0)},
		"force_memory": {ForceMemory: new(true)},
		"limit":        newConfig(func(r *ratelimiter.Rule) { r.Limit = 50 }),
		"lockout":      newConfig(func(r *ratelimiter.Rule) { r.Lockout = time.Hour }),
	}
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		for name, cfg := range reloads {
			t.Log("reloaded setting:", name)
			rl := d.openReplica(ratelimiter.WithKeyPrefix(name))
			q := newLoginQuota(t, rl, ratelimiter.StorageMemoryFallback)
			banTwoKeys(t, q)
			assert.ErrorIs(t, rl.OnConfigReload("test", &cfg), nil)
			d.runDuringOutage(func() { assertTwoKeysBanned(t, q) })
			assertTwoKeysBanned(t, q)
		}
	})
}

func TestLockout_EndsWhenReloadDisablesIt(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		rl := d.openReplica()
		q := newLoginQuota(t, rl, ratelimiter.StorageMemoryFallback)
		banTwoKeys(t, q)
		withoutLockout := limitertest.LoginRule
		withoutLockout.Limit, withoutLockout.Lockout = 10, 0
		limitertest.ReloadQuota(t, rl, "login", ratelimiter.QuotaEntry{Rules: []ratelimiter.Rule{withoutLockout}})
		d.runDuringOutage(func() { limitertest.AssertDecisions(t, q.Allow, "locked", "+") })
		limitertest.AssertDecisions(t, q.Allow, "locked", "+")
		assertBanned(t, q, "blocked", ratelimiter.Blocked, oneDay)
	})
}

func TestBan_RestoredToStoreAfterDataLoss(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		rl := d.openReplica()
		replica := newLoginQuota(t, rl, ratelimiter.StorageFailOpen)
		other := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		banTwoKeys(t, replica)
		assertTwoKeysBanned(t, replica)
		assert.Equal(t, "restored_total before data loss", limitertest.Metric(t, rl, "restored_total"), 0)

		d.flushStore()
		assertTwoKeysBanned(t, replica)
		assertTwoKeysBanned(t, replica)
		assert.Equal(t, "restored_total", limitertest.Metric(t, rl, "restored_total"), 2)
		assertTwoKeysBanned(t, other)
		assert.Equal(t, "units charged", inspectUsed(t, other, "locked")+inspectUsed(t, other, "blocked"), 0)
	})
}

func TestBan_RestoredByTransactionThatChargesNothing(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		rl := d.openReplica()
		login := newLoginQuota(t, rl, ratelimiter.StorageFailOpen)
		other := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		api := limitertest.NewQuota(t, rl, "api", limitertest.Hourly(ratelimiter.FixedWindow, 5))
		banTwoKeys(t, login)
		d.flushStore()
		limitertest.AssertDecisions(t, newReserveAttempt(api, login), "locked", "-")
		assert.Equal(t, "units charged", inspectUsed(t, api, "locked"), 0)
		assert.Equal(t, "restored_total", limitertest.Metric(t, rl, "restored_total"), 1)
		assertLockedOut(t, other, "locked")
	})
}

func TestBan_RestoredAfterServerRestart(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL())
	q := newLoginQuota(t, rl, ratelimiter.StorageFailOpen)
	banTwoKeys(t, q)
	server.Restart()
	limitertest.AwaitStore(t, rl)
	assertTwoKeysBanned(t, q)
	assertTwoKeysBanned(t, newLoginQuota(t, limitertest.Open(t, server.URL()), ratelimiter.StorageFailOpen))
}

func TestBan_CreatedDuringOutageIsStoredAfterRecovery(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		replica := newLoginQuota(t, d.openReplica(), ratelimiter.StorageMemoryFallback)
		other := newLoginQuota(t, d.openReplica(), ratelimiter.StorageMemoryFallback)
		d.runDuringOutage(func() {
			limitertest.AssertDecisions(t, replica.Allow, "locked", "+++++-")
			assert.ErrorIs(t, replica.Block(t.Context(), "blocked", oneDay), ratelimiter.ErrStoreUnavailable)
			assertTwoKeysBanned(t, replica)
		})
		assertTwoKeysBanned(t, replica)
		assertTwoKeysBanned(t, other)
	})
}

func TestBan_CreatedUnderForceMemoryIsStoredAfterReload(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		rl := d.openReplica(ratelimiter.WithForceMemory(true))
		replica := newLoginQuota(t, rl, ratelimiter.StorageFailClosed)
		banTwoKeys(t, replica)
		assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{ForceMemory: new(false)}), nil)
		assertTwoKeysBanned(t, replica)
		assertTwoKeysBanned(t, newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailClosed))
	})
}

func TestBlock_FailedCallIsCachedOnlyUnderMemoryFallback(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		failOpen := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		failClosed := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailClosed)
		d.runDuringOutage(func() {
			assert.ErrorIs(t, failOpen.Block(t.Context(), "k", oneDay), ratelimiter.ErrStoreUnavailable)
			assert.ErrorIs(t, failClosed.Block(t.Context(), "k", oneDay), ratelimiter.ErrStoreUnavailable)
			limitertest.AssertDecisions(t, failOpen.Allow, "k", "+")
		})
		limitertest.AssertDecisions(t, failOpen.Allow, "k", "+")
		limitertest.AssertDecisions(t, failClosed.Allow, "k", "+")
	})
}

func TestBlock_ShortenedAfterOutageStaysShortInNextOutage(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		q, other := d.openFallbackLoginQuota(), d.openFallbackLoginQuota()
		d.runDuringOutage(func() { assert.ErrorIs(t, q.Block(t.Context(), "k", 24*time.Hour), ratelimiter.ErrStoreUnavailable) })
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
		assert.ErrorIs(t, other.Block(t.Context(), "k", time.Minute), nil)
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
		time.Sleep(time.Hour)
		d.runDuringOutage(func() { limitertest.AssertDecisions(t, q.Allow, "k", "+") })
	})
}

func newDividedLoginQuota(t testing.TB, rl *ratelimiter.RateLimiter) *ratelimiter.Quota {
	return assert.For(t).Must(rl.NewQuota("login", ratelimiter.QuotaConfig{
		Rules: []ratelimiter.Rule{limitertest.LoginRule}, OnStoreError: ratelimiter.StorageMemoryFallback, FallbackDivisor: 5,
	}))
}

func TestLockout_UnderFallbackDivisorEndsWithOutage(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		q := newDividedLoginQuota(t, d.openReplica())
		d.runDuringOutage(func() {
			limitertest.AssertDecisions(t, q.Allow, "k", "+-")
			assertLockedOut(t, q, "k")
		})
		limitertest.AssertDecisions(t, q.Allow, "k", "++")
		d.runDuringOutage(func() { limitertest.AssertDecisions(t, q.Allow, "k", "+-") })
		limitertest.AssertDecisions(t, q.Allow, "k", "+++-")
	})
}

func TestLockout_BackoffFromOutageContinuesInStore(t *testing.T) {
	t.Parallel()
	cfg := ratelimiter.QuotaConfig{
		OnStoreError: ratelimiter.StorageMemoryFallback,
		Rules:        []ratelimiter.Rule{{Limit: 1, Window: time.Second, Lockout: time.Minute, MaxLockout: time.Hour}},
	}
	runOnFaultyStore(t, cfg, func(t *testing.T, q *ratelimiter.Quota, faulty *faultyStore) {
		startLockout := func() time.Duration {
			limitertest.AssertDecisions(t, q.Allow, "k", "+")
			return assert.For(t).Must(q.Allow(t.Context(), "k")).RetryAfter
		}
		faulty.failing.Store(true)
		assert.Equal(t, "first lockout", startLockout(), time.Minute)
		time.Sleep(time.Minute)
		assert.Equal(t, "second lockout", startLockout(), 2*time.Minute)

		faulty.failing.Store(false)
		time.Sleep(time.Minute)
		restored := assert.For(t).Must(q.Allow(t.Context(), "k"))
		assert.Equal(t, "degraded", restored.Degraded, false)
		assert.Equal(t, "remaining lockout", restored.RetryAfter.Round(time.Second), time.Minute)
		time.Sleep(restored.RetryAfter)
		assert.Equal(t, "third lockout", startLockout(), 4*time.Minute)
	})
}

func TestLockout_FromOutageSurvivesRefundOfEarlierCharge(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		q := newLoginQuota(t, d.openReplica(), ratelimiter.StorageMemoryFallback)
		earlier := limitertest.Reserve(t, q, "k", 1)
		d.runDuringOutage(func() { limitertest.AssertDecisions(t, q.Allow, "k", "+++++-") })
		assert.ErrorIs(t, earlier.Cancel(t.Context()), nil)
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
	})
}

func TestLockout_NotStartedByRefundedCallsThatTimeOut(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		q := d.openFallbackLoginQuota()
		for range 6 {
			d.runWithLateReplies(func() { assert.ErrorIs(t, limitertest.Reserve(t, q, "k", 1).Cancel(t.Context()), nil) })
		}
		assert.Equal(t, "used", inspectUsed(t, q, "k"), 0)
	})
}

func TestBanCache_ExpiresOnTimeDuringOutage(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		q := newLoginQuota(t, d.openReplica(), ratelimiter.StorageMemoryFallback)
		banTwoKeys(t, q)
		d.runDuringOutage(func() {
			time.Sleep(limitertest.LoginRule.Lockout - time.Millisecond)
			limitertest.AssertDecisions(t, q.Allow, "locked", "-")
			time.Sleep(time.Millisecond)
			limitertest.AssertDecisions(t, q.Allow, "locked", "+")
		})
	})
}

// lockOutKeys locks out n keys that start with prefix, with two calls per key.
func lockOutKeys(t *testing.T, q *ratelimiter.Quota, prefix string, n int) {
	assert.Equal(t, "locked-out keys", countKeys(prefix, n, func(key string) bool {
		assert.For(t).Must(q.AllowN(t.Context(), key, limitertest.LoginRule.Limit))
		return assert.For(t).Must(q.Allow(t.Context(), key)).Reason == ratelimiter.LockedOut
	}), n)
}

func countLockedOut(t *testing.T, q *ratelimiter.Quota, prefix string, n int) int {
	return countKeys(prefix, n, func(key string) bool {
		return assert.For(t).Must(q.Allow(t.Context(), key)).Reason == ratelimiter.LockedOut
	})
}

func TestBanCache_NoEvictionDuringOutage(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		q := newLoginQuota(t, d.openReplica(), ratelimiter.StorageMemoryFallback)
		lockOutKeys(t, q, "first", 500)
		lockOutKeys(t, q, "later", 15_000)
		d.runDuringOutage(func() {
			assert.Equal(t, "earlier keys still locked out", countLockedOut(t, q, "first", 500), 500)
			assert.Equal(t, "later keys still locked out", countLockedOut(t, q, "later", 15_000), 15_000)
		})
	})
}

func TestBanCache_KeepsExistingBansAtCapacity(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		q := newLoginQuota(t, d.openReplica(ratelimiter.WithMemoryMaxEntries(10)), ratelimiter.StorageFailOpen)
		lockOutKeys(t, q, "first", 10)
		lockOutKeys(t, q, "later", 10)
		d.flushStore()
		assert.Equal(t, "earlier keys still locked out", countLockedOut(t, q, "first", 10), 10)
		assert.Equal(t, "later keys still locked out", countLockedOut(t, q, "later", 10), 0)
	})
}

func TestLockout_SurvivesServerEviction(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t, "--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru")
	rl := limitertest.Open(t, server.URL())
	q := newLoginQuota(t, rl, ratelimiter.StorageMemoryFallback)
	lockOutKeys(t, q, "locked", 100)
	// The server's LRU clock has a resolution of 1s, so a burst of new keys evicts the locked ones only by chance.
	// Long keys make that more likely.
	countKeys(strings.Repeat("new", 60), 40_000, func(key string) bool { return assert.For(t).Must(q.Allow(t.Context(), key)).Allowed })
	assert.Equal(t, "keys still locked out", countLockedOut(t, q, "locked", 100), 100)
	if limitertest.Metric(t, rl, "restored_total") == 0 {
		t.Error("restored_total = 0, want > 0: the server evicted no lockout")
	}
}

func TestBan_ServerAtMaxMemoryStillDeniesResetsAndInspects(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	origin := newLoginQuota(t, limitertest.Open(t, server.URL()), ratelimiter.StorageMemoryFallback)
	banTwoKeys(t, origin)
	rl := limitertest.Open(t, server.URL())
	q := newLoginQuota(t, rl, ratelimiter.StorageMemoryFallback)
	api := newHourlyQuota(t, rl, "api", 5, ratelimiter.StorageFailOpen)
	assert.ErrorIs(t, server.Do("CONFIG", "SET", "maxmemory", "1").Error(), nil)

	for i := range 10 {
		assert.Equal(t, "Degraded for a new key", assert.For(t).Must(q.Allow(t.Context(), fmt.Sprint(i))).Degraded, true)
	}
	assert.Equal(t, "breaker_open", limitertest.Metric(t, rl, "breaker_open"), 0)
	limitertest.AssertDecisions(t, newReserveAttempt(api, q), "blocked", "-")
	assertTwoKeysBanned(t, q)
	assert.Equal(t, "used", inspectUsed(t, q, "locked"), 5)
	assert.ErrorIs(t, q.Reset(t.Context(), "locked"), nil)
	limitertest.AssertDecisions(t, origin.Allow, "locked", "+")

	// A tombstone is written even if the server has lost the key.
	assert.ErrorIs(t, server.Do("FLUSHALL").Error(), nil)
	assert.ErrorIs(t, q.Block(t.Context(), "blocked", 0), nil)
	limitertest.AssertDecisions(t, origin.Allow, "blocked", "+")
}
