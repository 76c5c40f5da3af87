package limitertest

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// LoginRule allows 5 attempts per 15 minutes, and then locks the key out for 30 minutes.
var LoginRule = ratelimiter.Rule{Algorithm: ratelimiter.SlidingLog, Limit: 5, Window: 15 * time.Minute, Lockout: 30 * time.Minute}

// Hourly returns a rule with a window of one hour.
func Hourly(a ratelimiter.Algorithm, limit int64) ratelimiter.Rule {
	return ratelimiter.Rule{Algorithm: a, Limit: limit, Window: time.Hour}
}

// PerHour returns the config of a quota with one fixed window of an hour.
func PerHour(limit int64, policy ratelimiter.StorageErrorPolicy) ratelimiter.QuotaConfig {
	return ratelimiter.QuotaConfig{Rules: []ratelimiter.Rule{Hourly(ratelimiter.FixedWindow, limit)}, OnStoreError: policy}
}

// NewQuota defines a quota that fails closed.
func NewQuota(t testing.TB, rl *ratelimiter.RateLimiter, name string, rules ...ratelimiter.Rule) *ratelimiter.Quota {
	t.Helper()
	return assert.For(t).Must(rl.NewQuota(name, ratelimiter.QuotaConfig{Rules: rules, OnStoreError: ratelimiter.StorageFailClosed}))
}

// Reserve reserves n units of key from q, and fails the test on an error.
func Reserve(t *testing.T, q *ratelimiter.Quota, key string, n int64) *ratelimiter.Reservation {
	t.Helper()
	return assert.For(t).Must(ratelimiter.Reserve(t.Context(), ratelimiter.Charge{Quota: q, Key: key, N: n}))
}

// ReloadQuota reloads rl with a config that contains only the quota name.
func ReloadQuota(t *testing.T, rl *ratelimiter.RateLimiter, name string, entry ratelimiter.QuotaEntry) {
	t.Helper()
	assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{Quotas: map[string]ratelimiter.QuotaEntry{name: entry}}), nil)
}
