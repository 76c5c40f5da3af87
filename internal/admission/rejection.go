package admission

import (
	"errors"
	"strconv"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// ErrBadCharges indicates a bug in the application, as opposed to an invalid request or a store error.
var ErrBadCharges = errors.New("ratelimiter: invalid charges: expected at least one charge, each with a Quota and N >= 1")

// Code identifies the cause of a rejection. Clients match on the values, so they must not change.
type Code string

// Rejection codes.
const (
	OverLimit   Code = "over_limit"
	LockedOut   Code = "locked_out"
	Blocked     Code = "blocked"
	MemoryFull  Code = "memory_full"
	CostTooHigh Code = "cost_too_high"
	InvalidKey  Code = "invalid_key"
	BadCharges  Code = "bad_charges"
	Unavailable Code = "unavailable"
)

// HTTP status codes of rejections. The RPC interceptors map each to an RPC code.
const (
	StatusBadRequest      = 400
	StatusTooManyRequests = 429
	StatusInternalError   = 500
	StatusUnavailable     = 503
)

const maxRetryAfter = algo.MaxDuration * time.Millisecond

// Rejection is the response to a call that does not reach its handler. Every field is safe to send to the client: none
// contains a key, a count or error text.
type Rejection struct {
	Code   Code
	Status int
	// RetryAfter is at least 1 ms, or 0 if a retry cannot succeed.
	RetryAfter time.Duration
	// Quota is the name of the exceeded quota. It is empty for a counter, and for any status other than 429.
	Quota string
}

// NewRejection returns the Rejection for a call that failed with err or, if err is nil, was denied for reason.
func NewRejection(quota string, reason algo.Reason, retryAfter time.Duration, err error) Rejection {
	switch {
	case err == nil:
		return Rejection{reasonToCode(reason), StatusTooManyRequests, min(max(retryAfter, time.Millisecond), maxRetryAfter), quota}
	case errors.Is(err, engine.ErrCostTooHigh):
		return Rejection{Code: CostTooHigh, Status: StatusTooManyRequests, Quota: quota}
	case errors.Is(err, engine.ErrInvalidKey):
		return Rejection{Code: InvalidKey, Status: StatusBadRequest}
	case errors.Is(err, ErrBadCharges):
		return Rejection{Code: BadCharges, Status: StatusInternalError}
	}
	return Rejection{Code: Unavailable, Status: StatusUnavailable, RetryAfter: time.Second}
}

func reasonToCode(reason algo.Reason) Code {
	switch reason {
	case algo.LockedOut:
		return LockedOut
	case algo.Blocked:
		return Blocked
	case algo.MemoryFull:
		return MemoryFull
	default:
		return OverLimit
	}
}

// Denied reports whether a limit denied the call temporarily. It is false if the call failed or can never be allowed.
func (r Rejection) Denied() bool { return r.Status == StatusTooManyRequests && r.Code != CostTooHigh }

// RetrySeconds returns RetryAfter in seconds, rounded up.
func (r Rejection) RetrySeconds() int64 { return int64((r.RetryAfter + time.Second - 1) / time.Second) }

// Message returns a human-readable description. It is ASCII, and needs no escaping in JSON or HTML.
func (r Rejection) Message() string {
	switch r.Code {
	case CostTooHigh:
		return "This request costs more than the limit ever allows."
	case InvalidKey:
		return "The request does not identify a client."
	case BadCharges:
		return "No limit is set up for this request."
	case Unavailable:
		return "Try again in a moment."
	default:
		return "Try again in " + formatDelay(r.RetrySeconds()) + "."
	}
}

// formatDelay formats a delay in seconds, minutes, hours or days, rounded up.
func formatDelay(seconds int64) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	formatUnits := func(unit int64, name string) string { return strconv.FormatInt((seconds+unit-1)/unit, 10) + " " + name }
	switch {
	case seconds == 1:
		return "1 second"
	case seconds < 2*minute:
		return formatUnits(1, "seconds")
	case seconds < 2*hour:
		return formatUnits(minute, "minutes")
	case seconds < 2*day:
		return formatUnits(hour, "hours")
	}
	return formatUnits(day, "days")
}
