package model

import "github.com/ratelimiter/ratelimiter/internal/algo"

// Coverage counts, by name, the conditions that traces have reached, so that a test can check that they reach every
// feature. A condition that was evaluated and never true has a count of 0.
type Coverage map[string]int

func (c Coverage) add(name string, covered bool) {
	count := c[name]
	if covered {
		count++
	}
	c[name] = count
}

// addOp counts the conditions of op. Call it before the model applies op.
func (c Coverage) addOp(m *keyModel, op modelOp) {
	c.add("operations", true)
	c.add("timestamp shifts", m.lastWrite-op.clock > second)
	c.add("small backward clock jumps", m.lastWrite > op.clock && m.lastWrite-op.clock <= second)
	c.add("stale refunds", op.Kind == algo.Refund && op.original.generation != m.generation)
	c.add("renewals", op.Kind == algo.Renew)
	c.add("waits during a waiter priority", op.Kind == algo.Acquire && op.clock < m.priority.until)
	carriesLockout := op.Args != nil && op.Args.CachedBans.Lockout.Left > 0
	c.add("lockouts voided by a tombstone", carriesLockout && op.clock < m.tombstone.until && op.Args.CachedBans.Lockout.Seen <= m.tombstone.lockouts)
}

func (c Coverage) addOutcome(op modelOp, o outcome) {
	reported := op.Rules.Rules[o.Rule]
	c.add("admissions", o.receipt.n > 0)
	c.add("partial grants", o.receipt.n > 0 && o.receipt.n < op.N)
	c.add("prefetches", o.receipt.n > 0 && op.Kind == algo.Prefetch)
	c.add("allowed operations in a denied transaction", o.Allowed && o.receipt.n == 0 && op.Kind.IsAttempt())
	c.add("shadow denials", op.Shadow && o.FirstDenial)
	c.add("calendar denials", o.Reason == algo.OverLimit && reported.Algorithm == algo.Calendar)
	c.add("concurrency denials", o.Reason == algo.OverLimit && reported.Algorithm == algo.Concurrency)
	c.add("lockouts with backoff", o.Reason == algo.LockedOut && o.Bans.Lockout.Length > reported.Lockout && reported.Lockout > 0)
	c.add("bans restored", o.Restored)
	c.add("lockouts lifted", o.Lifted)
	c.add("usage of other plans", o.OtherUsage)
}
