// Package batcher sends calls to a shared store. Each server has a queue that groups calls into batches, a watchdog
// that enforces the timeout, and a circuit breaker. A [Backend] makes the round trips and maps keys to servers.
package batcher

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// Errors of a call, besides the context's and algo.ErrFormat.
var (
	ErrUnavailable = errcontext.Errorf("ratelimiter", "the store is unavailable")
	ErrOverloaded  = errcontext.Errorf("ratelimiter", "too many calls are waiting for the store")
	ErrMissingTTL  = errcontext.Errorf("ratelimiter", "the counter had no expiry")
	ErrClosed      = errcontext.Errorf("ratelimiter", "not running")
	// ErrTxUnsupported means that a transaction changed nothing, and that its items must be sent separately.
	ErrTxUnsupported = errcontext.Errorf("ratelimiter", "keys cannot be updated in one transaction")
)

// NewStoreError returns an ErrUnavailable with the text of its cause. It does not wrap the cause, so that a client's
// internal deadline is never mistaken for the caller's.
func NewStoreError(cause string) error { return fmt.Errorf("%w: %s", ErrUnavailable, cause) }

// MaxWeight is the maximum sum of [Backend.Weight] in a batch.
const MaxWeight = 384

// Backend is a shared store. Its methods may block after their context ends.
type Backend interface {
	// Exchange applies each group's operations at most once, and fills in every reply. It returns an error only if the
	// server executed nothing, for a reason that would affect any call.
	Exchange(ctx context.Context, groups []MergedCalls) error
	// Probe returns nil if the server can execute an Exchange.
	Probe(ctx context.Context, node string) error
	// Reconnect is called after each failed probe. It must not block.
	Reconnect()
	// Weight estimates the server's work for op, relative to MaxWeight.
	Weight(op *algo.Op) int
	// Node returns the ID of the server that owns key, or "" if there is only one server.
	Node(key string) string
	// Serves reports whether node still owns any key.
	Serves(node string) bool
}

// Options configures a Batcher.
type Options struct {
	Backend     Backend
	Timeout     func() time.Duration // called at each use, so that it follows reloads
	OnRoundTrip func(time.Duration)
}

// Batcher is safe for concurrent use.
type Batcher struct {
	opts        Options
	syncBackend SyncBackend // nil unless the backend implements it
	// calls is not a global pool, because a channel made in one synctest group cannot be used in another.
	calls        sync.Pool
	defaultQueue *nodeQueue // for the node ""
	byNode       atomic.Pointer[map[string]*nodeQueue]

	ctx    context.Context // canceled when Close has finished waiting
	cancel context.CancelFunc

	mu         sync.Mutex    // orders the start of goroutines with Close, and changes to byNode
	closing    chan struct{} // closed when closed is set
	closed     atomic.Bool
	watchdogs  sync.WaitGroup
	background sync.WaitGroup
}

// New returns a running Batcher.
func New(opts Options) *Batcher {
	b := &Batcher{opts: opts, closing: make(chan struct{})}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.calls.New = func() any { return &Call{done: make(chan error, 1)} }
	b.syncBackend, _ = opts.Backend.(SyncBackend)
	b.defaultQueue = &nodeQueue{batcher: b}
	b.byNode.Store(&map[string]*nodeQueue{"": b.defaultQueue})
	return b
}

// zeroReply clears the items of a pooled call.
var zeroReply Reply

// Do runs one item, or several as one transaction, and fills in their replies. It returns within the timeout. pending
// is not nil if the call failed after it was sent.
func (b *Batcher) Do(ctx context.Context, items []Item) (pending *PendingReply) {
	c, weight := b.calls.Get().(*Call), 0
	c.Items = slices.Grow(c.inline[:0], len(items))[:len(items)]
	for i := range items {
		item := &c.Items[i]
		item.Key, item.Op = items[i].Key, items[i].Op
		item.setReply(&zeroReply)
		weight += b.opts.Backend.Weight(&item.Op)
	}
	c.queue, c.canceled, c.Next = b.queueFor(items[0].Key), ctx.Done(), nil
	c.state.Store(0)

	syncBatch, err := c.queue.enqueue(c, weight, b.canSendSync(ctx, items))
	if syncBatch != nil {
		c.queue.sendSync(syncBatch)
	}
	reusable := err != nil
	if err == nil {
		err = await(ctx, c)
		reusable = err == nil // a sender may still reference a call that failed
	}
	if err != nil && c.state.Load()&stateSent != 0 {
		pending = &c.pending
	}
	for i := range items {
		if err == nil {
			items[i].setReply(&c.Items[i].Reply)
		} else {
			items[i].Reply = Reply{Err: err, InDoubt: pending != nil}
		}
		if syncBatch != nil && items[i].Err != nil {
			items[i].Err = cmp.Or(ctx.Err(), items[i].Err) // a canceled call must not be decided by its policy
		}
	}
	if reusable {
		c.Items, c.queue, c.canceled = nil, nil, nil
		b.calls.Put(c)
	}
	return pending
}

// await blocks until the call finishes or ctx ends. It returns nil if the replies are ready.
func await(ctx context.Context, c *Call) error {
	if c.canceled != nil && len(c.done) == 0 {
		select {
		case err := <-c.done:
			c.queue.callerWoke()
			return err
		case <-c.canceled:
			before := c.state.Or(stateFinished)
			if before&stateFinished == 0 {
				return ctx.Err()
			}
		}
	}
	err := <-c.done
	c.queue.callerWoke()
	return err
}

func (b *Batcher) queueFor(key string) *nodeQueue {
	node := b.opts.Backend.Node(key)
	if node == "" {
		return b.defaultQueue
	}
	if q := (*b.byNode.Load())[node]; q != nil {
		return q
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	byNode := maps.Clone(*b.byNode.Load())
	maps.DeleteFunc(byNode, func(node string, _ *nodeQueue) bool { return node != "" && !b.opts.Backend.Serves(node) })
	if byNode[node] == nil {
		byNode[node] = &nodeQueue{batcher: b, node: node}
	}
	b.byNode.Store(&byNode)
	return byNode[node]
}

// BreakerOpen reports whether calls for any server fail without being sent.
func (b *Batcher) BreakerOpen() bool {
	return b.anyQueue(func(q *nodeQueue) bool { return q.breakerErr != nil })
}

// Failing reports whether the last round trip to any server failed.
func (b *Batcher) Failing() bool {
	return b.anyQueue(func(q *nodeQueue) bool { return q.breakerErr != nil || q.failures > 0 })
}

func (b *Batcher) anyQueue(match func(*nodeQueue) bool) bool {
	for node, q := range *b.byNode.Load() {
		q.mu.Lock()
		found := match(q)
		q.mu.Unlock()
		if found && b.opts.Backend.Serves(node) {
			return true
		}
	}
	return false
}

// Close rejects new calls and waits for those in progress. If ctx ends first, they fail with ErrClosed.
func (b *Batcher) Close(ctx context.Context) {
	b.mu.Lock()
	if !b.closed.Swap(true) {
		close(b.closing)
	}
	b.mu.Unlock()
	defer context.AfterFunc(ctx, b.cancel)()
	b.watchdogs.Wait()
	b.cancel()
	b.background.Wait()
}

// spawn runs f on a goroutine of wg, or reports false if the Batcher is closed.
func (b *Batcher) spawn(wg *sync.WaitGroup, f func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return false
	}
	wg.Go(f)
	return true
}
