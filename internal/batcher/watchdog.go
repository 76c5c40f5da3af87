package batcher

import (
	"fmt"
	"runtime"
	"time"
)

const (
	ticksPerTimeout = 16
	maxTick         = 50 * time.Millisecond
	// unresponsiveTicks is the number of ticks with no reply after which the server counts as unresponsive.
	unresponsiveTicks = 8
)

func tickInterval(timeout time.Duration) time.Duration { return min(timeout/ticksPerTimeout, maxTick) }

// runWatchdog enforces the timeout while the queue is not idle, so that no call needs a timer.
//
// A call can be late because the server is unresponsive, which triggers the store-error policy, or because the server
// or this process is overloaded, which must not. Elapsed time cannot tell these apart: in a starved process a reply
// stays unread until its reader is scheduled. So each tick calls runtime.Gosched, and the breaker opens only after
// unresponsiveTicks ticks with no reply.
func (q *nodeQueue) runWatchdog() {
	closing := q.batcher.closing
	for {
		timeout := q.batcher.opts.Timeout()
		tick := tickInterval(timeout)
		ticked := false
		select {
		case <-time.After(tick):
			ticked = true
			runtime.Gosched()
		case <-closing: // Close must not wait out a tick of an idle queue
			closing = nil
		case <-q.batcher.ctx.Done():
		}

		q.mu.Lock()
		if q.batcher.ctx.Err() != nil {
			q.abandon(ErrClosed)
		} else if ticked {
			q.expire(timeout, tick)
			q.dispatch()
		}
		done := q.idle()
		q.watchdogRunning = !done
		q.mu.Unlock()
		if done {
			return
		}
	}
}

// expire fails the calls that would exceed the timeout by the next tick. q.mu is held.
func (q *nodeQueue) expire(timeout, tick time.Duration) {
	q.ticks++
	now := time.Now()
	expired := func(b *batch) bool { return now.Sub(b.createdAt)+tick >= timeout }
	queued := 0
	for queued < len(q.queued) && expired(q.queued[queued]) {
		queued++
	}
	anyExpired := queued > 0 || len(q.inFlight) > 0 && expired(q.inFlight[0])
	if !anyExpired {
		return
	}

	// A server that has replied within the timeout is overloaded, not unresponsive. The margin is two ticks, not one,
	// to cover calls that were queued just before its last reply.
	serverResponsive := now.Sub(q.lastReplyAt) < timeout-2*tick
	if serverResponsive {
		q.failQueued(queued, ErrOverloaded)
		for _, b := range q.inFlight {
			if expired(b) {
				b.fail(ErrOverloaded)
			}
		}
	} else if q.ticks >= unresponsiveTicks {
		err := NewStoreError(fmt.Sprint("no reply within ", timeout))
		q.openBreaker(err)
		q.abandon(err)
	}
}
