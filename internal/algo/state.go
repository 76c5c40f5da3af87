package algo

import "slices"

// State is the stored state of one quota key. The zero value represents an absent key.
type State struct {
	ID       uint32 // changes on reset or expiry, which invalidates older receipts
	Denying  bool   // a sequence of denials is in progress
	Written  int64  // time of the last write
	Blocked  int64  // end time of the block
	Usages   []Usage
	Metadata []MetadataRecord
}

// ClockReading holds the inputs that the store supplies to an Op.
type ClockReading struct {
	Clock int64
	// Skew is the offset from Clock to Unix time, for a store with a monotonic clock.
	Skew int64
	// NewID becomes State.ID if the Op creates the state or invalidates its receipts.
	NewID uint32
}

// MaxLag is how far the clock may be behind State.Written before the key's timestamps are shifted. Such lags are
// routine in transactions that read the time and then wait for a lock, and shifting for each of them would count the
// lag twice.
const MaxLag = 1000

// Expires returns the time from which s is equivalent to the zero State.
func (s *State) Expires() int64 {
	t := s.Blocked
	for i := range s.Usages {
		t = max(t, s.Usages[i].expiresAt())
	}
	for i := range s.Metadata {
		t = max(t, s.Metadata[i].Until)
	}
	return t
}

// Apply runs op and writes the outcome to result, which must be zero, and to detail, which may be nil. It reports
// whether s changed and must be stored; otherwise s is unmodified.
func (s *State) Apply(op *Op, at ClockReading, result *Result, detail *ResultDetail) (changed bool) {
	var u Usage
	if s.canUseFastPath(op, at.Clock, &u) {
		s.applyFastPath(op, at, &u, result, detail)
		return true
	}
	return s.applySlowPath(op, at, false, result, detail)
}

// applySlowPath is the general case of Apply. With dryRun, an attempt only reports whether it would be allowed.
func (s *State) applySlowPath(op *Op, at ClockReading, dryRun bool, result *Result, detail *ResultDetail) (changed bool) {
	if s.Written-at.Clock > MaxLag {
		s.shiftTimestamps(s.Written-at.Clock, at.NewID)
		changed = true
	}
	var d decision
	d.rules, d.clock, d.now, d.skew, d.dryRun = op.Rules.Rules, at.Clock, max(at.Clock, s.Written), at.Skew, dryRun
	d.id = at.NewID

	// Zeroing MaxRules usages would cost as much as evaluating one rule.
	if len(d.rules) == 1 {
		return s.decide(&d, op, changed, result, detail, make([]Usage, 1))
	}
	return s.decide(&d, op, changed, result, detail, make([]Usage, MaxRules)[:len(d.rules)])
}

// decide runs op on a copy of each rule's usage, for which usages is the buffer, and commits any change.
func (s *State) decide(d *decision, op *Op, changed bool, result *Result, detail *ResultDetail, usages []Usage) bool {
	stored, newID := s.Usages, d.id
	if d.now < s.Expires() {
		d.id, d.denying, d.blockedUntil, d.metadata = s.ID, s.Denying, s.Blocked, s.Metadata
	}
	if op.Kind == Reset {
		d.reset(op, stored, newID)
		stored = nil
	}
	for i := range usages {
		u, r := &usages[i], &d.rules[i]
		u.Algorithm, u.Window = r.Algorithm, r.Window
		for j := range stored {
			if r.matches(&stored[j]) {
				*u = stored[j]
				u.advance(r, d.now)
				break
			}
		}
	}

	if op.Args != nil {
		changed = d.restoreBans(op, usages, newID) || changed
	}
	changed = d.run(op, usages, result) || changed
	d.fillResult(op, usages, result)
	if detail != nil {
		d.fillDetail(op, usages, result, detail)
		detail.OtherUsage = op.Kind == Inspect && d.hasOtherUsage(stored)
	}
	if changed {
		s.commit(d, stored, usages)
	}
	return changed
}

// hasOtherUsage reports whether stored includes usage that belongs to the rules of another plan or replica.
func (d *decision) hasOtherUsage(stored []Usage) bool {
	for i := range stored {
		if d.isOtherUsage(&stored[i]) {
			return true
		}
	}
	return false
}

// isOtherUsage reports whether u is unexpired and matches none of d.rules.
func (d *decision) isOtherUsage(u *Usage) bool {
	for i := range d.rules {
		if d.rules[i].matches(u) {
			return false
		}
	}
	return d.now < u.expiresAt()
}

// commit writes d and usages to s. It preserves unexpired usage that matches none of d.rules, because another replica
// or plan may use it.
func (s *State) commit(d *decision, stored, usages []Usage) {
	live := s.Usages[:0]
	for i := range stored {
		if d.isOtherUsage(&stored[i]) {
			live = append(live, stored[i])
		}
	}
	for i := range usages {
		if d.now < usages[i].expiresAt() {
			live = append(live, usages[i])
		}
	}
	s.ID, s.Denying, s.Written, s.Blocked, s.Usages = d.id, d.denying, d.now, d.blockedUntil, live
	if len(s.Metadata)+len(d.metadata) > 0 {
		s.Metadata = d.appendLiveMetadata(s.Metadata[:0], usages)
	}
	if len(live)+len(s.Metadata) == 0 && d.now >= d.blockedUntil {
		*s = State{Usages: live}
	}
}

// shiftTimestamps subtracts offset from the timestamps of s after the clock has moved backward, so that the jump
// counts as zero elapsed time. It invalidates receipts, whose timestamps predate the jump. The end of a calendar
// period is not shifted.
func (s *State) shiftTimestamps(offset int64, newID uint32) {
	shift := func(times ...*int64) {
		for _, t := range times {
			*t = max(*t-offset, 0)
		}
	}
	s.ID = newID
	shift(&s.Written, &s.Blocked)
	for i := range s.Usages {
		u := &s.Usages[i]
		shift(&u.Locked, &u.Start, &u.Refilled)
		if u.Algorithm != Calendar {
			shift(&u.Until)
		}
		u.Log = slices.Clone(u.Log)
		for j := range u.Log {
			shift(&u.Log[j].At)
		}
	}
	for i := range s.Metadata {
		record := &s.Metadata[i]
		shift(&record.Until)
		switch record.Kind {
		case TombstoneKind:
			shift(&record.Values[tombstoneLockouts], &record.Values[tombstoneBlock])
		case PriorityKind:
			shift(&record.Values[prioritySince])
		}
	}
}
