package algo

import (
	"math/bits"
	"slices"
)

// Usage is the consumption of one key under one rule. Algorithm and Window identify it, so it survives a change of
// limit. The meaning of the other fields depends on the algorithm:
//
//	               Start           Used                     Extra
//	FixedWindow    first call      units                    -
//	SlidingWindow  aligned start   units in current window  units in previous window
//	SlidingLog     -               sum of Log               -
//	TokenBucket    time last full  tokens missing           refill remainder, in 1/Window tokens
//	Calendar       first call      units                    -
//	Concurrency    -               sum of Log               -
type Usage struct {
	Algorithm Algorithm
	Window    int64
	Until     int64 // time at which the count reaches 0; 0 if it already has
	Locked    int64 // end time of the lockout; kept until the next allowed attempt, so a sequence of denials triggers one lockout
	Start     int64
	Refilled  int64 // TokenBucket: the time up to which Used has been refilled
	Used      int64
	Extra     int64
	Log       []LogEntry // sorted by At
}

// LogEntry is either N units that a sliding log counted in the millisecond At, or N permits of Holder that expire at
// At.
type LogEntry struct {
	At, N, Holder int64
}

func (u *Usage) expiresAt() int64 { return max(u.Until, u.Locked) }

func (u *Usage) clear() {
	u.Until, u.Start, u.Refilled, u.Used, u.Extra, u.Log = 0, 0, 0, 0, 0, u.Log[:0]
}

// advance updates u for the time elapsed until now. It does not modify the elements of Log, so it is safe on a shallow
// copy.
func (u *Usage) advance(r *Rule, now int64) {
	switch {
	case now >= u.Until:
		u.clear()
	case u.Algorithm == SlidingWindow:
		if now >= u.Start+u.Window {
			u.Start, u.Used, u.Extra = u.Start+u.Window, 0, u.Used
		}
	case u.Algorithm.hasEntries():
		for len(u.Log) > 0 && now >= u.Log[0].At+u.Window {
			u.Used, u.Log = u.Used-u.Log[0].N, u.Log[1:]
		}
	case u.Algorithm == TokenBucket:
		tokens, carry := mulAddDiv(r.Limit, now-u.Refilled, u.Extra, u.Window)
		u.Refilled, u.Used, u.Extra = now, u.Used-tokens, carry
		if u.Used <= 0 {
			u.clear()
		}
	}
	if now >= u.expiresAt() {
		u.Locked = 0
	}
}

// count returns the number of units that count against the limit, rounded up. u must be advanced to now.
func (u *Usage) count(now int64) int64 {
	if u.Algorithm != SlidingWindow || u.Extra == 0 {
		return u.Used
	}
	previous, _ := mulAddDiv(u.Extra, u.Start+u.Window-now, u.Window-1, u.Window)
	return previous + u.Used
}

// add adds n units. u must be advanced to now.
func (u *Usage) add(r *Rule, n, now int64) {
	n = min(n, MaxUsed-u.Used)
	if u.Until == 0 {
		switch u.Algorithm {
		case FixedWindow:
			u.Start = now
		case SlidingWindow:
			u.Start = now - now%u.Window
		case TokenBucket:
			u.Start, u.Refilled = now, now
		}
	}
	if u.Algorithm == SlidingLog && n > 0 {
		if last := len(u.Log) - 1; last >= 0 && u.Log[last].At == now {
			u.Log[last].N += n
		} else {
			u.Log = append(u.Log, LogEntry{At: now, N: n})
		}
	}
	u.Used += n
	u.updateExpiry(r)
}

// addPermits inserts a holder's entry, keeping Log sorted by expiry.
func (u *Usage) addPermits(r *Rule, e LogEntry) {
	i := len(u.Log)
	for i > 0 && u.Log[i-1].At > e.At {
		i--
	}
	u.Log, u.Used = slices.Insert(u.Log, i, e), u.Used+e.N
	u.updateExpiry(r)
}

// releasePermits removes the entry of holder, and reports whether it existed.
func (u *Usage) releasePermits(r *Rule, holder int64) bool {
	i := slices.IndexFunc(u.Log, func(e LogEntry) bool { return e.Holder == holder })
	if i < 0 {
		return false
	}
	u.Used -= u.Log[i].N
	u.Log = slices.Delete(u.Log, i, i+1)
	u.updateExpiry(r)
	return true
}

// updateExpiry recomputes Until after a change; a calendar period keeps its end time. A token bucket's debt expires
// after MaxDuration, which bounds the TTL of every key.
func (u *Usage) updateExpiry(r *Rule) {
	switch {
	case u.Algorithm == SlidingWindow && u.Used > 0:
		u.Until = u.Start + 2*u.Window
	case u.Algorithm == SlidingWindow && u.Extra > 0:
		u.Until = u.Start + u.Window
	case u.Used <= 0:
		u.clear()
	case u.Algorithm == FixedWindow:
		u.Until = u.Start + u.Window
	case u.Algorithm.hasEntries():
		u.Until = u.Log[len(u.Log)-1].At + u.Window
	case u.Algorithm == TokenBucket:
		u.Until = u.Refilled + min(u.refillTime(r, u.Used), MaxDuration)
	}
}

// timeAtCount returns the earliest time at which count is <= target. The current count must be > target.
func (u *Usage) timeAtCount(r *Rule, target int64) int64 {
	switch u.Algorithm {
	case SlidingWindow:
		end, decaying, maxWeighted := u.Start+u.Window, u.Extra, target-u.Used
		if maxWeighted < 0 {
			end, decaying, maxWeighted = end+u.Window, u.Used, target
		}
		timeBeforeEnd, _ := mulAddDiv(maxWeighted, u.Window, 0, decaying)
		return end - timeBeforeEnd
	case SlidingLog, Concurrency:
		for count, i := u.Used, 0; target > 0 && i < len(u.Log); i++ {
			if count -= u.Log[i].N; count <= target {
				return u.Log[i].At + u.Window
			}
		}
	case TokenBucket:
		return min(u.Refilled+u.refillTime(r, u.Used-target), u.Until)
	}
	return u.Until
}

// refillTime returns the time that a token bucket takes to refill the given number of tokens, rounded up.
func (u *Usage) refillTime(r *Rule, tokens int64) int64 {
	ms, _ := mulAddDiv(tokens-1, u.Window, u.Window-u.Extra+r.Limit-1, r.Limit)
	return ms
}

// refilledIn returns the number of tokens refilled in the last ms milliseconds, excluding the partially refilled
// token, rounded down and up. u must be advanced to now.
func (u *Usage) refilledIn(r *Rule, ms int64) (floor, ceiling int64) {
	tokens, remainder := mulAddDiv(r.Limit, ms, max(u.Window-u.Extra, 0), u.Window)
	if remainder == 0 {
		return tokens - 1, tokens - 1
	}
	return tokens - 1, tokens
}

// mulAddDiv divides a×b+add by c in 128 bits. The quotient saturates at 2^62.
func mulAddDiv(a, b, add, c int64) (quotient, remainder int64) {
	const saturated = 1 << 62
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	lo, carry := bits.Add64(lo, uint64(add), 0)
	hi += carry
	if hi >= uint64(c) {
		return saturated, 0
	}
	if hi == 0 && lo < uint64(c) {
		return 0, int64(lo)
	}
	q, r := bits.Div64(hi, lo, uint64(c))
	return int64(min(q, saturated)), int64(r)
}
