package memstore

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

const (
	// maxEntries/overflowDivisor is both the size of the overflow reserve, and the maximum number of keys that a
	// namespace may have and still use the reserve.
	overflowDivisor = 10
	// maxExpiryChecks bounds one call's search for an expired entry when the table is full.
	maxExpiryChecks = 64
	// emptyEntryTTL is the lifetime, in milliseconds, of a new entry until the call that created it updates it.
	emptyEntryTTL = 1000
)

// prepareEntry prepares key for another lookup. It removes the key's entry if that has expired and, with create, adds
// an empty entry if there is none. It returns 0 or, if the table is full, the milliseconds until capacity may be
// available.
func (t *Table) prepareEntry(key algo.Key, isQuota, create bool, maxEntries int) (retryAfter int64) {
	n, hash := t.locate(key)
	s := &t.shards[n]
	for range maxExpiryChecks {
		s.mu.Lock()
		now := t.clock.now()
		e := s.index.Load().find(hash, key.Namespace, key.Name)
		done := e != nil || !create || t.reserveCapacity(key.Namespace, maxEntries)
		if e != nil {
			t.expireOrReschedule(n, e, now)
		} else if done && create {
			e = newEntry(key.Namespace, key.Name, isQuota)
			e.expiresAt = now + emptyEntryTTL
			s.add(hash, e)
			t.publishNextDue(n)
		}
		s.mu.Unlock()
		if done {
			return 0
		}

		// Read size last, because a removal decrements it before it publishes the shard's next due time.
		shardIndex, due := t.earliestDue()
		switch {
		case due <= now:
			t.processDue(shardIndex, 1)
		case t.size.Load() < int64(maxEntries):
		case due == never:
			return 1
		default:
			return due - now
		}
	}
	// Many heap items were due for keys whose expiry had been extended. An expired entry may follow them in the heap.
	t.startSweep()
	return 1
}

// reserveCapacity counts one more entry in namespace if capacity is available, and reports whether it did.
func (t *Table) reserveCapacity(namespace uint32, maxEntries int) bool {
	namespaceSize, limit := t.namespaceSizes.counter(namespace), int64(maxEntries)
	overflow := limit / overflowDivisor
	newSize := namespaceSize.Add(1)
	if newSize <= overflow {
		limit += overflow
	}
	for size := t.size.Load(); size < limit; size = t.size.Load() {
		reserved := t.size.CompareAndSwap(size, size+1)
		if reserved {
			return true
		}
	}
	namespaceSize.Add(-1)
	return false
}

func (t *Table) releaseCapacity(namespace uint32) {
	t.namespaceSizes.counter(namespace).Add(-1)
	t.size.Add(-1)
}

// namespaceSizes counts the entries of each namespace. Namespace IDs are consecutive, starting at 0.
type namespaceSizes struct {
	counts atomic.Pointer[[]*atomic.Int64]
	mu     sync.Mutex // serializes growth of counts
}

func (s *namespaceSizes) counter(namespace uint32) *atomic.Int64 {
	if counts := s.counts.Load(); counts != nil && int(namespace) < len(*counts) {
		return (*counts)[namespace]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var counts []*atomic.Int64
	if old := s.counts.Load(); old != nil {
		counts = *old
	}
	for len(counts) <= int(namespace) {
		counts = append(counts, new(atomic.Int64))
	}
	s.counts.Store(&counts)
	return counts[namespace]
}
