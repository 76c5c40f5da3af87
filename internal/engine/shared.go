package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// lookUp reads the denial and ban caches for the call's key.
func (e *Engine) lookUp(c *call) {
	if e.batcher == nil {
		return
	}
	req := &c.req
	c.denialLookup = e.denials.Lookup(req.Namespace.ID, req.Key)
	if req.Quota == nil {
		return
	}
	c.suppressed = req.Op.Kind.CountsDenials() && req.usesSharedStore() && c.denialLookup.Suppressed(&req.Op, &c.out.Result)
	if !c.suppressed {
		e.bans.Lookup(req.key(), req.Op.Rules, &c.banLookup)
	}
}

// executeInShared is execute on the shared store. Calls that meet a store error are decided by their policies.
func (e *Engine) executeInShared(ctx context.Context, calls []*call) (supported bool) {
	var inline [1]batcher.Item
	items := slices.Grow(inline[:0], len(calls))[:len(calls)]
	for i, c := range calls {
		if c.req.isResetOrUnblock() {
			e.clearLocally(c)
		}
		e.fillItem(c, &items[i])
	}
	pending := e.batcher.Do(ctx, items)
	if errors.Is(items[0].Err, batcher.ErrTxUnsupported) {
		return false
	}

	var fallback []*call
	for i, c := range calls {
		c.pending, c.pendingIndex = pending, i
		e.applyStoreResult(c, &items[i].Reply)
		c.skipped = errors.Is(c.err, batcher.ErrUnavailable) && e.applyPolicy(c)
		if c.skipped {
			fallback = append(fallback, c)
		}
	}
	// One rejection rejects the whole transaction, so nothing is then counted in memory.
	if len(fallback) > 0 && firstRejection(calls) == nil {
		e.executeInMemory(fallback)
	}

	if pending != nil && slices.ContainsFunc(calls, func(c *call) bool { return c.mustRefund(ctx) }) {
		for _, c := range calls {
			e.refundOnLateReply(&c.callResult, c.req.Op.N)
		}
	}
	return true
}

// clearLocally applies a reset or an unblock to the memory table and the ban cache, whether or not the shared store is
// available.
func (e *Engine) clearLocally(c *call) {
	req := &c.req
	e.memory.Apply(req.key(), &req.Op, req.maxEntries(), new(algo.Result), nil)
	switch {
	case req.Quota == nil:
	case req.Op.Kind == algo.Reset:
		c.banLookup.LiftLockout(req.Settings.Timeout)
	default:
		c.banLookup.LiftBlock(req.Settings.Timeout)
	}
}

// fillItem converts the call to a batcher item, with the bans that the store may need restored.
func (e *Engine) fillItem(c *call, item *batcher.Item) {
	item.Key, item.Op = e.opts.StoreKey(c.req.Settings, c.req.Namespace, c.req.Key), c.req.Op
	item.Op.Shadow, item.Op.WriteTombstone = !c.req.enforced(), c.req.Quota != nil && c.req.mayEndDenial()
	if !c.banLookup.Banned() {
		return
	}
	args := new(algo.OpArgs)
	if c.req.Op.Args != nil {
		*args = *c.req.Op.Args
	}
	args.CachedBans, item.Op.Args = c.banLookup.Bans, args
}

// applyStoreResult copies the shared store's reply into the call, and updates the caches.
func (e *Engine) applyStoreResult(c *call, result *batcher.Reply) {
	req := &c.req
	c.out.Result, c.out.InDoubt, c.err = result.Result, result.InDoubt, result.Err
	if c.out.MissingTTL {
		e.stats.MissingTTL.Add(1)
	}
	switch {
	case req.isResetOrUnblock() || req.mayEndDenial() && c.err == nil:
		c.denialLookup.Invalidate()
	case c.err != nil:
	case c.out.Allowed:
		c.denialLookup.RecordAllowed()
	case req.Op.Kind.IsAttempt() && c.out.Remaining < req.Op.Cost(): // excludes a waiter that only yielded to another's priority
		c.denialLookup.RecordDenial(&req.Op, &c.out.Result)
	}
	if c.err != nil {
		return
	}
	c.out.CountedIn = Shared
	if req.Quota != nil {
		c.detail = result.Detail
		e.updateBanCache(c)
	}
}

func (e *Engine) updateBanCache(c *call) {
	req := &c.req
	if c.detail.Restored {
		e.stats.Restored.Add(1)
	}
	// A reset cleared the cached lockout before it was sent, but another call may have cached it again since.
	if c.detail.Lifted || req.Op.Kind == algo.Reset {
		c.banLookup.LiftLockout(req.Settings.Timeout)
	}
	sentBlock := c.banLookup.Bans.Block.Left > 0
	if req.Op.Kind == algo.Block {
		c.banLookup.LiftBlock(req.Settings.Timeout)
	}
	lockoutEnded := c.banLookup.ApplyStoreResult(&c.detail.Bans, &c.out.Result, req.Settings.Memory.MaxEntries)

	// A ban that was created in an outage is also in the memory table, where it would apply in the next outage.
	if lockoutEnded || c.detail.Lifted || e.hasStaleFallbackLockout(c) {
		e.memory.Apply(req.key(), &algo.Op{Kind: algo.Reset, Rules: req.Op.Rules}, req.maxEntries(), new(algo.Result), nil)
	}
	if sentBlock || req.Op.Kind == algo.Block {
		e.memory.Apply(req.key(), &algo.Op{Kind: algo.Block, Rules: req.Op.Rules}, req.maxEntries(), new(algo.Result), nil)
	}
}

// hasStaleFallbackLockout reports whether the store has allowed a key that was locked out under a divided fallback
// limit. Only the memory table has such a lockout.
func (e *Engine) hasStaleFallbackLockout(c *call) bool {
	req, divided := &c.req, c.req.Quota.Fallback
	if !c.out.Allowed || divided == req.Quota.Rules || divided.LongestLockout() == 0 {
		return false
	}
	var local algo.Result
	e.memory.Apply(req.key(), &algo.Op{Kind: algo.Peek, Rules: divided, N: 1}, req.maxEntries(), &local, nil)
	return local.Reason == algo.LockedOut
}

// applyPolicy applies the store-error policy to a call. If it reports true, the call must be executed in memory.
func (e *Engine) applyPolicy(c *call) (inMemory bool) {
	e.stats.StoreErrors.Add(1)
	e.outage.record(c.err)
	policy, checksLimit := c.req.Policy, c.req.Op.Kind.ChecksLimit()
	if policy == ReturnError {
		return false
	}
	c.out.Degraded = true
	if checksLimit && c.banLookup.Banned() {
		c.out.Result, c.err = c.banLookup.Denial(), nil
		return false
	}
	e.stats.PolicyFallbacks[policy].Add(1)
	switch {
	case policy == FailOpen && checksLimit:
		c.out.Result, c.err = uncounted(&c.req.Op), nil
	case policy != MemoryFallback:
	case checksLimit && c.denialLookup.Denied(&c.req.Op, &c.out.Result):
		c.err = nil
	default:
		return true
	}
	return false
}
