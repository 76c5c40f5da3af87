// Package denials caches the store's recent denials, to enforce them during an outage and to suppress requests for a
// hot denied key. It never allows a call, so losing an entry costs only a round trip, or a count that restarts from
// zero in the fallback.
package denials

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/duration"
)

const (
	setCount      = 4096
	entriesPerSet = 4
	// A key is hot if it is denied hotKeyThreshold times within hotKeyPeriod.
	hotKeyThreshold = 32
	hotKeyPeriod    = 100 * time.Millisecond
)

// Cache is a set-associative cache of at most 16,384 keys. When a set is full, the denial that expires first is
// evicted.
type Cache struct {
	seed      maphash.Seed
	createdAt time.Time
	sets      [setCount]set
}

type set struct {
	mu         sync.Mutex
	size       atomic.Int32  // entry count, so that a lookup in an empty set takes no lock
	generation atomic.Uint32 // incremented by each invalidation, so that an in-flight denial is detected as stale
	entries    [entriesPerSet]*entry
}

type entry struct {
	namespace uint32
	key       string
	op        algo.Op // N holds the Cost of the denied Op
	result    algo.Result
	// The store decided between requestedAt and repliedAt.
	requestedAt, repliedAt time.Duration

	periodStart time.Duration // start of the current hotKeyPeriod
	denialCount int           // denials in the current period
	wasHot      bool          // the key was hot in the previous period
}

// New returns an empty cache.
func New() *Cache { return &Cache{seed: maphash.MakeSeed(), createdAt: time.Now()} }

// Lookup is one call's handle to the cache.
type Lookup struct {
	cache      *Cache
	set        *set
	namespace  uint32
	key        string
	generation uint32
	startedAt  time.Duration
}

// Lookup returns the handle for a call on key. Call it before sending the request to the store.
func (c *Cache) Lookup(namespace uint32, key string) Lookup {
	s := &c.sets[(maphash.String(c.seed, key)+uint64(namespace))%setCount]
	return Lookup{cache: c, set: s, namespace: namespace, key: key, generation: s.generation.Load(), startedAt: c.now()}
}

func (c *Cache) now() time.Duration { return time.Since(c.createdAt) }

// findEntry returns the index of the key's entry in its set, or -1. The set must be locked.
func (l *Lookup) findEntry() int {
	for i, e := range l.set.entries {
		if e != nil && e.namespace == l.namespace && e.key == l.key {
			return i
		}
	}
	return -1
}

// expiresAt returns a lower bound for the time at which the denial ends in the store.
func (e *entry) expiresAt() time.Duration {
	return e.requestedAt + duration.FromMillis(e.result.RetryAfter-1)
}

// denies reports whether the denial is unexpired and applies to op, which requires equal limits and an equal or higher
// cost.
func (e *entry) denies(op *algo.Op, now time.Duration) bool {
	if now >= e.expiresAt() || op.Cost() < e.op.N {
		return false
	}
	return op.Limit == e.op.Limit && op.Window == e.op.Window && op.Rules.Equal(e.op.Rules)
}

// loadDenial copies the key's cached denial to result, if it applies to op and filter returns true. It reports whether
// it did.
func (l *Lookup) loadDenial(op *algo.Op, result *algo.Result, now time.Duration, filter func(*entry, time.Duration) bool) bool {
	if l.set.size.Load() == 0 {
		return false
	}
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	i := l.findEntry()
	if i < 0 {
		return false
	}
	e := l.set.entries[i]
	now = max(now, e.repliedAt)
	if !e.denies(op, now) || !filter(e, now) {
		return false
	}
	*result = e.result
	elapsed := (now - e.repliedAt).Milliseconds()
	result.RetryAfter, result.ResetIn = result.RetryAfter-elapsed, result.ResetIn-elapsed
	result.FirstDenial, result.MissingTTL = false, false
	return true
}

// Denied reports whether a cached denial applies to op, and if so writes it to result.
func (l *Lookup) Denied(op *algo.Op, result *algo.Result) bool {
	return l.loadDenial(op, result, l.cache.now(), func(*entry, time.Duration) bool { return true })
}

// Suppressed is Denied, but only for a hot key. It returns false once in each hotKeyPeriod, so that one call reaches
// the store. The cost must equal that of the cached denial, because a higher cost has a different RetryAfter.
func (l *Lookup) Suppressed(op *algo.Op, result *algo.Result) bool {
	return l.loadDenial(op, result, l.startedAt, func(e *entry, now time.Duration) bool {
		if op.Cost() != e.op.N {
			return false
		}
		if age := now - e.periodStart; age >= hotKeyPeriod {
			e.periodStart, e.denialCount, e.wasHot = now, 0, e.denialCount >= hotKeyThreshold && age < 2*hotKeyPeriod
			return false
		}
		if !e.wasHot && e.denialCount < hotKeyThreshold {
			return false
		}
		e.denialCount++
		return true
	})
}

// RecordDenial caches the store's denial of op, unless the key's set was invalidated after the Lookup.
func (l *Lookup) RecordDenial(op *algo.Op, result *algo.Result) {
	s := l.set
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.generation.Load() != l.generation {
		return
	}
	now := l.cache.now()
	i := l.findEntry()
	if i < 0 {
		i = s.allocateEntry()
		s.entries[i] = &entry{namespace: l.namespace, key: strings.Clone(l.key), periodStart: now}
	}
	e := s.entries[i]
	if op.Cost() > e.op.N && e.denies(op, now) {
		return // the cached denial has a lower cost, so it applies to more calls
	}
	if op.Kind.CountsDenials() {
		e.denialCount++
	}
	e.op = algo.Op{Limit: op.Limit, Window: op.Window, Rules: op.Rules, N: op.Cost()}
	e.result, e.requestedAt, e.repliedAt = *result, l.startedAt, now
}

// allocateEntry returns the index of a free entry, or else of the entry to evict.
func (s *set) allocateEntry() int {
	earliest := 0
	for i, e := range s.entries {
		if e == nil {
			s.size.Add(1)
			return i
		}
		if e.expiresAt() < s.entries[earliest].expiresAt() {
			earliest = i
		}
	}
	return earliest
}

// RecordAllowed removes the key's denial after the store has allowed a call. A denial that was recorded while this
// call was in flight is kept, because this call may have consumed the last unit.
func (l *Lookup) RecordAllowed() {
	if l.set.size.Load() == 0 {
		return
	}
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	if i := l.findEntry(); i >= 0 && l.set.entries[i].repliedAt < l.startedAt {
		l.set.removeEntry(i)
	}
}

// Invalidate removes the key's denial, and discards any denial of it that is in flight.
func (l *Lookup) Invalidate() {
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	l.set.generation.Add(1)
	if i := l.findEntry(); i >= 0 {
		l.set.removeEntry(i)
	}
}

func (s *set) removeEntry(i int) {
	s.entries[i] = nil
	s.size.Add(-1)
}

// Clear invalidates every key.
func (c *Cache) Clear() {
	for i := range c.sets {
		s := &c.sets[i]
		s.mu.Lock()
		s.generation.Add(1)
		s.size.Store(0)
		s.entries = [entriesPerSet]*entry{}
		s.mu.Unlock()
	}
}
