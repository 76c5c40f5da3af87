package ratelimiter

import (
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// Result is the outcome of one call. For a quota, it describes the most restrictive rule.
type Result struct {
	Allowed bool
	// Count is the number of units used, including this call's. A quota does not count a denied call.
	Count int64
	// ResetIn is the time until the full limit is available again. For a Calendar rule it is the time until the period
	// ends.
	ResetIn time.Duration
	// Limit is the maximum cost of one call. For a token bucket, it is the burst.
	Limit int64
	// Remaining is the number of units still available. It is never negative.
	Remaining int64
	// RetryAfter is the time until the same call would be allowed. It is 0 unless the call was denied.
	RetryAfter time.Duration
	// Reason is set on a denial.
	Reason Reason
	// Quota is the name of the quota that decided the call, if any.
	Quota string
	// Degraded reports that the store failed, and the store-error policy decided the call.
	Degraded bool
}

// fill sets the fields of res, which must be zero. Returning a Result instead would make a call in memory 10% slower.
func (res *Result) fill(quota *engine.Quota, out *engine.Outcome) {
	res.Allowed, res.Reason, res.Degraded = out.Allowed, Reason(out.Reason), out.Degraded
	res.Count, res.Limit, res.Remaining = out.Count, out.Limit, out.Remaining
	res.ResetIn, res.RetryAfter = duration.FromMillis(out.ResetIn), duration.FromMillis(out.RetryAfter)
	if quota != nil {
		res.Quota = quota.Name
	}
}

func resultOf(quota *engine.Quota, out *engine.Outcome) (res Result) {
	res.fill(quota, out)
	return res
}

// Exceeded is the event for [WithOnExceeded]: the first denial of a key that has exceeded its limit. In shadow mode,
// Result is the denial that was not enforced.
type Exceeded struct {
	Key    string
	Result Result
}

// Reason is the cause of a denial. It is zero for any other result.
type Reason uint8

// The reasons for a denial.
const (
	OverLimit  = Reason(algo.OverLimit)  // the cost exceeds the remaining units
	LockedOut  = Reason(algo.LockedOut)  // a rule's lockout is active
	Blocked    = Reason(algo.Blocked)    // the key is blocked by [Quota.Block] or a [Transport]
	MemoryFull = Reason(algo.MemoryFull) // the key is new and the memory table is full
)

var reasonNames = enum{1: "over_limit", "locked_out", "blocked", "memory_full"}

func (r Reason) String() string { return reasonNames.format(uint8(r)) }

// MarshalText returns the reason's name.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }
