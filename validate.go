package ratelimiter

import (
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

const maxDuration = algo.MaxDuration * time.Millisecond

func checkRange(v, minValue, maxValue int64) error {
	if v < minValue || v > maxValue {
		return fmt.Errorf("must be from %d to %d, got %d", minValue, maxValue, v)
	}
	return nil
}

func checkDuration(d time.Duration) error {
	if d < time.Millisecond || d > maxDuration {
		return durationError(d)
	}
	return nil
}

type durationError time.Duration

func (d durationError) Error() string {
	return fmt.Sprintf("must be from 1ms to 366 days, got %v", time.Duration(d))
}

func wrapQuotaError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("quota %q: %w", name, err)
}

func wrapFieldError(field string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", field, err)
}

func wrapWindowError(err error) error { return fmt.Errorf("ratelimiter: the window %w", err) }
