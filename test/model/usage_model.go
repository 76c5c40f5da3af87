package model

import (
	"math/big"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

const (
	second      = 1000
	day         = 24 * 60 * 60 * second
	maxDuration = 366 * day
	maxCount    = 100_000_000_000_000
)

// charge is one entry of a usageModel.
type charge struct {
	n      int64
	holder int64 // of permits
	// The window of the charge is [start, end). The charge stops counting at expiry.
	start, end, expiry int64
}

// usageModel is the model's record of one rule on one key. A token bucket keeps its deficit, and the other algorithms
// keep every charge. Methods return a modified copy.
type usageModel struct {
	charges []charge // oldest first
	bucket  bucket
	// lockoutEnd is kept after it has passed, until a call is allowed, since a sequence of denials starts only one
	// lockout.
	lockoutEnd int64
}

func multiply(a, b int64) *big.Int { return new(big.Int).Mul(big.NewInt(a), big.NewInt(b)) }

func add(a, b *big.Int) *big.Int { return new(big.Int).Add(a, b) }

func floorDiv(a *big.Int, unit int64) *big.Int { return new(big.Int).Div(a, big.NewInt(unit)) }

func ceilDiv(a *big.Int, unit int64) *big.Int { return floorDiv(add(a, big.NewInt(unit-1)), unit) }

// findEarliest returns the first time at or after t at which predicate is true. predicate must then stay true. It uses
// binary search, so it shares no formula with the code under test.
func findEarliest(t int64, predicate func(int64) bool) int64 {
	before, step := t-1, int64(1)
	for !predicate(before + step) {
		before, step = before+step, 2*step
	}
	for step /= 2; step > 0; step /= 2 {
		if !predicate(before + step) {
			before += step
		}
	}
	return before + 1
}

// count returns the usage of r at time t, rounded up.
func (u usageModel) count(r algo.Rule, t int64) int64 {
	if r.Algorithm == algo.TokenBucket {
		return u.bucket.count(r, t)
	}
	var current int64
	previousWindow := new(big.Int) // in 1/Window of a unit
	for _, c := range u.charges {
		switch {
		case t >= c.expiry:
		case r.Algorithm == algo.SlidingWindow && t >= c.end:
			previousWindow.Add(previousWindow, multiply(c.n, c.expiry-t))
		default:
			current += c.n
		}
	}
	if previousWindow.Sign() == 0 {
		return current
	}
	return current + ceilDiv(previousWindow, r.Window).Int64()
}

func (u usageModel) available(r algo.Rule, t int64) int64 { return r.Capacity - u.count(r, t) }

func (u usageModel) isLocked(r algo.Rule, t int64) bool { return r.Lockout > 0 && t < u.lockoutEnd }

// expiresAt returns the time from which the record has no effect, under any limit.
func (u usageModel) expiresAt() int64 {
	t := max(u.lockoutEnd, u.bucket.fullBy)
	for _, c := range u.charges {
		t = max(t, c.expiry)
	}
	return t
}

// advanceTo drops the state that has expired by time t.
func (u usageModel) advanceTo(r algo.Rule, t int64) usageModel {
	u.charges = slices.DeleteFunc(slices.Clone(u.charges), func(c charge) bool { return t >= c.expiry })
	u.bucket = u.bucket.advanceTo(r, t)
	if t >= u.expiresAt() {
		return usageModel{}
	}
	return u
}

// windowAt returns an empty charge in the window that contains time t.
func (u usageModel) windowAt(r algo.Rule, t int64) charge {
	switch {
	case r.Algorithm == algo.SlidingLog:
		return charge{start: t, end: t + 1, expiry: t + r.Window}
	case r.Algorithm == algo.Concurrency:
		return charge{expiry: t + r.Lease}
	case r.Algorithm == algo.SlidingWindow:
		var origin int64 // the epoch, unless a backward clock jump shifted the windows
		if len(u.charges) > 0 {
			origin = u.charges[0].start
		}
		start := t - (t-origin)%r.Window
		return charge{start: start, end: start + r.Window, expiry: start + 2*r.Window}
	case len(u.charges) > 0:
		return charge{start: u.charges[0].start, end: u.charges[0].end, expiry: u.charges[0].expiry}
	case r.Algorithm == algo.Calendar:
		_, expiry := r.Schedule.Bounds(t)
		return charge{start: t, end: expiry, expiry: expiry}
	}
	return charge{start: t, end: t + r.Window, expiry: t + r.Window}
}

func (u usageModel) add(r algo.Rule, n, holder, t int64) usageModel {
	if r.Algorithm == algo.TokenBucket {
		u.bucket = u.bucket.consume(r, n, t)
		return u
	}
	c, capacity := u.windowAt(r, t), int64(maxCount)
	for _, earlier := range u.charges {
		if r.Algorithm != algo.SlidingWindow || earlier.start == c.start {
			capacity -= earlier.n
		}
	}
	c.n, c.holder = min(n, capacity), holder
	if c.n > 0 {
		u.charges = append(slices.Clone(u.charges), c)
	}
	return u
}

// remove subtracts up to n units from the selected charges, newest first, and reports whether any was selected.
func (u usageModel) remove(n int64, isSelected func(charge) bool) (_ usageModel, removed bool) {
	u.charges = slices.Clone(u.charges)
	for i, c := range slices.Backward(u.charges) {
		if isSelected(c) {
			removedCount := min(n, c.n)
			u.charges[i].n, n, removed = c.n-removedCount, n-removedCount, true
		}
	}
	u.charges = slices.DeleteFunc(u.charges, func(c charge) bool { return c.n == 0 })
	return u, removed
}

func (u usageModel) release(holder int64) (_ usageModel, released bool) {
	return u.remove(maxCount, func(c charge) bool { return c.holder == holder })
}

// refund refunds n units to the window of the original charge, if that window still counts.
func (u usageModel) refund(r algo.Rule, original receipt, n, t int64) (_ usageModel, applied bool) {
	if r.Algorithm == algo.TokenBucket {
		u.bucket, applied = u.bucket.refund(r, original, n, t)
		return u, applied
	}
	return u.remove(n, func(c charge) bool { return c.start <= original.at && original.at < c.end })
}

// credit subtracts n units, down to zero usage.
func (u usageModel) credit(r algo.Rule, n, t int64) (_ usageModel, applied bool) {
	if r.Algorithm == algo.TokenBucket {
		deficit := u.bucket.count(r, t)
		u.bucket = u.bucket.credit(r, min(n, deficit), t)
		return u, deficit > 0
	}
	return u.remove(n, func(charge) bool { return true })
}

// shiftTimestamps returns u with offset subtracted from its timestamps, except the end of a calendar period.
func (u usageModel) shiftTimestamps(r algo.Rule, offset int64) usageModel {
	u.charges = slices.Clone(u.charges)
	for i := range u.charges {
		c := &u.charges[i]
		shiftTimestamps(offset, &c.start)
		if r.Algorithm != algo.Calendar {
			shiftTimestamps(offset, &c.end, &c.expiry)
		}
	}
	shiftTimestamps(offset, &u.lockoutEnd, &u.bucket.asOf, &u.bucket.lastFull, &u.bucket.fullBy)
	return u
}

// shiftTimestamps subtracts offset from each timestamp. It preserves 0, which means "never".
func shiftTimestamps(offset int64, timestamps ...*int64) {
	for _, t := range timestamps {
		*t = max(*t-offset, 0)
	}
}
