package model

import "github.com/ratelimiter/ratelimiter/internal/algo"

// waiterPriority identifies the waiter whose cost other waiters must leave available. The zero value means none.
type waiterPriority struct{ waiter, since, cost, until int64 }

// minUnits returns the fewest units that op accepts.
func (op *modelOp) minUnits() int64 {
	if op.Kind == algo.ConsumeUpTo || op.Kind == algo.Prefetch {
		return 1
	}
	return op.N
}

// mustYield reports whether the operation is a waiter's, and another waiter that has waited at least as long has
// priority.
func (e *evaluation) mustYield() bool {
	caller := e.args.Priority
	hasPriority := caller.Waiter != 0 && (caller.Waiter == e.priority.waiter || e.now-caller.Waited < e.priority.since)
	return e.Kind == algo.Acquire && e.priority.waiter != 0 && !hasPriority
}

func (e *evaluation) evaluateAttempt(dryRun bool) {
	locked, available := false, int64(maxCount)
	for _, r := range e.rules {
		locked = locked || e.usage(r).isLocked(r, e.now)
		available = min(available, e.usage(r).available(r, e.now))
	}
	grantable := available
	if e.mustYield() {
		grantable -= e.priority.cost
	} else if e.Kind == algo.Prefetch {
		grantable /= 10
	}
	e.Allowed = grantable >= e.minUnits() && !locked && e.now >= e.blockEnd

	waiter, exhausted := e.args.Priority, available < e.minUnits()
	switch {
	case dryRun || e.Kind == algo.Peek || e.Kind == algo.Inspect:
	case e.Allowed:
		e.admit(min(e.N, grantable))
	case e.Kind == algo.Acquire && waiter.Waiter != 0 && !e.mustYield():
		e.priority, e.changed = waiterPriority{waiter.Waiter, e.now - waiter.Waited, e.N, e.now + algo.PriorityTTL}, true
	case exhausted && (e.Kind == algo.Consume || e.Kind == algo.ConsumeUpTo):
		e.deny(locked)
	}
}

func (e *evaluation) deny(locked bool) {
	if !e.denying {
		e.denying, e.FirstDenial, e.changed = true, true, true
	}
	for _, r := range e.rules {
		shouldLock := r.Lockout > 0 && e.usage(r).lockoutEnd == 0 && e.usage(r).available(r, e.now) < e.minUnits()
		if shouldLock && !locked {
			e.startLockout(r)
		}
	}
}

func (e *evaluation) admit(n int64) {
	e.add(n)
	e.denying = false
	if e.priority.waiter == e.args.Priority.Waiter {
		e.priority = waiterPriority{}
	}
	e.receipt = receipt{generation: e.generation, at: e.now, n: n, buckets: map[algo.Rule]bucketLevel{}}
	e.Receipt, e.WindowEndsIn = algo.Receipt{At: e.now, N: n}, maxDuration
	for _, r := range e.rules {
		u := e.usage(r)
		if e.now >= u.lockoutEnd { // an active lockout is kept, for replicas whose rule has a lockout
			u.lockoutEnd = 0
			e.setUsage(r, u)
		}
		switch r.Algorithm {
		case algo.TokenBucket:
			e.receipt.buckets[ruleIdentity(r)] = bucketLevel{u.count(r, e.now), u.bucket.refunded}
		case algo.FixedWindow, algo.SlidingWindow, algo.Calendar:
			e.WindowEndsIn = min(e.WindowEndsIn, u.windowAt(r, e.now).end-e.clock)
		}
	}
}
