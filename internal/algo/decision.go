package algo

// decision is the working state of one Op on a quota key. Its methods take the usage of each rule, advanced to now.
type decision struct {
	rules  []Rule
	clock  int64
	now    int64 // max(clock, State.Written); at most MaxLag ahead of clock
	skew   int64
	dryRun bool

	// The key's state, except for its usage.
	id           uint32
	denying      bool
	blockedUntil int64
	metadata     []MetadataRecord

	banRestored   bool  // a cached ban was missing from the state
	lockoutLifted bool  // a refund ended an active lockout
	consumed      int64 // units consumed by an allowed attempt
}

// prefetchDivisor limits one Prefetch to 1/prefetchDivisor of the key's remaining units.
const prefetchDivisor = 10

// run executes op and reports whether the state changed.
func (d *decision) run(op *Op, usages []Usage, result *Result) (changed bool) {
	switch op.Kind {
	case Reset: // already applied by State.decide
	case Block:
		d.block(op)
	case Pause:
		d.blockedUntil = max(d.blockedUntil, d.now+op.N)
	case Charge:
		d.add(op, op.N, usages)
	case Renew:
		usages[0].releasePermits(&d.rules[0], op.Args.Holder)
		d.add(op, op.N, usages)
	case Refund:
		return d.refund(op, usages)
	case Credit:
		return d.credit(op.N, usages)
	default:
		return d.attempt(op, usages, result)
	}
	return true
}

func (d *decision) attempt(op *Op, usages []Usage, result *Result) (changed bool) {
	lockedOut, remaining := false, int64(MaxLimit)
	for i := range usages {
		lockedOut = lockedOut || d.lockedUntil(i, &usages[i]) > 0
		remaining = min(remaining, d.remaining(i, &usages[i]))
	}
	n, available := op.N, remaining
	switch op.Kind {
	case Acquire:
		if priority := d.competingPriority(op); priority != nil {
			available -= priority.Values[priorityCost]
		}
	case ConsumeUpTo:
		n = min(n, available)
	case Prefetch:
		available /= prefetchDivisor
		n = min(n, available)
	}
	result.Allowed = available >= op.Cost() && !lockedOut && d.now >= d.blockedUntil

	switch {
	case d.dryRun || !op.Kind.IsAttempt():
		return false
	case result.Allowed:
		d.admit(op, n, usages)
		return true
	case op.Kind == Acquire:
		return d.recordPriority(op)
	case !op.Kind.CountsDenials() || remaining >= op.Cost():
		return false // a denial caused only by a ban does not mean that the limit was exceeded
	}
	result.FirstDenial, d.denying = !d.denying, true
	triggered := !lockedOut && d.triggerLockouts(op.Cost(), usages)
	return result.FirstDenial || triggered
}

func (d *decision) admit(op *Op, n int64, usages []Usage) {
	d.add(op, n, usages)
	for i := range usages {
		if d.now >= usages[i].Locked {
			usages[i].Locked = 0
		}
	}
	d.denying, d.consumed = false, n
	if op.Args != nil {
		d.clearPriority(op)
	}
}

// add adds n units to the usage of every rule.
func (d *decision) add(op *Op, n int64, usages []Usage) {
	for i := range usages {
		u, r := &usages[i], &d.rules[i]
		switch {
		case r.Algorithm == Concurrency:
			u.addPermits(r, LogEntry{At: d.now + r.Lease, N: n, Holder: op.Args.Holder})
			continue
		case r.Algorithm == Calendar && u.Until == 0:
			u.Start, u.Until = d.now, d.periodEnd(r)
		}
		u.add(r, n, d.now)
	}
}

// remaining returns the rule's unused capacity, which is negative if the key is in debt.
func (d *decision) remaining(rule int, u *Usage) int64 {
	return d.rules[rule].Capacity - u.count(d.now)
}

func (d *decision) periodEnd(r *Rule) int64 {
	_, end := r.Schedule.Bounds(d.now + d.skew)
	return end - d.skew
}
