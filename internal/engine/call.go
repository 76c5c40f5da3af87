package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/engine/bans"
	"github.com/ratelimiter/ratelimiter/internal/engine/denials"
)

// callResult is a request and its outcome: the part of a call that a reservation keeps. It holds the request by value,
// so that the caller's copy stays on its stack.
type callResult struct {
	engine *Engine
	req    Request
	out    Outcome
	err    error

	pending      *batcher.PendingReply // set if the call failed after it was sent
	pendingIndex int                   // of the request's item in that reply
}

// call is a request in progress.
type call struct {
	callResult
	detail   algo.ResultDetail
	memoryOp algo.Op // the operation for the memory table

	noWake     bool // it must not wake waiters
	suppressed bool // the denial cache denied it without a round trip
	skipped    bool // it has not run yet, or will not because another call in its transaction was rejected

	denialLookup denials.Lookup
	banLookup    bans.Lookup
}

func newCall(e *Engine, req Request) *call { return &call{engine: e, req: req} }

// callList is a pooled list of calls. Allocating them would double the time of a Reserve in memory.
type callList struct {
	calls []*call
}

var callLists = sync.Pool{New: func() any { return new(callList) }}

func getCallList() *callList { return callLists.Get().(*callList) }

func (l *callList) add(e *Engine, req *Request) *call {
	n := len(l.calls)
	if n < cap(l.calls) && l.calls[:n+1][n] != nil {
		l.calls = l.calls[:n+1]
	} else {
		l.calls = append(l.calls, new(call))
	}
	c := l.calls[n]
	c.engine, c.req = e, *req
	return c
}

// release returns the list to the pool. Its calls must not be used afterwards.
func (l *callList) release() {
	for _, c := range l.calls {
		*c = call{}
	}
	l.calls = l.calls[:0]
	callLists.Put(l)
}

// charged reports whether the request is an attempt that consumed units.
func (r *callResult) charged() bool {
	return r.err == nil && r.out.Allowed && r.out.CountedIn != NoStore
}

// newRefundRequest returns the request that refunds n units, in the store and under the rules that counted them.
func (r *callResult) newRefundRequest(receipt algo.Receipt, n int64) Request {
	return r.req.newRefundRequest(r.out.CountedIn, r.req.AppliedOp(&r.out).Rules, receipt, n)
}

// mustRefund reports whether a quota's attempt did not admit its caller, and so must cost nothing.
func (c *call) mustRefund(ctx context.Context) bool {
	if c.req.Quota == nil || !c.req.Op.Kind.IsAttempt() {
		return false
	}
	canceledUnenforced := !c.req.enforced() && ctx.Err() != nil
	return c.rejects() || canceledUnenforced
}

// rejects reports whether the call denies or fails its caller.
func (c *call) rejects() bool {
	return !c.skipped && c.req.Op.Kind.IsAttempt() && c.req.enforced() && (c.err != nil || !c.out.Allowed)
}

// unsent reports whether the call failed before it was sent, so that it can be retried.
func (c *call) unsent() bool {
	return !c.out.InDoubt && (errors.Is(c.err, batcher.ErrUnavailable) || errors.Is(c.err, batcher.ErrOverloaded))
}
