package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// execute runs one valid call, or several as one transaction, in the store that they select. It reports false, and
// changes nothing, if several calls cannot form a transaction.
func (e *Engine) execute(ctx context.Context, calls ...*call) (supported bool) {
	if len(calls) > 1 && !e.canTransact(calls) {
		return false
	}
	for _, c := range calls {
		e.lookUp(c)
	}
	calls = withoutSuppressed(calls)
	if len(calls) == 0 {
		return true
	}
	switch c := calls[0]; {
	case c.req.usesSharedStore():
		return e.executeInShared(ctx, calls)
	case c.req.isResetOrUnblock() && e.batcher != nil:
		// Under force_memory the shared store is cleared too, if it is available. Otherwise the ban would return afterwards.
		e.executeInShared(ctx, calls)
		if errors.Is(c.err, batcher.ErrUnavailable) {
			c.err = nil
		}
	default:
		e.executeInMemory(calls)
	}
	return true
}

// canTransact reports whether the calls are on distinct keys of one store that supports transactions.
func (e *Engine) canTransact(calls []*call) bool {
	shared := calls[0].req.usesSharedStore()
	if len(calls) > algo.MaxTxKeys || shared && !e.opts.Shared.SupportsTransactions() {
		return false
	}
	for i, c := range calls {
		sameKey := func(earlier *call) bool { return earlier.req.key() == c.req.key() }
		if c.engine != e || c.req.usesSharedStore() != shared || slices.ContainsFunc(calls[:i], sameKey) {
			return false
		}
	}
	return true
}

// withoutSuppressed returns the calls that still need a store. If the denial cache has denied an enforced call,
// there are none, and the others are marked as skipped.
func withoutSuppressed(calls []*call) []*call {
	isSuppressed := func(c *call) bool { return c.suppressed }
	if !slices.ContainsFunc(calls, isSuppressed) {
		return calls
	}
	denied := slices.IndexFunc(calls, func(c *call) bool { return c.suppressed && c.req.enforced() })
	if denied < 0 {
		return slices.DeleteFunc(slices.Clone(calls), isSuppressed)
	}
	for i, c := range calls {
		c.skipped = i != denied
	}
	return nil
}

// executeAndRecord runs one valid call, from the prefetch buffer if it can, and records its decision.
func (e *Engine) executeAndRecord(ctx context.Context, c *call) {
	if !e.consumePrefetched(&c.req, &c.out, &c.detail) {
		e.execute(ctx, c)
	}
	e.recordCall(c)
}

func (e *Engine) recordCall(c *call) {
	if !c.noWake {
		e.recordDecision(&c.req, &c.out, c.err)
	}
}
