package bans_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine/bans"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

const (
	minute          = 60_000
	maxKeys         = 100
	inFlightTimeout = time.Second
)

var (
	loginRules      = &algo.RuleSet{Rules: []algo.Rule{{Limit: 5, Capacity: 5, Window: minute, Lockout: 30 * minute}}}
	lockedOutResult = &algo.Result{Reason: algo.LockedOut, Limit: 5, Count: 5}
)

// newLockout and newBlock return bans as the store reports them; until identifies the ban. The lockout has one minute
// left.
func newLockout(until int64) *algo.Bans {
	return &algo.Bans{Lockout: algo.Lockout{Ban: algo.Ban{Left: minute, Seen: 1, Until: until}, Window: minute}}
}

func newBlock(left, until int64) *algo.Bans {
	return &algo.Bans{Block: algo.Ban{Left: left, Seen: 1, Until: until}}
}

func lookupWithRules(cache *bans.Cache, name string, rules *algo.RuleSet) *bans.Lookup {
	l := new(bans.Lookup)
	cache.Lookup(algo.Key{Namespace: 1, Name: name}, rules, l)
	return l
}

func lookupKey(cache *bans.Cache, name string) *bans.Lookup {
	return lookupWithRules(cache, name, loginRules)
}

func withFakeClock(t *testing.T, test func(*testing.T, *bans.Cache)) {
	synctest.Test(t, func(t *testing.T) { test(t, bans.New()) })
}

func TestLookup_BanExpiryCountsFromCallStart(t *testing.T) {
	withFakeClock(t, func(t *testing.T, cache *bans.Cache) {
		l := lookupKey(cache, "k")
		time.Sleep(time.Second)
		l.ApplyStoreResult(newLockout(7), lockedOutResult, maxKeys)
		time.Sleep(9 * time.Second)
		assert.Equal(t, "cached ban", lookupKey(cache, "k").Bans.Lockout.Ban, algo.Ban{Age: 9000, Left: 50_000, Seen: 1, Until: 7})
		assert.Equal(t, "other key banned", lookupKey(cache, "other").Banned(), false)
		time.Sleep(50*time.Second - time.Millisecond)
		assert.Equal(t, "RetryAfter 1 ms before expiry", lookupKey(cache, "k").Denial().RetryAfter, 1)
		time.Sleep(time.Millisecond)
		assert.Equal(t, "banned at expiry", lookupKey(cache, "k").Banned(), false)
	})
}

func TestDenial_PrefersBlockAndReportsLongestRetryAfter(t *testing.T) {
	withFakeClock(t, func(t *testing.T, cache *bans.Cache) {
		lookupKey(cache, "k").ApplyStoreResult(newLockout(7), &algo.Result{Reason: algo.LockedOut, Limit: 5, Count: 5, RetryAfter: 3 * minute}, maxKeys)
		want := algo.Result{Reason: algo.LockedOut, Limit: 5, Count: 5, RetryAfter: 3 * minute, ResetIn: 3 * minute}
		assert.Equal(t, "denial with a window that ends after the lockout", lookupKey(cache, "k").Denial(), want)
		lookupKey(cache, "k").AddLocal(*newBlock(5*minute, 0), new(algo.Result), maxKeys)
		want.Reason, want.RetryAfter, want.ResetIn = algo.Blocked, 5*minute, 5*minute
		assert.Equal(t, "denial with a block", lookupKey(cache, "k").Denial(), want)
		assert.Equal(t, "Seen of a local block", lookupKey(cache, "k").Bans.Block.Seen, algo.NotStored)
	})
}

func TestLookup_LockoutRequiresRuleWithLockout(t *testing.T) {
	withFakeClock(t, func(t *testing.T, cache *bans.Cache) {
		noLockoutRules := &algo.RuleSet{Rules: []algo.Rule{{Limit: 5, Capacity: 5, Window: minute}}}
		lookupKey(cache, "locked").ApplyStoreResult(newLockout(7), lockedOutResult, maxKeys)
		lookupKey(cache, "blocked").ApplyStoreResult(newBlock(minute, 7), lockedOutResult, maxKeys)
		assert.Equal(t, "blocked key banned", lookupWithRules(cache, "blocked", noLockoutRules).Banned(), true)
		l := lookupWithRules(cache, "locked", noLockoutRules)
		assert.Equal(t, "locked-out key banned", l.Banned(), false)
		l.ApplyStoreResult(new(algo.Bans), &algo.Result{Allowed: true}, maxKeys)
		assert.Equal(t, "still banned under the rule with the lockout", lookupKey(cache, "locked").Banned(), true)
	})
}

func TestApplyStoreResult_RemovesOnlyBanSentWithCall(t *testing.T) {
	withFakeClock(t, func(t *testing.T, cache *bans.Cache) {
		lookupKey(cache, "k").ApplyStoreResult(newLockout(7), lockedOutResult, maxKeys)
		slow, fast := lookupKey(cache, "k"), lookupKey(cache, "k")
		lockoutEnded := fast.ApplyStoreResult(new(algo.Bans), new(algo.Result), maxKeys)
		assert.Equal(t, "lockoutEnded", lockoutEnded, true)
		assert.Equal(t, "banned", lookupKey(cache, "k").Banned(), false)

		lookupKey(cache, "k").ApplyStoreResult(newLockout(8), lockedOutResult, maxKeys)
		slow.ApplyStoreResult(new(algo.Bans), new(algo.Result), maxKeys)
		assert.Equal(t, "banned by a newer lockout", lookupKey(cache, "k").Banned(), true)
	})
}

func TestApplyStoreResult_StaleResultDoesNotRestoreLiftedBan(t *testing.T) {
	for name, c := range map[string]struct {
		ban  *algo.Bans
		lift func(*bans.Lookup, time.Duration)
	}{"lockout": {newLockout(7), (*bans.Lookup).LiftLockout}, "block": {newBlock(minute, 7), (*bans.Lookup).LiftBlock}} {
		withFakeClock(t, func(t *testing.T, cache *bans.Cache) {
			earlier := lookupKey(cache, "k")
			time.Sleep(time.Millisecond)
			c.lift(lookupKey(cache, "k"), inFlightTimeout)
			time.Sleep(inFlightTimeout / 2)
			earlier.ApplyStoreResult(c.ban, lockedOutResult, maxKeys)
			assert.Equal(t, name+" cached from the earlier call", lookupKey(cache, "k").Banned(), false)
			lookupKey(cache, "k").ApplyStoreResult(c.ban, lockedOutResult, maxKeys)
			assert.Equal(t, name+" cached from a later call", lookupKey(cache, "k").Banned(), true)
		})
	}
}

func TestLift_KeepsOtherBan(t *testing.T) {
	withFakeClock(t, func(t *testing.T, cache *bans.Cache) {
		both := &algo.Bans{Lockout: newLockout(7).Lockout, Block: newBlock(2*minute, 8).Block}
		lookupKey(cache, "a").ApplyStoreResult(both, lockedOutResult, maxKeys)
		lookupKey(cache, "b").ApplyStoreResult(both, lockedOutResult, maxKeys)
		lookupKey(cache, "a").LiftLockout(inFlightTimeout)
		lookupKey(cache, "b").LiftBlock(inFlightTimeout)
		time.Sleep(2 * inFlightTimeout)
		assert.Equal(t, "RetryAfter of the remaining block", lookupKey(cache, "a").Denial().RetryAfter, 2*minute-2000)
		assert.Equal(t, "RetryAfter of the remaining lockout", lookupKey(cache, "b").Denial().RetryAfter, minute-2000)
	})
}

func TestCache_MaxKeysIsExactAndExcludesEndedBans(t *testing.T) {
	withFakeClock(t, func(t *testing.T, cache *bans.Cache) {
		addLockouts := func(prefix string) (cachedCount int) {
			var wg sync.WaitGroup
			for i := range 2 * maxKeys {
				wg.Go(func() {
					lookupKey(cache, fmt.Sprint(prefix, i)).ApplyStoreResult(newLockout(7), lockedOutResult, maxKeys)
				})
			}
			wg.Wait()
			for i := range 2 * maxKeys {
				if lookupKey(cache, fmt.Sprint(prefix, i)).Banned() {
					cachedCount++
				}
			}
			return cachedCount
		}
		lookupKey(cache, "lifted").ApplyStoreResult(newBlock(minute, 7), lockedOutResult, maxKeys)
		assert.Equal(t, "bans added", addLockouts("a"), maxKeys-1)
		lookupKey(cache, "lifted").LiftBlock(inFlightTimeout)
		assert.Equal(t, "bans added after one was lifted", addLockouts("b"), 1)
		time.Sleep(time.Minute)
		assert.Equal(t, "bans added after all expired", addLockouts("c"), maxKeys)
	})
}
