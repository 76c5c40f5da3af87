package batcher

import (
	"context"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// An unbatched call is one that finds its queue idle. It gains nothing from a sender goroutine, and would pay for it
// with two handoffs between threads, so its caller makes the round trip itself if the backend has a SyncClient.
//
// The batch is in flight like any other, and the watchdog enforces its deadline, the store timeout, by aborting the
// client. A socket deadline could not tell an unresponsive server from a process that is starved of CPU.

// SyncBackend is a Backend whose round trips are cheap, and that may have a synchronous client.
type SyncBackend interface {
	// SyncClient returns a client that is ready for one Exchange, or nil. It must not block.
	// It is never called while an Exchange that has not been aborted is in progress.
	SyncClient() SyncClient
}

// SyncClient makes a round trip on the calling goroutine.
type SyncClient interface {
	// Exchange is [Backend.Exchange]. It blocks until the reply arrives or Abort is called.
	Exchange(groups []MergedCalls) error
	// Abort closes the client's connection, which loses the reply. It must not block.
	Abort()
}

// canSendSync reports whether a call may use a SyncClient, which ignores ctx and loses a reply that follows the timeout.
func (b *Batcher) canSendSync(ctx context.Context, items []Item) bool {
	if b.syncBackend == nil {
		return false
	}
	for i := range items {
		if needsLateReply(&items[i].Op) {
			return false
		}
	}
	deadline, hasDeadline := ctx.Deadline()
	return !hasDeadline || time.Until(deadline) >= b.opts.Timeout()
}

// needsLateReply reports whether losing a late reply could lock a key out, or leak permits or prefetched units.
func needsLateReply(op *algo.Op) bool {
	return op.Rules != nil && (op.Kind == algo.Prefetch || op.Rules.LimitsConcurrency() || op.Rules.LongestLockout() > 0)
}

// trySendSync puts a new batch in flight on the SyncClient, and reports whether it did. q.mu is held.
func (q *nodeQueue) trySendSync(b *batch) bool {
	if q.node != "" || !q.idle() || q.waking.Load() > 0 {
		return false
	}
	b.syncClient = q.batcher.syncBackend.SyncClient()
	if b.syncClient == nil {
		return false
	}
	b.sentAt, q.inFlight = b.createdAt, append(q.inFlight, b)
	return true
}

// sendSync makes the round trip of a batch that trySendSync accepted.
func (q *nodeQueue) sendSync(b *batch) {
	var err error
	b.merge()
	if len(b.groups) > 0 {
		err = b.syncClient.Exchange(b.groups)
	}
	q.complete(b, err)
}
