package admission

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

func TestNewRejection_CodeStatusAndDelay(t *testing.T) {
	for _, tc := range []struct {
		reason algo.Reason
		err    error
		want   Rejection
	}{
		{algo.OverLimit, nil, Rejection{"over_limit", 429, time.Minute, "api"}},
		{algo.LockedOut, nil, Rejection{"locked_out", 429, time.Minute, "api"}},
		{algo.Blocked, nil, Rejection{"blocked", 429, time.Minute, "api"}},
		{algo.MemoryFull, nil, Rejection{"memory_full", 429, time.Minute, "api"}},
		{0, fmt.Errorf("wrapped: %w", engine.ErrCostTooHigh), Rejection{"cost_too_high", 429, 0, "api"}},
		{0, engine.ErrInvalidKey, Rejection{"invalid_key", 400, 0, ""}},
		{0, ErrBadCharges, Rejection{"bad_charges", 500, 0, ""}},
		{0, errors.New("dial tcp: refused"), Rejection{"unavailable", 503, time.Second, ""}},
	} {
		if got := NewRejection("api", tc.reason, time.Minute, tc.err); got != tc.want {
			t.Errorf("got %+v, want %+v", got, tc.want)
		}
	}
}

func TestRejectionMessage_RoundsDelayUp(t *testing.T) {
	for delay, want := range map[time.Duration]string{
		0:                          "1 second",
		1001 * time.Millisecond:    "2 seconds",
		119 * time.Second:          "119 seconds",
		121 * time.Second:          "3 minutes",
		2 * time.Hour:              "2 hours",
		47 * time.Hour:             "47 hours",
		48*time.Hour + time.Second: "3 days",
		31 * 24 * time.Hour:        "31 days",
		math.MaxInt64:              "366 days",
	} {
		if got := NewRejection("", algo.OverLimit, delay, nil).Message(); got != "Try again in "+want+"." {
			t.Errorf("delay %v: got message %q, want a delay of %s", delay, got, want)
		}
	}
}
