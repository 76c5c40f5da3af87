package engine

import (
	"errors"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/engine/memstore"
)

var errMemoryFull = errors.New("ratelimiter: the memory table is full: raise memory_max_entries")

func (r *Request) key() algo.Key { return algo.Key{Namespace: r.Namespace.ID, Name: r.Key} }

// applyMemoryResult completes an outcome from the memory table's result.
func (e *Engine) applyMemoryResult(req *Request, op *algo.Op, out *Outcome) error {
	switch {
	case e.closed.Load():
		// Close empties the table, so the result may be based on lost counts.
		out.Result = algo.Result{}
		return batcher.ErrClosed
	case out.Reason == algo.MemoryFull:
		return e.applyFullPolicy(req, op, out)
	case !op.Kind.IsAttempt():
		e.stats.OtherMemoryCalls.Add(1)
	}
	out.CountedIn = Memory
	return nil
}

func (e *Engine) applyFullPolicy(req *Request, op *algo.Op, out *Outcome) error {
	e.stats.OtherMemoryCalls.Add(1)
	e.memoryFull.record(errMemoryFull)
	switch {
	case !op.Kind.IsAttempt():
		return errMemoryFull
	case req.memoryLimits().WhenFull == FullAllow:
		e.stats.FullAllowed.Add(1)
		out.Result = uncounted(op)
	default:
		e.stats.FullDenied.Add(1)
		out.Limit, out.ResetIn = capacity(op), out.RetryAfter
	}
	return nil
}

// prepareMemoryOp sets c.memoryOp, or decides the call without the memory table and reports true.
func (e *Engine) prepareMemoryOp(c *call) (decided bool) {
	op := &c.memoryOp
	*op = c.req.Op
	if c.out.Degraded {
		*op = c.req.FallbackOp()
	}
	op.Shadow = !c.req.enforced()
	switch {
	case !op.Kind.ChecksLimit() || op.Kind == algo.Inspect:
		return false
	case c.banLookup.Banned():
		c.out.Result = c.banLookup.Denial()
	case op.Rules != nil && op.Cost() > op.Rules.Capacity():
		// The cost exceeds this replica's divided limit, and may be allowed after recovery.
		const retry = 1000 // milliseconds
		c.out.Result = algo.Result{Reason: algo.OverLimit, Limit: op.Rules.Capacity(), RetryAfter: retry, ResetIn: retry}
	default:
		return false
	}
	c.err = nil
	return true
}

// cacheLocalBans caches the bans that a call created in memory, so that they are restored to the shared store later.
func (e *Engine) cacheLocalBans(c *call, op *algo.Op) {
	if e.bans == nil || op.Rules == nil {
		return
	}
	var created algo.Bans
	switch {
	case c.detail.Lifted:
		c.banLookup.LiftLockout(c.req.Settings.Timeout)
	case op.Kind == algo.Block:
		c.banLookup.LiftBlock(c.req.Settings.Timeout)
		created.Block.Left = op.N
	case op.Kind == algo.Pause && op.N > c.banLookup.Bans.Block.Left:
		created.Block.Left = op.N
	case op.Kind.CountsDenials() && op.Rules == c.req.Quota.Rules && justTripped(&c.detail.Bans.Lockout, op.Rules):
		// Only a lockout under the full limit is cached. One under a limit divided by fallback_divisor ends with the
		// outage.
		created.Lockout = c.detail.Bans.Lockout
	}
	c.banLookup.AddLocal(created, &c.out.Result, c.req.Settings.Memory.MaxEntries)
}

// justTripped reports whether a lockout has only just begun. An older one in the memory table may have been lifted
// since, and must not be cached again.
func justTripped(l *algo.Lockout, rules *algo.RuleSet) bool {
	rule := rules.LockoutRuleIndex(l)
	return rule >= 0 && l.Left >= max(l.Length, rules.Rules[rule].Lockout)
}

// executeInMemory is execute on the memory table: in an outage, under force_memory, or with no shared store.
func (e *Engine) executeInMemory(calls []*call) {
	const inline = 4 // lists of this length stay on the stack
	pending, keys, ops := make([]*call, 0, inline), make([]algo.Key, 0, inline), make([]algo.TxOp, 0, inline)
	for _, c := range calls {
		c.skipped = !e.prepareMemoryOp(c)
		if c.skipped {
			pending, keys = append(pending, c), append(keys, c.req.key())
			ops = append(ops, algo.TxOp{Op: &c.memoryOp, Result: &c.out.Result, Detail: &c.detail})
		}
	}

	// A key that does not fit in the table is decided alone, and the others are retried without it.
	for len(pending) > 0 && firstRejection(calls) == nil {
		at, full := e.transactInMemory(keys, ops, pending[0].req.maxEntries())
		for i, c := range pending {
			if full == memstore.AllFit || i == full {
				e.completeInMemory(c, at)
			}
		}
		if full == memstore.AllFit {
			return
		}
		pending, keys, ops = slices.Delete(pending, full, full+1), slices.Delete(keys, full, full+1), slices.Delete(ops, full, full+1)
	}
}

// transactInMemory is [memstore.Table.Transact]. A single operation needs no lock ordering, and may be on a counter.
func (e *Engine) transactInMemory(keys []algo.Key, ops []algo.TxOp, maxEntries int) (at int64, full int) {
	if len(ops) == 1 {
		return e.memory.Apply(keys[0], ops[0].Op, maxEntries, ops[0].Result, ops[0].Detail), memstore.AllFit
	}
	return e.memory.Transact(keys, ops, maxEntries)
}

func (e *Engine) completeInMemory(c *call, at int64) {
	storeErr := c.err
	c.skipped, c.out.At = false, at
	c.err = e.applyMemoryResult(&c.req, &c.memoryOp, &c.out)
	e.cacheLocalBans(c, &c.memoryOp)
	if storeErr != nil && c.req.setsBlock() {
		c.err = storeErr // the block applies here, but the caller must know that no other replica has it
	}
}
