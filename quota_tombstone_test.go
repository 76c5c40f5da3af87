package ratelimiter_test

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// advanceStoreClock sleeps so that the store's clock, which has millisecond resolution, gives later operations a later
// timestamp.
func advanceStoreClock() { time.Sleep(5 * time.Millisecond) }

func TestTombstone_EndsBanThatStoreLost(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		replica := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		admin := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		banTwoKeys(t, replica)
		d.flushStore()
		assert.ErrorIs(t, admin.Reset(t.Context(), "locked"), nil)
		assert.ErrorIs(t, admin.Block(t.Context(), "blocked", 0), nil)
		limitertest.AssertDecisions(t, replica.Allow, "locked", "+")
		limitertest.AssertDecisions(t, replica.Allow, "blocked", "+")
	})
}

func TestTombstone_EndsBanFromOutageForLaterOutages(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		replica := newLoginQuota(t, d.openReplica(), ratelimiter.StorageMemoryFallback)
		admin := newLoginQuota(t, d.openReplica(), ratelimiter.StorageMemoryFallback)
		d.runDuringOutage(func() {
			limitertest.AssertDecisions(t, replica.Allow, "locked", "+++++-")
			assert.ErrorIs(t, replica.Block(t.Context(), "blocked", oneDay), ratelimiter.ErrStoreUnavailable)
		})
		time.Sleep(time.Second) // exceeds a call's latency, which is the error in the start time of a ban that was never stored
		assert.ErrorIs(t, admin.Reset(t.Context(), "locked"), nil)
		assert.ErrorIs(t, admin.Block(t.Context(), "blocked", 0), nil)
		assertNotBanned := func() {
			limitertest.AssertDecisions(t, replica.Allow, "locked", "+")
			limitertest.AssertDecisions(t, replica.Allow, "blocked", "+")
		}
		assertNotBanned()
		d.runDuringOutage(assertNotBanned)
	})
}

func TestTombstone_EndsOnlyEarlierBans(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		replica := newLoginQuota(t, d.openReplica(), ratelimiter.StorageMemoryFallback)
		admin := newLoginQuota(t, d.openReplica(), ratelimiter.StorageMemoryFallback)
		assert.ErrorIs(t, admin.Reset(t.Context(), "locked"), nil)
		assert.ErrorIs(t, admin.Block(t.Context(), "blocked", 0), nil)
		advanceStoreClock()
		d.runDuringOutage(func() {
			limitertest.AssertDecisions(t, replica.Allow, "locked", "+++++-")
			assert.ErrorIs(t, replica.Block(t.Context(), "blocked", oneDay), ratelimiter.ErrStoreUnavailable)
		})
		assertTwoKeysBanned(t, replica)
		assertTwoKeysBanned(t, admin)
	})
}

func TestTombstone_ResetKeepsBlockAndUnblockKeepsLockout(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		replica := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		admin := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		banTwoKeys(t, replica)
		d.flushStore()
		assert.ErrorIs(t, admin.Reset(t.Context(), "blocked"), nil)
		assert.ErrorIs(t, admin.Block(t.Context(), "locked", 0), nil)
		assertTwoKeysBanned(t, replica)
	})
}

func TestTombstone_LastsAsLongAsEndedBan(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		replica := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		admin := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		const year = 365 * oneDay
		limitertest.AssertDecisions(t, replica.Allow, "reset", "+++++-")
		assert.ErrorIs(t, replica.Block(t.Context(), "unblocked", year), nil)
		d.flushStore()
		assert.ErrorIs(t, replica.Block(t.Context(), "shortened", year), nil)
		assert.ErrorIs(t, admin.Reset(t.Context(), "reset"), nil)
		assert.ErrorIs(t, admin.Block(t.Context(), "unblocked", 0), nil)
		assert.ErrorIs(t, admin.Block(t.Context(), "shortened", time.Minute), nil)

		time.Sleep(limitertest.LoginRule.Lockout - time.Second)
		limitertest.AssertDecisions(t, replica.Allow, "reset", "+")
		time.Sleep(year - time.Hour)
		limitertest.AssertDecisions(t, replica.Allow, "unblocked", "+")
		limitertest.AssertDecisions(t, replica.Allow, "shortened", "+")
	})
}

func TestQuotaReset_NotUndoneByInFlightReply(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		q := newLoginQuota(t, d.openReplica(), ratelimiter.StorageFailOpen)
		limitertest.AssertDecisions(t, q.Allow, "k", "+++++-")
		d.setReplyDelay(time.Second)
		slow := limitertest.RunAsync(func() error { return assert.ErrorOf(q.Allow(t.Context(), "k")) })
		advanceStoreClock()
		d.setReplyDelay(0)
		assert.ErrorIs(t, q.Reset(t.Context(), "k"), nil)
		assert.ErrorIs(t, limitertest.Await(t, slow), nil)
		d.runDuringOutage(func() { limitertest.AssertDecisions(t, q.Allow, "k", "+") })
	})
}
