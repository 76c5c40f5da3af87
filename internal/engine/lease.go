package engine

import (
	"context"
	"time"
	"weak"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/duration"
)

const (
	// renewalsPerLease allows one renewal to fail before the lease expires.
	renewalsPerLease = 3
	// leaseRetryInterval is the delay before a failed renewal or release is retried.
	leaseRetryInterval = 250 * time.Millisecond
)

// lease renews a reservation's permits until it is settled or garbage collected. It uses a timer, and no goroutine.
type lease struct {
	engine   *Engine
	provider RuleProvider
	owner    weak.Pointer[Reservation]

	// mu is held during a renewal, so that a renewal cannot be applied after the release.
	mu        chanMutex
	renewal   Request
	timer     *time.Timer
	inMemory  bool      // the memory table holds the permits
	expiresAt time.Time // the latest time at which a store would expire the permits
	stopped   bool      // renewals have ended
	released  bool      // the release has been applied
}

// chanMutex is a mutex that may be held during a round trip. Blocking on a sync.Mutex would stop the fake clock of
// synctest, and a delayed reply would never arrive.
type chanMutex chan struct{}

func (l chanMutex) Lock()   { l <- struct{}{} }
func (l chanMutex) Unlock() { <-l }

func (l chanMutex) tryLockFor(d time.Duration) bool {
	select {
	case l <- struct{}{}:
		return true
	default:
	}
	select {
	case l <- struct{}{}:
		return true
	case <-time.After(d):
		return false
	}
}

// beginAcquiring registers an attempt on permits with each engine concerned, and returns the engines that must be told
// when it ends.
func (r *Reservation) beginAcquiring() (engines []*Engine) {
	for i := range r.charges {
		c := &r.charges[i]
		if !c.req.Op.Rules.LimitsConcurrency() {
			continue
		}
		added := c.engine.leases.addAcquirer()
		if added {
			engines = append(engines, c.engine)
		}
	}
	return engines
}

// startLeases starts renewing the permits of an admitted reservation.
func (r *Reservation) startLeases() {
	for i := range r.charges {
		c := &r.charges[i]
		holdsPermits := !c.settled && !c.unenforced && c.req.Op.Rules.LimitsConcurrency()
		if holdsPermits {
			c.lease = c.engine.startLease(r, c)
			c.lease.releaseOnLateReply(c.pending)
		}
	}
}

func (e *Engine) startLease(owner *Reservation, c *reservedCharge) *lease {
	l := &lease{engine: e, provider: c.provider, owner: weak.Make(owner), mu: make(chanMutex, 1), renewal: c.req.clone()}
	l.renewal.Op.Kind, l.renewal.Op.Args = algo.Renew, &algo.OpArgs{Holder: c.req.Op.Args.Holder}
	e.leases.setActive(l, true)
	l.mu.Lock()
	l.timer = time.AfterFunc(l.recordRenewal(&c.callResult), l.tick)
	l.mu.Unlock()
	if e.closed.Load() {
		l.release(context.Background()) // Close may have stopped waiting for this attempt
	}
	return l
}

// recordRenewal records the call that acquired or renewed the permits, and returns the delay until the next renewal.
func (l *lease) recordRenewal(c *callResult) time.Duration {
	ttl := duration.FromMillis(c.req.Op.Rules.Rules[0].Lease)
	l.inMemory = l.inMemory || c.out.CountedIn == Memory
	l.expiresAt = time.Now().Add(ttl)
	if c.err != nil || c.out.Degraded {
		return min(ttl/renewalsPerLease, leaseRetryInterval)
	}
	return ttl / renewalsPerLease
}

// tick renews the permits, or retries their release.
func (l *lease) tick() {
	l.mu.Lock()
	if l.stopped {
		l.mu.Unlock()
		l.release(context.Background())
		return
	}
	defer l.mu.Unlock()
	if l.owner.Value() == nil {
		l.engine.leases.setActive(l, false) // it can never be settled, so the permits expire as a crashed holder's do
		return
	}
	if current := l.provider.Current(l.renewal.Key); current.Rules.LimitsConcurrency() {
		current.InitRequest(&l.renewal, algo.Renew, l.renewal.Key, l.renewal.Op.N)
	}
	c := newCall(l.engine, l.renewal)
	l.engine.execute(context.Background(), c)
	l.releaseOnLateReply(c.pending)
	l.timer.Reset(l.recordRenewal(&c.callResult))
}

// stop ends the renewals, and returns the request that releases the permits, if one is needed. If a renewal is in
// progress for too long, it releases them in the background instead.
func (l *lease) stop() (release Request, needed bool) {
	locked := l.mu.tryLockFor(l.engine.timeout() / 8)
	if !locked {
		go func() {
			l.mu.Lock()
			l.stopped = true
			l.timer.Reset(0) // tick does the release
			l.mu.Unlock()
		}()
		return release, false
	}
	defer l.mu.Unlock()
	l.stopped = true
	l.timer.Stop()
	if l.released {
		return release, false
	}
	newRelease := func(store StoreKind) Request {
		return l.renewal.newRefundRequest(store, l.renewal.Op.Rules, algo.Receipt{}, l.renewal.Op.N)
	}
	if l.engine.batcher == nil || l.renewal.Settings.MemoryPrimary {
		return newRelease(Memory), true
	}
	if l.inMemory {
		l.inMemory = false
		l.engine.executeAndRecord(context.Background(), newCall(l.engine, newRelease(Memory)))
	}
	return newRelease(Shared), true
}

// recordRelease records the result of the request from stop. A release is idempotent, so a failed one is retried until
// the permits have expired.
func (l *lease) recordRelease(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released = l.released || err == nil || l.engine.closed.Load() || time.Now().After(l.expiresAt)
	if l.released {
		l.engine.leases.setActive(l, false)
	} else {
		l.timer.Reset(leaseRetryInterval)
	}
}

func (l *lease) release(ctx context.Context) {
	release, needed := l.stop()
	if needed {
		c := newCall(l.engine, release)
		l.engine.executeAndRecord(ctx, c)
		l.recordRelease(c.err)
	}
}

// releaseOnLateReply repeats the release if an acquisition or renewal that timed out is applied after it.
func (l *lease) releaseOnLateReply(pending *batcher.PendingReply) {
	if pending != nil {
		pending.OnReply(func([]batcher.Item) { go l.onLateReply() })
	}
}

func (l *lease) onLateReply() {
	l.mu.Lock()
	stopped := l.stopped
	l.released = false
	l.mu.Unlock()
	if stopped {
		l.release(context.Background())
	}
}
