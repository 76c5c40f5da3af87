// Package bans caches the lockouts and blocks that a replica has observed or created, until they expire. Unlike the
// denial cache, it never evicts an entry. The replica enforces cached bans while the shared store is unavailable, and
// sends each with the key's next call, so that the store can restore a ban that it has lost.
package bans

import (
	"container/heap"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/duration"
)

// Cache holds the bans of each key. It is safe for concurrent use. Its times are durations since its creation.
type Cache struct {
	createdAt time.Time
	size      atomic.Int64 // entry count, so that a lookup in an empty cache takes no lock

	mu          sync.RWMutex
	byKey       map[algo.Key]*entry
	byExpiry    expiryHeap
	bannedCount int // entries with a ban, as opposed to only a liftedAt time
}

type entry struct {
	key            algo.Key
	lockout, block cachedBan
	rule           algo.Lockout // the rule that imposed the lockout, and the lockout's total length
	// denial is the last result that was received with the bans. It may expire after they do.
	denial          algo.Result
	denialExpiresAt time.Duration

	expiresAt time.Duration // expiry of the whole entry
	heapIndex int           // index in byExpiry
	banned    bool
}

type cachedBan struct {
	seenAt, expiresAt     time.Duration
	storeSeen, storeUntil int64 // seenAt and expiresAt by the store's clock, or algo.NotStored
	// liftedAt is when this replica last lifted this kind of ban. The result of a call that started earlier is stale.
	liftedAt time.Duration
}

// New returns an empty cache.
func New() *Cache { return &Cache{createdAt: time.Now(), byKey: map[algo.Key]*entry{}} }

// now returns the time since the cache was created. It is always > 0, so that a zero time is in the past.
func (c *Cache) now() time.Duration { return time.Since(c.createdAt) + 1 }

// Lookup holds the bans cached for a key when a call starts.
type Lookup struct {
	// Bans holds the key's block, and its lockout if the call's rules enforce it.
	Bans algo.Bans

	cache     *Cache
	key       algo.Key
	rules     *algo.RuleSet
	startedAt time.Duration
	denial    algo.Result
}

// Lookup initializes l for a call on key under rules. Call it before sending the request to any store.
func (c *Cache) Lookup(key algo.Key, rules *algo.RuleSet, l *Lookup) {
	*l = Lookup{cache: c, key: key, rules: rules, startedAt: c.now()}
	if c.size.Load() == 0 {
		return
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	e := c.byKey[key]
	if e == nil {
		return
	}
	l.Bans.Block = e.block.toBan(l.startedAt)
	if rules.LockoutRuleIndex(&e.rule) >= 0 {
		l.Bans.Lockout = e.rule
		l.Bans.Lockout.Ban = e.lockout.toBan(l.startedAt)
	}
	if l.startedAt < e.denialExpiresAt && e.denial.Limit == rules.Capacity() {
		l.denial = e.denial
		l.denial.RetryAfter = duration.CeilMillis(e.denialExpiresAt - l.startedAt)
	}
}

func (b *cachedBan) toBan(now time.Duration) algo.Ban {
	if now >= b.expiresAt {
		return algo.Ban{}
	}
	return algo.Ban{
		Age: max(now-b.seenAt, 0).Milliseconds(), Left: duration.CeilMillis(b.expiresAt - now),
		Seen: b.storeSeen, Until: b.storeUntil,
	}
}

// Banned reports whether the key is locked out or blocked.
func (l *Lookup) Banned() bool { return l.Bans.Block.Left > 0 || l.Bans.Lockout.Left > 0 }

// Denial returns the result of a call on a key that is Banned.
func (l *Lookup) Denial() algo.Result {
	result := algo.Result{Reason: algo.LockedOut, Limit: l.rules.Capacity(), Count: l.denial.Count}
	if l.Bans.Block.Left > 0 {
		result.Reason = algo.Blocked
	}
	result.RetryAfter = max(l.Bans.Block.Left, l.Bans.Lockout.Left, l.denial.RetryAfter)
	result.ResetIn = result.RetryAfter
	return result
}

// ApplyStoreResult updates the cache with the bans that the shared store reported as active. It reports whether the
// cached lockout that was sent with the call has been lifted by another caller.
func (l *Lookup) ApplyStoreResult(active *algo.Bans, result *algo.Result, maxKeys int) (lockoutEnded bool) {
	if active.Block.Left <= 0 && active.Lockout.Left <= 0 && !l.Banned() {
		return false
	}
	lockoutEnded = l.Bans.Lockout.Left > 0 && active.Lockout.Left <= 0
	blockEnded := l.Bans.Block.Left > 0 && active.Block.Left <= 0
	l.cache.updateEntry(l.key, maxKeys, func(e *entry, repliedAt time.Duration) {
		// Remove only the ban that was sent with this call. A concurrent call may have cached a newer one.
		if lockoutEnded && e.lockout.storeUntil == l.Bans.Lockout.Until {
			e.lockout.expiresAt, e.denialExpiresAt = 0, 0
		}
		if blockEnded && e.block.storeUntil == l.Bans.Block.Until {
			e.block.expiresAt, e.denialExpiresAt = 0, 0
		}
		l.storeBans(e, active, result, repliedAt)
	})
	return lockoutEnded
}

// AddLocal caches bans that were created without the shared store. The call must have started with no active ban, or
// be a Block.
func (l *Lookup) AddLocal(created algo.Bans, result *algo.Result, maxKeys int) {
	if created.Block.Left <= 0 && created.Lockout.Left <= 0 {
		return
	}
	created.Block.Seen, created.Block.Until = algo.NotStored, algo.NotStored
	created.Lockout.Seen, created.Lockout.Until = algo.NotStored, algo.NotStored
	l.cache.updateEntry(l.key, maxKeys, func(e *entry, now time.Duration) {
		l.startedAt = now // the call may have waited for the shared store before it fell back
		l.storeBans(e, &created, result, now)
	})
}

func (l *Lookup) storeBans(e *entry, bans *algo.Bans, result *algo.Result, repliedAt time.Duration) {
	cacheBan := func(cached *cachedBan, ban *algo.Ban) bool {
		if ban.Left <= 0 || l.startedAt < cached.liftedAt {
			return false
		}
		// The store decided between startedAt and repliedAt, so the ban lasts at least until startedAt + Left.
		cached.seenAt, cached.expiresAt = repliedAt, l.startedAt+duration.FromMillis(ban.Left)
		cached.storeSeen, cached.storeUntil = ban.Seen, ban.Until
		return true
	}
	blocked, locked := cacheBan(&e.block, &bans.Block), cacheBan(&e.lockout, &bans.Lockout.Ban)
	if locked {
		e.rule = bans.Lockout
	}
	if (blocked || locked) && result.Reason != 0 {
		e.denial, e.denialExpiresAt = *result, l.startedAt+duration.FromMillis(result.RetryAfter)
	}
}

// LiftLockout removes the key's lockout. The results of calls in flight, whose maximum duration is inFlightTimeout,
// cannot restore it.
func (l *Lookup) LiftLockout(inFlightTimeout time.Duration) {
	l.Bans.Lockout = algo.Lockout{}
	l.cache.liftBan(l.key, inFlightTimeout, func(e *entry) *cachedBan { return &e.lockout })
}

// LiftBlock is LiftLockout for the block. The result of this call may set a new block.
func (l *Lookup) LiftBlock(inFlightTimeout time.Duration) {
	l.Bans.Block = algo.Ban{}
	l.cache.liftBan(l.key, inFlightTimeout, func(e *entry) *cachedBan { return &e.block })
	l.startedAt = l.cache.now()
}

func (c *Cache) liftBan(key algo.Key, inFlightTimeout time.Duration, selectBan func(*entry) *cachedBan) {
	c.updateEntry(key, 0, func(e *entry, now time.Duration) {
		*selectBan(e), e.denialExpiresAt = cachedBan{liftedAt: now}, 0
		e.expiresAt = max(e.expiresAt, now+inFlightTimeout)
	})
}

// updateEntry calls update on the entry of key, which it creates if necessary. If maxKeys other keys are banned, a new
// ban is discarded.
func (c *Cache) updateEntry(key algo.Key, maxKeys int, update func(e *entry, now time.Duration)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	c.removeExpired(now)
	e := c.byKey[key]
	if e == nil {
		key.Name = strings.Clone(key.Name)
		e = &entry{key: key}
		c.byKey[key] = e
		heap.Push(&c.byExpiry, e)
	}
	if e.banned && e.expiresAt == max(e.lockout.expiresAt, e.block.expiresAt) {
		e.expiresAt = 0 // recomputed below, because update may shorten the bans
	}
	update(e, now)

	banned := now < max(e.lockout.expiresAt, e.block.expiresAt)
	switch {
	case banned && !e.banned && c.bannedCount >= maxKeys:
		e.lockout.expiresAt, e.block.expiresAt, banned = 0, 0, false
	case banned && !e.banned:
		c.bannedCount++
	case !banned && e.banned:
		c.bannedCount--
	}
	e.banned, e.expiresAt = banned, max(e.expiresAt, e.lockout.expiresAt, e.block.expiresAt)
	heap.Fix(&c.byExpiry, e.heapIndex)
	c.removeExpired(now)
}

// removeExpired removes up to 8 expired entries. That is more than updateEntry adds, so they cannot accumulate.
func (c *Cache) removeExpired(now time.Duration) {
	for range 8 {
		if len(c.byExpiry) == 0 || now < c.byExpiry[0].expiresAt {
			break
		}
		e := heap.Pop(&c.byExpiry).(*entry)
		delete(c.byKey, e.key)
		if e.banned {
			c.bannedCount--
		}
	}
	c.size.Store(int64(len(c.byExpiry)))
}

// expiryHeap is a min-heap of entries, ordered by expiresAt.
type expiryHeap []*entry

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expiresAt < h[j].expiresAt }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *expiryHeap) Push(x any) {
	e := x.(*entry)
	e.heapIndex, *h = len(*h), append(*h, e)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return e
}
