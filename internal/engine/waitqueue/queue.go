// Package waitqueue keeps the waiters of a process in one FIFO queue for each key.
//
// Initially only the first waiter is active, that is, may send a request to the store. If it is allowed and units
// remain, as many waiters as those units cover become active concurrently. If it is denied, it sleeps and retries
// while the others stay pending.
package waitqueue

import (
	"container/list"
	"strings"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// Queues holds a queue for each key that has waiters. The zero value is ready to use.
type Queues struct {
	mu    sync.Mutex
	byKey map[algo.Key]*queue
}

type queue struct {
	key          algo.Key
	lastSequence int64
	pending      list.List // of *Waiter, in arrival order
	// Active waiters have a request in progress, or one of them is sleeping.
	activeCount, activeCost int64
	sleeper                 *Waiter
	remaining               int64 // remaining units in the store's most recent reply
	attemptCount            int64 // attempts started so far
	remainingAsOf           int64 // attemptCount when remaining was set
	wakePending             bool  // Wake was called with no sleeper, so the next sleeper must retry immediately
}

// Waiter is an entry in a queue.
type Waiter struct {
	// Ready is signaled when the waiter becomes active and, while it sleeps, when it should retry early.
	Ready chan struct{}

	queue    *queue
	cost     int64
	sequence int64         // arrival order
	attempt  int64         // the value of queue.attemptCount after its latest attempt started
	element  *list.Element // in queue.pending; nil while the waiter is active
}

// Join appends a waiter to the queue of key. The caller must call Leave.
func (qs *Queues) Join(key algo.Key, cost int64) *Waiter {
	w := &Waiter{Ready: make(chan struct{}, 1), cost: cost}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	w.queue = qs.byKey[key]
	if w.queue == nil {
		if qs.byKey == nil {
			qs.byKey = map[algo.Key]*queue{}
		}
		key.Name = strings.Clone(key.Name) // the queue outlives this waiter, whose key may alias a reused buffer
		w.queue = &queue{key: key}
		qs.byKey[key] = w.queue
	}
	w.queue.lastSequence++
	w.sequence, w.element = w.queue.lastSequence, w.queue.pending.PushBack(w)
	w.queue.activateWaiters()
	return w
}

// activateWaiters activates the first pending waiter if none is active, and then as many as the remaining units cover.
func (q *queue) activateWaiters() {
	for q.pending.Len() > 0 {
		w := q.pending.Front().Value.(*Waiter)
		if q.activeCount > 0 && q.activeCost+w.cost > q.remaining {
			return
		}
		q.pending.Remove(w.element)
		w.element, q.activeCount, q.activeCost = nil, q.activeCount+1, q.activeCost+w.cost
		q.startAttempt(w)
		w.signal()
	}
}

func (q *queue) startAttempt(w *Waiter) {
	q.attemptCount++
	w.attempt = q.attemptCount
}

// updateRemaining records the reply to the attempt of w. Concurrent attempts finish in any order, so only an attempt that
// started after q.remaining was set may raise it.
func (q *queue) updateRemaining(w *Waiter, remaining int64) {
	if remaining <= q.remaining || w.attempt > q.remainingAsOf {
		q.remaining, q.remainingAsOf = remaining, q.attemptCount
	}
}

func (w *Waiter) signal() {
	select {
	case w.Ready <- struct{}{}:
	default:
	}
}

// Denied records that w was denied, and reports whether w should sleep and then retry. If not, w is pending again at
// its original position, and must wait for Ready.
func (qs *Queues) Denied(w *Waiter) (shouldSleep bool) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := w.queue
	q.updateRemaining(w, 0)
	successor := q.pending.Front()
	for successor != nil && successor.Value.(*Waiter).sequence < w.sequence {
		successor = successor.Next()
	}
	if q.activeCount == 1 && successor == q.pending.Front() {
		if q.wakePending {
			w.signal()
		}
		q.sleeper, q.wakePending = w, false
		q.startAttempt(w)
		return true
	}
	q.activeCount, q.activeCost = q.activeCount-1, q.activeCost-w.cost
	if successor == nil {
		w.element = q.pending.PushBack(w)
	} else {
		w.element = q.pending.InsertBefore(w, successor)
	}
	q.activateWaiters()
	return false
}

// Leave removes w from its queue. remaining is the number of units left after w was allowed, or 0 if it was not.
func (qs *Queues) Leave(w *Waiter, remaining int64) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := w.queue
	if w.element != nil {
		q.pending.Remove(w.element)
	} else {
		q.activeCount, q.activeCost, q.sleeper = q.activeCount-1, q.activeCost-w.cost, nil
		q.updateRemaining(w, remaining)
	}
	q.activateWaiters()
	if q.activeCount == 0 {
		delete(qs.byKey, q.key)
	}
}

// Wake makes the sleeping waiter of key retry immediately.
func (qs *Queues) Wake(key algo.Key) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q := qs.byKey[key]; q != nil {
		q.wake()
	}
}

// WakeAll is Wake for every key.
func (qs *Queues) WakeAll() {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for _, q := range qs.byKey {
		q.wake()
	}
}

func (q *queue) wake() {
	if q.sleeper != nil {
		q.sleeper.signal()
	} else {
		q.wakePending = true
	}
}
