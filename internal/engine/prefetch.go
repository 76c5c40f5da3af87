package engine

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/async"
)

const (
	prefetchSets = 2048
	prefetchWays = 4
	// A key gets a buffer after hotKeyCalls calls within allocationTTL.
	hotKeyCalls = 8
)

// prefetchCache is a set-associative table of at most 8,192 buffers. The calls of a key with no buffer go to the
// shared store.
type prefetchCache struct {
	sets    atomic.Pointer[[prefetchSets]prefetchSet] // nil until a quota prefetches
	seed    maphash.Seed
	started time.Time
	work    sync.WaitGroup // prefetches and refunds in progress
}

type prefetchSet struct {
	buffers [prefetchWays]atomic.Pointer[prefetchBuffer]

	mu         sync.Mutex // guards the insertion of buffers, and the candidates
	candidates [prefetchWays]candidate
}

// candidate counts the recent calls of a key that has no buffer.
type candidate struct {
	hash  uint64
	since time.Duration
	calls int
}

// findCandidate returns the key's candidate, replacing the one with the fewest recent calls if it has none.
func (set *prefetchSet) findCandidate(hash uint64, now time.Duration) *candidate {
	coldest := &set.candidates[0]
	for i := range set.candidates {
		c := &set.candidates[i]
		if now-c.since > allocationTTL {
			*c = candidate{}
		}
		if c.hash == hash {
			return c
		}
		if c.calls < coldest.calls {
			coldest = c
		}
	}
	*coldest = candidate{hash: hash, since: now}
	return coldest
}

func (pc *prefetchCache) now() time.Duration { return time.Since(pc.started) }

func (r *Request) prefetches() bool {
	return r.Quota != nil && r.Quota.Prefetch > 0 && r.Op.Kind == algo.Consume && r.enforced() && r.usesSharedStore()
}

// consumePrefetched serves a request from prefetched units, and reports whether it did. A caller never waits for a
// prefetch, since its own round trip takes no longer.
func (e *Engine) consumePrefetched(req *Request, out *Outcome, detail *algo.ResultDetail) bool {
	if !req.prefetches() {
		return false
	}
	sets := e.prefetched.sets.Load()
	if sets == nil {
		e.prefetched.sets.CompareAndSwap(nil, new([prefetchSets]prefetchSet))
		sets = e.prefetched.sets.Load()
	}
	hash := e.prefetched.hash(req)
	set := &sets[hash%prefetchSets]
	s := set.find(hash, req)
	switch {
	case s == nil:
		e.recordDemand(set, hash, req)
	case s.serves(req.Quota):
		return s.consume(req.Op.N, out, detail)
	default:
		s.close() // a reload, or a change of plan
	}
	return false
}

func (pc *prefetchCache) hash(req *Request) uint64 {
	return maphash.String(pc.seed, req.Key) + uint64(req.Namespace.ID)
}

func (set *prefetchSet) find(hash uint64, req *Request) *prefetchBuffer {
	for way := range set.buffers {
		s := set.buffers[way].Load()
		if s != nil && s.hash == hash && s.fetch.Namespace == req.Namespace && s.fetch.Key == req.Key {
			return s
		}
	}
	return nil
}

// recordDemand counts a call on a key that has no buffer, and creates one once the key is hot.
func (e *Engine) recordDemand(set *prefetchSet, hash uint64, req *Request) {
	set.mu.Lock()
	defer set.mu.Unlock()
	c := set.findCandidate(hash, e.prefetched.now())
	c.calls++
	if c.calls < hotKeyCalls || e.closed.Load() || set.find(hash, req) != nil {
		return
	}
	*c = candidate{}
	for way := range set.buffers {
		if cell := &set.buffers[way]; cell.Load() == nil {
			e.openBuffer(cell, hash, req)
			return
		}
	}
}

// invalidatePrefetched closes a key's buffer, after a change that must take effect immediately.
func (e *Engine) invalidatePrefetched(req *Request) {
	sets := e.prefetched.sets.Load()
	if sets == nil {
		return
	}
	hash := e.prefetched.hash(req)
	if s := sets[hash%prefetchSets].find(hash, req); s != nil {
		s.close()
	}
}

// closeAll refunds every prefetched unit.
func (pc *prefetchCache) closeAll() {
	sets := pc.sets.Load()
	if sets == nil {
		return
	}
	for i := range sets {
		set := &sets[i]
		set.mu.Lock()
		for way := range set.buffers {
			if s := set.buffers[way].Load(); s != nil {
				s.close()
			}
		}
		set.mu.Unlock()
	}
}

// drain is closeAll for a closed engine. It waits until the units are refunded or ctx ends.
func (pc *prefetchCache) drain(ctx context.Context) {
	pc.closeAll()
	_ = async.Wait(ctx, pc.work.Wait)
}
