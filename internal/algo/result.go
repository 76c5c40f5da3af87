package algo

// Reason is the cause of a denial.
type Reason uint8

// The denial reasons. The zero value means no denial.
const (
	OverLimit Reason = iota + 1
	LockedOut
	Blocked
	MemoryFull
)

// Result is the outcome of an Op, reported for the most restrictive rule.
type Result struct {
	Allowed     bool
	Reason      Reason
	FirstDenial bool  // the limit was exceeded, and this is the first of a sequence of denials
	MissingTTL  bool  // the counter had no expiry
	Rule        uint8 // index of the reported rule
	Count       int64
	Limit       int64
	Remaining   int64
	ResetIn     int64
	RetryAfter  int64
}

// ResultDetail extends the Result of a quota Op. It is a separate struct because most in-memory calls do not need it,
// and zeroing it would slow them.
type ResultDetail struct {
	// NextAvailableIn is the time until the remaining count of the reported rule increases. If several rules are
	// exhausted, it is the time until each has at least one unit.
	NextAvailableIn int64
	// Bans holds the bans that are active after the Op.
	Bans Bans
	// Restored reports that one of the Op's cached bans was missing from the state. Lifted reports that a Refund ended
	// a lockout.
	Restored, Lifted bool

	// Receipt and WindowEndsIn are set for an allowed attempt. WindowEndsIn is the time until the first charged window
	// ends, or MaxDuration if no rule has a window.
	Receipt      Receipt
	WindowEndsIn int64

	// Rules and OtherUsage are set for Inspect. OtherUsage reports that the key has unexpired usage under rules that
	// are not in Op.Rules.
	Rules      []RuleState
	OtherUsage bool
}

// RuleState is the state of one rule, as reported by Inspect.
type RuleState struct {
	Used, ResetIn, LockedFor int64
}

const (
	// maxPermitRetryDelay caps RetryAfter under a Concurrency rule, because a permit can be released at any time.
	maxPermitRetryDelay = 1000
	// minPriorityRetryDelay is the retry delay of a waiter that yields to a priority waiter whose units are already
	// available.
	minPriorityRetryDelay = 10
)

// fillResult reports the most restrictive rule in result: the one that denies op for longest, or else the one with the
// fewest units remaining. Durations are relative to d.clock, which may be behind d.now.
func (d *decision) fillResult(op *Op, usages []Usage, result *Result) {
	denied := !result.Allowed && op.Kind.ChecksLimit()
	var retryAt int64
	lockedOut := false
	for i := range usages {
		u, r := &usages[i], &d.rules[i]
		var allowedAt int64
		if denied {
			allowedAt = d.lockedUntil(i, u)
			lockedOut = lockedOut || allowedAt > 0
			allowedAt = max(allowedAt, d.availableAt(i, u, op.Cost()))
		}
		count := u.count(d.now)
		remaining := max(r.Capacity-count, 0)
		if i == 0 || allowedAt > retryAt || allowedAt == retryAt && remaining < result.Remaining {
			retryAt, result.Rule, result.Count, result.Limit, result.Remaining = allowedAt, uint8(i), count, r.Capacity, remaining
		}
	}
	if d.consumed > 0 {
		result.ResetIn = usages[result.Rule].Until - d.clock // the attempt has just updated Until
	} else {
		result.ResetIn = d.resetIn(int(result.Rule), &usages[result.Rule])
	}
	if !denied {
		return
	}

	result.Reason = OverLimit
	if lockedOut {
		result.Reason, result.Remaining = LockedOut, 0
	}
	if d.now < d.blockedUntil {
		result.Reason, result.Remaining, retryAt = Blocked, 0, max(retryAt, d.blockedUntil)
	}
	if priority := d.competingPriority(op); priority != nil {
		retryAt = max(retryAt, d.retryTimeAfterYield(priority, op.N, usages))
	}
	result.RetryAfter = max(retryAt-d.clock, 0)
	result.ResetIn = max(result.ResetIn, result.RetryAfter)
}

// availableAt returns the time at which the rule will have cost units remaining if no more are consumed, or 0 if it
// has them now.
func (d *decision) availableAt(rule int, u *Usage, cost int64) int64 {
	r := &d.rules[rule]
	if d.remaining(rule, u) >= cost {
		return 0
	}
	at := u.timeAtCount(r, r.Capacity-cost)
	if r.Algorithm == Concurrency {
		return min(at, d.clock+maxPermitRetryDelay)
	}
	return at
}

// retryTimeAfterYield returns the time at which a waiter with the given cost should retry after yielding to priority.
func (d *decision) retryTimeAfterYield(priority *MetadataRecord, cost int64, usages []Usage) int64 {
	var combinedAt int64
	for i := range usages {
		combinedCost := min(cost+priority.Values[priorityCost], d.rules[i].Capacity)
		combinedAt = max(combinedAt, d.availableAt(i, &usages[i], combinedCost))
	}
	return max(min(combinedAt, priority.Until), d.now+minPriorityRetryDelay)
}

// resetIn returns the time until the rule's full capacity is available. For a Calendar rule with no usage, it returns
// the time until the current period ends.
func (d *decision) resetIn(rule int, u *Usage) int64 {
	r := &d.rules[rule]
	switch {
	case u.count(d.now) > 0:
		return u.timeAtCount(r, 0) - d.clock
	case r.Algorithm == Calendar:
		return d.periodEnd(r) - d.clock
	}
	return 0
}

// fillDetail sets the fields of detail that correspond to result.
func (d *decision) fillDetail(op *Op, usages []Usage, result *Result, detail *ResultDetail) {
	detail.NextAvailableIn, detail.Restored, detail.Lifted = result.ResetIn, detail.Restored || d.banRestored, d.lockoutLifted
	if result.Count > 0 {
		detail.NextAvailableIn = d.availableAt(int(result.Rule), &usages[result.Rule], max(result.Limit-result.Count, 0)+1) - d.clock
	}
	if result.Count >= result.Limit && len(usages) > 1 {
		for i := range usages {
			detail.NextAvailableIn = max(detail.NextAvailableIn, d.availableAt(i, &usages[i], 1)-d.clock)
		}
	}
	d.fillBans(usages, &detail.Bans)
	if d.consumed > 0 {
		d.fillReceipt(usages, detail)
	}
	if op.Kind != Inspect {
		return
	}
	detail.Rules = make([]RuleState, len(usages))
	for i := range usages {
		u := &usages[i]
		detail.Rules[i] = RuleState{Used: u.count(d.now), ResetIn: d.resetIn(i, u), LockedFor: max(d.lockedUntil(i, u)-d.clock, 0)}
	}
}

func (d *decision) fillReceipt(usages []Usage, detail *ResultDetail) {
	receipt := &detail.Receipt
	receipt.ID, receipt.At, receipt.N = d.id, d.now, d.consumed
	windowEnd := d.clock + MaxDuration
	for i := range usages {
		switch u := &usages[i]; u.Algorithm {
		case TokenBucket:
			receipt.Levels[i] = u.Used + d.refundTotal(u)
		case SlidingWindow:
			windowEnd = min(windowEnd, u.Start+u.Window)
		case FixedWindow, Calendar:
			windowEnd = min(windowEnd, u.Until)
		}
	}
	detail.WindowEndsIn = windowEnd - d.clock
}
