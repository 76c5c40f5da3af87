package limitertest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// Attempt is a rate-limited call with the signature of Quota.Allow.
type Attempt func(ctx context.Context, key string) (ratelimiter.Result, error)

// Counter returns an Attempt that calls rl.Allow with an hourly limit.
func Counter(rl *ratelimiter.RateLimiter, limit int64) Attempt {
	return func(ctx context.Context, key string) (ratelimiter.Result, error) {
		return rl.Allow(ctx, key, limit, time.Hour)
	}
}

// CounterWith returns an Attempt that calls rl.AllowWithPolicy with an hourly limit.
func CounterWith(rl *ratelimiter.RateLimiter, limit int64, policy ratelimiter.StorageErrorPolicy) Attempt {
	return func(ctx context.Context, key string) (ratelimiter.Result, error) {
		return rl.AllowWithPolicy(ctx, key, limit, time.Hour, policy)
	}
}

// AssertDecisions calls attempt once per character of want, and checks each outcome: + is allowed, - is denied and !
// is an error.
func AssertDecisions(t *testing.T, attempt Attempt, key, want string) {
	t.Helper()
	var got strings.Builder
	for range want {
		switch res, err := attempt(t.Context(), key); {
		case res.Allowed:
			got.WriteString("+")
		case err == nil:
			got.WriteString("-")
		default:
			got.WriteString("!")
		}
	}
	assert.Equal(t, fmt.Sprintf("decisions for key %q", key), got.String(), want)
}

// EveryCall returns a function for each API call that takes a key, by name.
func EveryCall(rl *ratelimiter.RateLimiter, q *ratelimiter.Quota) map[string]func(context.Context, string) error {
	discardResult := func(attempt Attempt) func(context.Context, string) error {
		return func(ctx context.Context, key string) error { return assert.ErrorOf(attempt(ctx, key)) }
	}
	return map[string]func(context.Context, string) error{
		"Allow":           discardResult(Counter(rl, 100)),
		"AllowWithPolicy": discardResult(CounterWith(rl, 100, ratelimiter.StorageFailClosed)),
		"Peek":            discardResult(rl.Peek),
		"Reset":           rl.Reset,
		"Wait":            func(ctx context.Context, key string) error { return rl.Wait(ctx, key, 100, time.Hour) },
		"Quota.Allow":     discardResult(q.Allow),
		"Quota.Peek":      discardResult(q.Peek),
		"Quota.Reset":     q.Reset,
		"Quota.Wait":      q.Wait,
		"Quota.Block":     func(ctx context.Context, key string) error { return q.Block(ctx, key, time.Hour) },
		"Quota.Inspect":   func(ctx context.Context, key string) error { return assert.ErrorOf(q.Inspect(ctx, key)) },
		"Reserve": func(ctx context.Context, key string) error {
			return assert.ErrorOf(ratelimiter.Reserve(ctx, ratelimiter.Charge{Quota: q, Key: key, N: 1}))
		},
	}
}
