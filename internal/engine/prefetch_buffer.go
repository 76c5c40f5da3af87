package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/duration"
)

const (
	// allocationTTL is how long prefetched units may be used after they are charged.
	allocationTTL = 100 * time.Millisecond
	// slowLinkPause is how long prefetching is suspended after a round trip that took half of allocationTTL.
	slowLinkPause = time.Second
)

// prefetchBuffer holds the unused units of one hot key that this replica has charged in the shared store. They were
// charged first, so using them can never exceed a limit. Its times are on the prefetchCache's clock.
type prefetchBuffer struct {
	engine *Engine
	cell   *atomic.Pointer[prefetchBuffer]
	hash   uint64
	fetch  Request // with no N

	mu sync.Mutex
	// The units requested in the previous period of allocationTTL, and in the current one.
	lastDemand, demand int64
	allocations        [2]allocation // the current allocation, and the next
	// The result of the last prefetch, from which each call's result is derived.
	result          algo.Result
	nextAvailableIn int64
	resultAt        time.Duration

	periodEnds time.Duration // end of the current demand period

	prefetchesInFlight int           // in progress
	pauseUntil         time.Duration // no prefetch starts before this time
	timer              *time.Timer
	closed             bool

	// This pads a buffer to the allocator's 512-byte size class, so that it starts on a cache line. The fields that a
	// call writes (mu to allocations[0].remaining) then share one line. Together with reading the clock outside the
	// lock, that makes a contended key an eighth faster.
	_ [24]byte
}

// allocation is the units charged by one prefetch.
type allocation struct {
	remaining int64
	expires   time.Duration
	receipt   algo.Receipt
}

func (e *Engine) openBuffer(cell *atomic.Pointer[prefetchBuffer], hash uint64, req *Request) {
	s := &prefetchBuffer{engine: e, cell: cell, hash: hash, fetch: req.clone()}
	s.fetch.Op.Kind, s.fetch.Policy = algo.Prefetch, ReturnError
	s.demand, s.periodEnds = hotKeyCalls*req.Op.N, e.prefetched.now()+allocationTTL
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(allocationTTL, s.tick)
	cell.Store(s)
}

func (buf *prefetchBuffer) serves(q *Quota) bool {
	quota := buf.fetch.Quota
	return quota == q || quota.Settings == q.Settings && quota.Rules.Equal(q.Rules)
}

// consume subtracts n buffered units if there are enough, and starts a prefetch if few remain.
func (buf *prefetchBuffer) consume(n int64, out *Outcome, detail *algo.ResultDetail) bool {
	now := buf.engine.prefetched.now() // reading the clock under the lock would double the time that the lock is held
	buf.mu.Lock()
	defer buf.mu.Unlock()
	if buf.closed {
		return false
	}
	now = max(now, buf.resultAt) // an allocation may have arrived while this call waited for the lock
	buf.advance(now)
	buf.demand += n
	a := &buf.allocations[0]
	if a.remaining < n && buf.allocations[1].remaining >= n {
		buf.retireFirst()
	}
	served := a.remaining >= n
	if served {
		a.remaining -= n
		buf.fillOutcome(now, out)
		if detail != nil {
			detail.Receipt, detail.NextAvailableIn = a.receipt, max(buf.nextAvailableIn-(now-buf.resultAt).Milliseconds(), 0)
			detail.Receipt.N = n
		}
	}
	buf.replenish(now, n)
	return served
}

// fillOutcome gives the result that the store would have returned if only the consumed units had been charged.
func (buf *prefetchBuffer) fillOutcome(now time.Duration, out *Outcome) {
	unused := buf.allocations[0].remaining + buf.allocations[1].remaining
	out.Result, out.CountedIn = buf.result, Shared
	out.Count, out.Remaining = max(out.Count-unused, 1), min(out.Remaining+unused, out.Limit-1)
	out.ResetIn = max(out.ResetIn-(now-buf.resultAt).Milliseconds(), 1)
}

// advance expires allocations, and starts a new demand period if one is due.
func (buf *prefetchBuffer) advance(now time.Duration) {
	for buf.allocations[0].expires != 0 && now >= buf.allocations[0].expires {
		buf.retireFirst()
	}
	switch {
	case now >= buf.periodEnds+allocationTTL:
		buf.lastDemand, buf.demand, buf.periodEnds = 0, 0, now+allocationTTL
	case now >= buf.periodEnds:
		buf.lastDemand, buf.demand, buf.periodEnds = buf.demand, 0, buf.periodEnds+allocationTTL
	}
}

// retireFirst refunds the rest of the current allocation, and replaces it with the next.
func (buf *prefetchBuffer) retireFirst() {
	if a := &buf.allocations[0]; a.remaining > 0 {
		refund := buf.newRefundRequest(a)
		buf.engine.prefetched.work.Go(func() { buf.engine.refundWithRetry(refund) })
	}
	buf.allocations[0], buf.allocations[1] = buf.allocations[1], allocation{}
}

func (buf *prefetchBuffer) newRefundRequest(a *allocation) Request {
	receipt := a.receipt
	receipt.N = a.remaining
	return buf.fetch.newRefundRequest(Shared, buf.fetch.Op.Rules, receipt, a.remaining)
}

// replenish prefetches the demand of half an allocationTTL when less than a quarter's remains. At a steady rate, an
// allocation is therefore consumed within three quarters of its TTL.
func (buf *prefetchBuffer) replenish(now time.Duration, cost int64) {
	if buf.allocations[1].expires != 0 || now < buf.pauseUntil {
		return
	}
	recentDemand := max(buf.demand, buf.lastDemand)
	size := min(recentDemand/2, buf.fetch.Quota.Prefetch)
	if size < 2*cost || buf.allocations[0].remaining > recentDemand/4 {
		return
	}
	// If a key consumes a full allocation within one round trip, two prefetches may overlap. The second starts only
	// when the buffer is empty, so that receive has a free element for each.
	needsSecond := buf.prefetchesInFlight == 1 && buf.allocations[0].remaining == 0 && size < recentDemand/4
	if buf.prefetchesInFlight > 0 && !needsSecond {
		return
	}
	buf.prefetchesInFlight++
	buf.engine.prefetched.work.Go(func() { buf.prefetch(size, cost) })
}

func (buf *prefetchBuffer) prefetch(size, cost int64) {
	e := buf.engine
	c := newCall(e, buf.fetch)
	c.req.Op.N = size
	requestedAt := e.prefetched.now()
	e.execute(context.Background(), c)

	// The store charged the units after requestedAt, and its clock has millisecond resolution.
	a := allocation{remaining: c.detail.Receipt.N, receipt: c.detail.Receipt, expires: requestedAt + min(allocationTTL, duration.FromMillis(c.detail.WindowEndsIn-1))}
	kept := buf.receive(c, &a, requestedAt, cost)
	if !kept && a.remaining > 0 {
		e.refundWithRetry(buf.newRefundRequest(&a))
	}
}

// receive stores an allocation, or reports false if it is unusable.
func (buf *prefetchBuffer) receive(c *call, a *allocation, requestedAt time.Duration, cost int64) bool {
	buf.mu.Lock()
	defer buf.mu.Unlock()
	now := buf.engine.prefetched.now()
	buf.prefetchesInFlight--
	switch {
	case now-requestedAt > allocationTTL/2:
		buf.pauseUntil = now + slowLinkPause
	case a.remaining < 2*cost: // the key is near its limit or banned, or the store has failed
		buf.pauseUntil = now + allocationTTL/4
	}
	if buf.closed || a.remaining == 0 || now >= a.expires {
		return false
	}
	buf.result, buf.nextAvailableIn, buf.resultAt = c.out.Result, c.detail.NextAvailableIn, now
	buf.allocations[1] = *a // unused, since allocations and prefetches in progress never total more than two
	if buf.allocations[0].remaining == 0 {
		buf.retireFirst()
	}
	buf.allocations[0].expires = min(buf.allocations[0].expires, a.expires) // so that they expire in order
	buf.timer.Reset(buf.allocations[0].expires - now)
	return true
}

// tick refunds expired allocations, and closes the buffer if its key is no longer hot.
func (buf *prefetchBuffer) tick() {
	buf.mu.Lock()
	defer buf.mu.Unlock()
	if buf.closed {
		return
	}
	now := buf.engine.prefetched.now()
	buf.advance(now)
	switch {
	case buf.allocations[0].expires != 0:
		buf.timer.Reset(buf.allocations[0].expires - now)
	case max(buf.demand, buf.lastDemand) >= hotKeyCalls/2:
		buf.timer.Reset(allocationTTL)
	default:
		buf.closeLocked()
	}
}

// close refunds all units, and removes the buffer from the cache.
func (buf *prefetchBuffer) close() {
	buf.mu.Lock()
	defer buf.mu.Unlock()
	buf.closeLocked()
}

func (buf *prefetchBuffer) closeLocked() {
	buf.closed = true
	buf.timer.Stop()
	buf.retireFirst()
	buf.retireFirst()
	buf.cell.CompareAndSwap(buf, nil)
}
