// Package memstore is the in-process store: a table of counters and quota states with an exact maximum number of live
// keys. When it is full, it rejects new keys and never evicts a live one. Namespaces with few keys share a small
// overflow reserve, so that a namespace that fills the table does not block the new keys of all others.
package memstore

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

const (
	shardBits = 4
	// sweepDelay is the maximum time, in milliseconds, between an entry's expiry and the sweep that frees it.
	sweepDelay = 1000
	// sweepBatchSize is the number of entries that a sweep processes each time it holds a shard's lock.
	sweepBatchSize = 256
	never          = math.MaxInt64
)

// Table stores counters and quota states. It is safe for concurrent use. It runs no goroutine, only a timer while it
// has entries.
type Table struct {
	shards  [1 << shardBits]shard
	nextDue [1 << shardBits]atomic.Int64 // published copy of each shard's nextDue

	seed  maphash.Seed
	clock clock
	_     [64]byte // padding: avoids false sharing between the fields above and those that inserts write

	size           atomic.Int64
	namespaceSizes namespaceSizes
	sweeping       atomic.Bool
	sweepAt        atomic.Int64
	timerMu        sync.Mutex
	timer          *time.Timer
}

// New returns an empty table.
func New() *Table {
	t := &Table{seed: maphash.MakeSeed()}
	t.clock.start()
	t.sweepAt.Store(never)
	for i := range t.nextDue {
		t.nextDue[i].Store(never)
		t.shards[i].clear()
	}
	return t
}

// locate returns the shard index of key, and its hash in that shard's index.
func (t *Table) locate(key algo.Key) (shard int, hash uint32) {
	nameHash := maphash.String(t.seed, key.Name)
	return int(nameHash >> (64 - shardBits)), indexHash(nameHash, key.Namespace)
}

// indexHash combines the hash of a key's name with its namespace. The result is never 0.
func indexHash(nameHash uint64, namespace uint32) uint32 {
	return uint32(nameHash) + namespace*0x9e3779b9 | 1<<31
}

// Apply runs op on key and writes the outcome to result, which must be zero, and to detail, which may be nil. If key
// is new and the table is at maxEntries, the reason is MemoryFull, and RetryAfter is the time until a key may expire.
// It returns the Unix time of the decision, in milliseconds.
func (t *Table) Apply(key algo.Key, op *algo.Op, maxEntries int, result *algo.Result, detail *algo.ResultDetail) int64 {
	n, hash := t.locate(key)
	for {
		if e := t.shards[n].index.Load().find(hash, key.Namespace, key.Name); e != nil {
			e.mu.Lock()
			at, oldExpiresAt := t.clock.read(), e.expiresAt
			if t.isUsable(e, at.Clock, maxEntries) {
				e.apply(op, at, result, detail)
				shortened := e.expiresAt < oldExpiresAt
				e.mu.Unlock()
				if shortened {
					t.reschedule(n, e)
				}
				return at.Clock + at.Skew
			}
			e.mu.Unlock()
		} else if !op.CreatesState() && t.isAbsent(key) {
			return t.applyToAbsentKey(op, result, detail)
		}
		retryAfter := t.prepareEntry(key, op.Rules != nil, op.CreatesState(), maxEntries)
		if retryAfter > 0 {
			at := t.clock.read()
			result.Reason, result.RetryAfter = algo.MemoryFull, retryAfter
			return at.Clock + at.Skew
		}
	}
}

func (t *Table) applyToAbsentKey(op *algo.Op, result *algo.Result, detail *algo.ResultDetail) int64 {
	at := t.clock.read()
	if op.Rules != nil {
		new(algo.State).Apply(op, at, result, detail)
	}
	return at.Clock + at.Skew
}

// isUsable reports whether e, which must be locked, can be used for its key. An expired key counts as a new key, so it
// can reuse its entry only if the table is within maxEntries.
func (t *Table) isUsable(e *entry, now int64, maxEntries int) bool {
	return now < e.expiresAt || e.expiresAt != removed && t.size.Load() <= int64(maxEntries)
}

// reschedule updates the heap item of e, in shard n, after its expiry has moved earlier.
func (t *Table) reschedule(n int, e *entry) {
	s := &t.shards[n]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.contains(e) {
		t.expireOrReschedule(n, e, t.clock.now())
	}
}

// isAbsent reports whether key has no entry. It locks the shard, because a lock-free lookup may miss one.
func (t *Table) isAbsent(key algo.Key) bool {
	n, hash := t.locate(key)
	s := &t.shards[n]
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.index.Load().find(hash, key.Namespace, key.Name) == nil
}

// Len returns the number of live keys.
func (t *Table) Len() int {
	t.sweep()
	return int(t.size.Load())
}

// Clear removes every key, and stops the timer.
func (t *Table) Clear() {
	t.timerMu.Lock()
	if t.timer != nil {
		t.timer.Stop()
	}
	t.sweepAt.Store(never)
	t.timerMu.Unlock()
	for n := range t.shards {
		s := &t.shards[n]
		s.mu.Lock()
		for _, item := range s.heap {
			t.releaseCapacity(item.entry.namespace)
		}
		s.clear()
		t.publishNextDue(n)
		s.mu.Unlock()
	}
}
