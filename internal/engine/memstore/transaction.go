package memstore

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// AllFit is the fullIndex that Transact returns when the table had capacity for every key.
const AllFit = -1

// Transact runs [algo.Transact] on distinct quota keys, where ops[i] applies to keys[i]. It returns the Unix time of
// the decision, and AllFit.
//
// If the table has no capacity for a key, no Op is applied: fullIndex is the index of that key, and its result has the
// reason MemoryFull.
func (t *Table) Transact(keys []algo.Key, ops []algo.TxOp, maxEntries int) (at int64, fullIndex int) {
	// All transactions lock entries in key order, which prevents deadlock.
	const stackCapacity = 4 // slices up to this capacity are allocated on the stack
	lockOrder, entries := make([]int, 0, stackCapacity), make([]*entry, 0, stackCapacity)
	for i := range keys {
		lockOrder, entries = append(lockOrder, i), append(entries, nil)
	}
	slices.SortFunc(lockOrder, func(a, b int) int {
		if keys[a].Namespace != keys[b].Namespace {
			return cmp.Compare(keys[a].Namespace, keys[b].Namespace)
		}
		return cmp.Compare(keys[a].Name, keys[b].Name)
	})

	for isRetry := false; ; isRetry = true {
		fullIndex = t.findEntries(keys, ops, maxEntries, entries, isRetry)
		for _, i := range lockOrder {
			if entries[i] != nil {
				entries[i].mu.Lock()
			}
		}
		reading := t.clock.read()
		reading.NewID = rand.Uint32()
		stale := slices.ContainsFunc(entries, func(e *entry) bool { return e != nil && !t.isUsable(e, reading.Clock, maxEntries) })
		if fullIndex == AllFit && !stale {
			for i, e := range entries {
				ops[i].State = quotaState(e)
			}
			algo.Transact(ops, reading)
		}
		done := fullIndex != AllFit || !stale // otherwise an entry became unusable before it was locked, so retry
		t.unlockEntries(keys, entries, done)
		if done {
			return reading.Clock + reading.Skew, fullIndex
		}
	}
}

// quotaState returns the state of a quota entry, or a zero State if e is nil.
func quotaState(e *entry) *algo.State {
	if e == nil {
		return new(algo.State)
	}
	return e.ext.quota
}

// findEntries sets entries[i] for each key that has or needs an entry. It stops at the first key for which the table
// has no capacity and returns its index, or else AllFit. With removeExpired, it first removes a key's entry if that
// has expired.
func (t *Table) findEntries(keys []algo.Key, ops []algo.TxOp, maxEntries int, entries []*entry, removeExpired bool) (fullIndex int) {
	clear(entries)
	for i, key := range keys {
		n, hash := t.locate(key)
		creates := ops[i].Op.CreatesState()
		if !removeExpired {
			entries[i] = t.shards[n].index.Load().find(hash, key.Namespace, key.Name)
		}
		for entries[i] == nil {
			retryAfter := t.prepareEntry(key, true, creates, maxEntries)
			if retryAfter > 0 {
				ops[i].Result.Reason, ops[i].Result.RetryAfter = algo.MemoryFull, retryAfter
				return i
			}
			entries[i] = t.shards[n].index.Load().find(hash, key.Namespace, key.Name)
			if entries[i] == nil && !creates && t.isAbsent(key) {
				break
			}
		}
	}
	return AllFit
}

// unlockEntries unlocks the entries of a transaction. If done, it first sets each entry's expiry from its state, which
// removes the empty entries that were not used.
func (t *Table) unlockEntries(keys []algo.Key, entries []*entry, done bool) {
	for i, e := range entries {
		if e == nil {
			continue
		}
		oldExpiresAt := e.expiresAt
		if done && oldExpiresAt != removed {
			e.expiresAt = e.ext.quota.Expires()
		}
		if e.expiresAt >= oldExpiresAt {
			entries[i] = nil
		}
		e.mu.Unlock()
	}
	// shard.mu must be locked before entry.mu, so reschedule only after all entries are unlocked.
	for i, e := range entries {
		if e != nil {
			n, _ := t.locate(keys[i])
			t.reschedule(n, e)
		}
	}
}
