package batcher

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// Item is one operation on one store key, with its Reply.
type Item struct {
	Key string
	Op  algo.Op
	Reply
}

// Reply is the outcome of an Item.
type Reply struct {
	Result algo.Result
	Err    error
	// InDoubt means that the operation may have been applied, at most once, despite Err.
	InDoubt bool
	Detail  algo.ResultDetail // for a quota only
}

// setReply copies from. For a counter it skips Detail, which is most of the bytes, so a counter's Detail may hold
// stale data and must not be read.
func (item *Item) setReply(from *Reply) {
	item.Result, item.Err, item.InDoubt = from.Result, from.Err, from.InDoubt
	if item.Op.Rules != nil {
		item.Detail = from.Detail
	}
}

// Call is one caller's entry in a batch. A Backend fills in the replies of its Items.
type Call struct {
	// Items is one operation, or several on different keys that form one transaction.
	Items []Item
	// Next is the next call in the same MergedCalls.
	Next *Call

	queue    *nodeQueue
	canceled <-chan struct{} // ctx.Done(); the context itself must not be used after the caller returns
	done     chan error
	state    atomic.Uint32
	inline   [1]Item // storage for Items when there is only one
	pending  PendingReply
}

// The bits of Call.state. Each is set once, atomically, so the setter learns whether the other was set first.
const (
	stateSent     = 1 << iota // a sender has included the call in a round trip
	stateFinished             // the caller has received a reply or an error, or its context has ended
)

// Fail sets err on all the call's items.
func (c *Call) Fail(err error, inDoubt bool) {
	for i := range c.Items {
		c.Items[i].Reply = Reply{Err: err, InDoubt: inDoubt}
	}
}

// finish wakes the caller with err, which is nil if the replies are ready. It reports false if the call had already
// finished.
func (c *Call) finish(err error) bool {
	before := c.state.Or(stateFinished)
	if before&stateFinished != 0 {
		return false
	}
	c.queue.waking.Add(1)
	c.done <- err
	return true
}

// deliver passes the replies to the caller, which then reuses the call, or to the PendingReply if the caller has
// returned.
func (c *Call) deliver() {
	if !c.finish(nil) {
		c.pending.reply(c.Items)
	}
}

// markSent marks the call as sent, or reports false if it was canceled or has failed.
func (c *Call) markSent() bool {
	select {
	case <-c.canceled:
		return false
	default:
		return c.state.CompareAndSwap(0, stateSent)
	}
}

// PendingReply is the future reply to a call that was sent, and whose caller then received an error.
type PendingReply struct {
	mu        sync.Mutex
	items     []Item // nil until the reply
	callbacks []func([]Item)
}

// OnReply calls f when the reply arrives, or immediately if it has arrived. f must not block.
func (p *PendingReply) OnReply(f func([]Item)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.items != nil {
		f(p.items)
	} else {
		p.callbacks = append(p.callbacks, f)
	}
}

func (p *PendingReply) reply(items []Item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.items = items
	for _, f := range p.callbacks {
		f(items)
	}
}

// MergedCalls is a list of calls that a Backend runs together: Count equal operations on one key, or one transaction.
type MergedCalls struct {
	First *Call
	Count int

	last     *Call
	previous int // the index of the last group before it on the same key, or noGroup
}

func (g *MergedCalls) join(c *Call) { g.last.Next, g.last, g.Count = c, c, g.Count+1 }

// Fail sets err on every call in the list.
func (g *MergedCalls) Fail(err error, inDoubt bool) {
	for c := g.First; c != nil; c = c.Next {
		c.Fail(err, inDoubt)
	}
}

// IsTransaction reports whether g is one call with several items.
func (g *MergedCalls) IsTransaction() bool { return len(g.First.Items) > 1 }

// RunTransaction applies a transaction's items to the states of their keys, and fills in their replies.
func (c *Call) RunTransaction(states []*algo.State, at algo.ClockReading) []algo.TxOp {
	ops := slices.Grow([]algo.TxOp(nil), len(c.Items))
	for i := range c.Items {
		item := &c.Items[i]
		item.Reply = Reply{}
		ops = append(ops, algo.TxOp{Op: &item.Op, State: states[i], Result: &item.Result, Detail: &item.Detail})
	}
	algo.Transact(ops, at)
	return ops
}
