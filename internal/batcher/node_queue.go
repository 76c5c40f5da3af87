package batcher

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// baseInFlight is the number of batches that may be in flight to a low-latency server.
	baseInFlight = 3
	// When a round trip takes slowRoundTrip or longer, baseInFlight applies only once lightLoadCalls calls are in
	// flight.
	slowRoundTrip  = 500 * time.Microsecond
	lightLoadCalls = 16
	// The timeout divided by pacingIntervals is the interval between additional batches on a slow link.
	pacingIntervals = 32
	// minBatchSize is the approximate number of calls whose cost equals that of one round trip.
	minBatchSize = 16
	// maxQueue is the number of batches that may be queued for one server.
	maxQueue = 2048
)

// nodeQueue is the batch queue of one server. A batch never waits for a timer or for future calls, only for capacity
// in flight and for callers that are already runnable.
type nodeQueue struct {
	batcher *Batcher
	node    string
	// waking counts the callers that have received a reply and have not been scheduled yet.
	waking atomic.Int64

	mu       sync.Mutex
	queued   []*batch // oldest first; calls join the last
	inFlight []*batch // oldest first
	starting bool     // a sender goroutine is about to dequeue a batch

	watchdogRunning bool          // the watchdog is running
	lastReplyAt     time.Time     // time of the last reply, or at which the queue stopped being idle
	ticks           int           // watchdog ticks since lastReplyAt
	rtt             time.Duration // of the last round trip

	failures   int   // consecutive failed round trips
	breakerErr error // set while the breaker is open
}

// enqueue adds c to the queue. The caller must send a non-nil batch with sendSync.
func (q *nodeQueue) enqueue(c *Call, weight int, allowSync bool) (syncBatch *batch, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.batcher.closed.Load() {
		return nil, ErrClosed
	}
	if q.breakerErr != nil {
		return nil, q.breakerErr
	}
	joined := len(q.queued) > 0 && q.queued[len(q.queued)-1].add(c, weight)
	if joined {
		// Pacing reads the clock, so it is checked only for a new batch and on watchdog ticks.
		if len(q.inFlight) < baseInFlight {
			q.dispatch()
		}
		return nil, nil
	}

	if len(q.queued) == maxQueue {
		return nil, ErrOverloaded
	}
	q.watchdogRunning = q.watchdogRunning || q.batcher.spawn(&q.batcher.watchdogs, q.runWatchdog)
	if !q.watchdogRunning {
		return nil, ErrClosed
	}
	b := newBatch()
	b.add(c, weight)
	if q.idle() {
		q.lastReplyAt, q.ticks = b.createdAt, 0
	}
	if allowSync && q.trySendSync(b) {
		return b, nil
	}
	q.queued = append(q.queued, b)
	q.dispatch()
	return nil, nil
}

func (q *nodeQueue) idle() bool { return len(q.queued) == 0 && len(q.inFlight) == 0 }

// dispatch starts a sender if a batch is ready. q.mu is held.
//
// Callers that a reply has just woken usually call again immediately. Sending the first of them alone would waste a
// round trip, and sending all of them together would leave the server and this process alternately idle. So while
// callers are waking, a batch is sent once it holds its share of all the callers.
func (q *nodeQueue) dispatch() {
	if q.starting || len(q.queued) == 0 || !q.canSend() {
		return
	}
	if waking := int(q.waking.Load()); waking > 0 && len(q.queued) == 1 {
		callers := waking + len(q.queued[0].calls) + q.callsInFlight()
		if len(q.queued[0].calls) < max(callers/baseInFlight, minBatchSize) {
			return
		}
	}
	q.starting = true
	go q.send()
}

// canSend reports whether another batch may be sent now.
//
// A few in-flight batches saturate a nearby server, and more would only make batches smaller. But if a round trip
// takes most of the timeout, a batch that waits for another to complete times out. So additional batches are sent at a
// fixed interval, and full ones may catch up with that schedule.
func (q *nodeQueue) canSend() bool {
	n := len(q.inFlight)
	if n < baseInFlight || q.lightlyLoaded() {
		return true
	}
	now, interval := time.Now(), q.batcher.opts.Timeout()/pacingIntervals
	paced := now.Sub(q.inFlight[n-1].sentAt) >= interval
	catchingUp := len(q.queued) > 1 && n < baseInFlight+int(now.Sub(q.inFlight[0].sentAt)/interval)
	return (paced || catchingUp) && n < baseInFlight+pacingIntervals
}

// lightlyLoaded reports whether batching would add much latency and save little work. At 2,000 calls a second over a 1
// ms link, it would raise the p99 by half. It is always false for a backend that is not a [SyncBackend], such as a
// database, where each round trip costs a commit.
func (q *nodeQueue) lightlyLoaded() bool {
	return q.batcher.syncBackend != nil && q.rtt >= slowRoundTrip && q.callsInFlight() < lightLoadCalls
}

func (q *nodeQueue) callsInFlight() (n int) {
	for _, b := range q.inFlight {
		n += len(b.calls)
	}
	return n
}

// callerWoke is called by each caller that received a reply, once it is scheduled.
func (q *nodeQueue) callerWoke() {
	stillWaking := q.waking.Add(-1)
	if stillWaking == 0 {
		q.mu.Lock()
		q.dispatch()
		q.mu.Unlock()
	}
}

// send makes the round trip of the oldest batch. It runs on its own goroutine because a backend may block past any
// deadline.
func (q *nodeQueue) send() {
	b := q.dequeue()
	if b == nil {
		return
	}
	var err error
	b.merge()
	if len(b.groups) > 0 {
		err = q.batcher.opts.Backend.Exchange(q.batcher.ctx, b.groups)
	}
	q.complete(b, err)
}

// complete removes a batch from the in-flight list, and delivers its replies.
func (q *nodeQueue) complete(b *batch, err error) {
	now, wasSent := time.Now(), len(b.groups) > 0
	if wasSent && err == nil {
		q.batcher.opts.OnRoundTrip(now.Sub(b.sentAt))
	}

	q.mu.Lock()
	if err != nil && q.batcher.ctx.Err() != nil {
		b.fail(ErrClosed) // Close interrupted it, which is not a store error and must not trigger a policy
	}
	if i := slices.Index(q.inFlight, b); i >= 0 { // otherwise the watchdog has abandoned it
		q.inFlight = slices.Delete(q.inFlight, i, i+1)
		aborted := b.failed && b.syncClient != nil
		if wasSent && !aborted {
			q.lastReplyAt, q.ticks, q.rtt = now, 0, now.Sub(b.sentAt)
			q.recordRoundTrip(err)
		}
	}
	// Count the whole batch as waking before delivering any reply. Otherwise the first caller to wake could see zero
	// and send a batch of one.
	pending := int64(len(b.calls))
	q.waking.Add(pending)
	q.dispatch()
	q.mu.Unlock()

	b.deliver()
	b.recycle()
	q.waking.Add(1 - pending)
	q.callerWoke()
}

// dequeue moves the oldest batch that can still meet its timeout to the in-flight list, or returns nil if there is
// none. In a backlog, sending a batch that cannot would charge callers that then receive an error, and delay the next
// batch.
func (q *nodeQueue) dequeue() *batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.starting = false
	if len(q.queued) == 0 {
		return nil
	}
	now := time.Now()
	if len(q.queued) > 1 {
		timeout := q.batcher.opts.Timeout()
		slack := timeout - tickInterval(timeout) - q.rtt
		oldest := now.Add(-slack * 3 / 4)
		expired := 0
		for expired < len(q.queued)-1 && q.queued[expired].createdAt.Before(oldest) {
			expired++
		}
		// If no reply has arrived since they were queued, the server may be unresponsive, and their policy would
		// apply. The next reply or the watchdog decides.
		noReplySince := expired > 0 && len(q.inFlight) >= baseInFlight && !q.lastReplyAt.After(q.queued[expired-1].createdAt)
		if noReplySince {
			return nil
		}
		q.failQueued(expired, ErrOverloaded)
	}
	b := q.queued[0]
	b.sentAt = now
	q.queued = slices.Delete(q.queued, 0, 1)
	q.inFlight = append(q.inFlight, b)
	q.dispatch()
	return b
}

// failQueued fails the oldest n batches with err, without sending them.
func (q *nodeQueue) failQueued(n int, err error) {
	for _, b := range q.queued[:n] {
		b.fail(err)
	}
	q.queued = slices.Delete(q.queued, 0, n)
}

// abandon fails every call with err, and stops counting the in-flight batches.
func (q *nodeQueue) abandon(err error) {
	q.failQueued(len(q.queued), err)
	for _, b := range q.inFlight {
		b.fail(err)
	}
	q.inFlight = nil
}
