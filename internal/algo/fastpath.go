package algo

// Most calls are an allowed Consume under a single window or token bucket rule, on a key that stores only that rule's
// usage. This fast path for them saves a quarter of the time of an in-memory call.

// canUseFastPath reports whether op is eligible for the fast path. If so, it has set u to the usage, advanced to now.
func (s *State) canUseFastPath(op *Op, now int64, u *Usage) bool {
	if op.Kind != Consume || op.Args != nil || len(op.Rules.Rules) != 1 {
		return false
	}
	if len(s.Usages) != 1 || len(s.Metadata) != 0 || s.Blocked != 0 || now < s.Written {
		return false
	}
	r := &op.Rules.Rules[0]
	*u = s.Usages[0]
	if !r.matches(u) || r.Algorithm.hasEntries() || u.Locked != 0 {
		return false
	}
	u.advance(r, now)
	startsPeriod := r.Algorithm == Calendar && u.Until == 0
	return !startsPeriod && u.count(now)+op.N <= r.Capacity
}

func (s *State) applyFastPath(op *Op, at ClockReading, u *Usage, result *Result, detail *ResultDetail) {
	r, now := &op.Rules.Rules[0], at.Clock
	if now >= s.Usages[0].Until {
		s.ID = at.NewID
	}
	u.add(r, op.N, now)
	s.Denying, s.Written, s.Usages[0] = false, now, *u

	count := u.count(now)
	result.Allowed, result.Count, result.Limit, result.Remaining, result.ResetIn =
		true, count, r.Capacity, r.Capacity-count, u.Until-now
	if detail != nil {
		d := decision{rules: op.Rules.Rules, clock: now, now: now, id: s.ID, consumed: op.N}
		d.fillDetail(op, s.Usages, result, detail)
	}
}
