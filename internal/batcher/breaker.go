package batcher

import (
	"context"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/async"
)

const (
	// maxFailures is the number of consecutive failed round trips that opens the breaker. A server that is
	// unresponsive for the whole timeout opens it immediately.
	maxFailures   = 3
	probeInterval = 100 * time.Millisecond
)

// recordRoundTrip counts consecutive failures. q.mu is held.
func (q *nodeQueue) recordRoundTrip(err error) {
	if err == nil {
		q.failures = 0
		return
	}
	q.failures++
	if q.failures >= maxFailures {
		q.openBreaker(err)
	}
}

// openBreaker fails the queued calls and later ones with err, until a probe succeeds. q.mu is held.
func (q *nodeQueue) openBreaker(err error) {
	if q.breakerErr == nil {
		q.batcher.spawn(&q.batcher.background, q.probe)
	}
	q.breakerErr = err
	q.failQueued(len(q.queued), err)
}

// probe closes the breaker when the server passes a probe or no longer owns any key.
func (q *nodeQueue) probe() {
	b, backend := q.batcher, q.batcher.opts.Backend
	for backend.Serves(q.node) {
		err, replied := async.RunWithTimeout(b.ctx, b.opts.Timeout(), func(ctx context.Context) error { return backend.Probe(ctx, q.node) })
		if replied && err == nil {
			break
		}
		if replied {
			q.mu.Lock()
			q.breakerErr = err
			q.mu.Unlock()
		}
		backend.Reconnect()
		running := async.Sleep(b.ctx, probeInterval)
		if !running {
			return
		}
	}
	q.mu.Lock()
	q.breakerErr, q.failures = nil, 0
	q.mu.Unlock()
}
