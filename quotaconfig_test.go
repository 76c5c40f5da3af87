package ratelimiter_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func TestQuotaConfig_InvalidRuleErrorNamesQuotaFieldAndRange(t *testing.T) {
	t.Parallel()
	type rules = []ratelimiter.Rule
	const day, log, bucket = 24 * time.Hour, ratelimiter.SlidingLog, ratelimiter.TokenBucket
	for _, c := range []struct {
		rules rules
		want  string
	}{
		{rules{}, "rules: must have 1 to 8 rules, got 0"},
		{make(rules, 9), "rules: must have 1 to 8 rules, got 9"},
		{rules{{Window: day}}, "rules[0].limit: must be from 1 to 1000000000000, got 0"},
		{rules{limitertest.LoginRule, {Limit: 1e12 + 1, Window: day}}, "rules[1].limit: must be from 1 to 1000000000000"},
		{rules{limitertest.Hourly(log, 1001)}, "rules[0].limit: must be from 1 to 1000, got 1001"},
		{rules{{Limit: 1, Window: 60}}, "rules[0].window: must be from 1ms to 366 days, got 60ns"},
		{rules{{Limit: 1, Window: 367 * day}}, "rules[0].window: must be from 1ms to 366 days"},
		{rules{{Limit: 1, Window: day, Lockout: 1e9 * time.Second}}, "rules[0].lockout: must be from 1ms to 366 days"},
		{rules{{Limit: 1, Window: day, Lockout: -day}}, "rules[0].lockout: must be from 1ms to 366 days"},
		{rules{{Limit: 1, Window: day, Burst: 2}}, "rules[0].burst: must be 0 unless the algorithm is token_bucket"},
		{rules{{Algorithm: bucket, Limit: 1, Window: day, Burst: -1}}, "rules[0].burst: must be from 0 to 366"},
		{rules{{Algorithm: bucket, Limit: 1, Window: day, Burst: 367}}, "rules[0].burst: must be from 0 to 366"},
		{rules{limitertest.Hourly(bucket, 1), limitertest.Hourly(bucket, 2)}, "rules[1].window: must differ from that of rules[0]"},
		{rules{limitertest.LoginRule, limitertest.Hourly(log, 9)}, "rules[1].algorithm: at most one rule may be a sliding_log"},
	} {
		rl := limitertest.Open(t, "memory://")
		_, err := rl.NewQuota("api", ratelimiter.QuotaConfig{Rules: c.rules, OnStoreError: ratelimiter.StorageFailOpen})
		assert.ErrorContains(t, err, `quota "api": `+c.want)
		assert.ErrorContains(t, assert.ErrorOf(rl.Quota("api")), `no quota is named "api"`)

		var ruleJSON []string
		for _, r := range c.rules {
			ruleJSON = append(ruleJSON, fmt.Sprintf(`{"algorithm": %q, "limit": %d, "window": %q, "burst": %d, "lockout": %q}`,
				r.Algorithm, r.Limit, r.Window, r.Burst, r.Lockout))
		}
		assert.ErrorContains(t, openQuotaFile(t, `"on_store_error": "fail_open", "rules": [`+strings.Join(ruleJSON, ",")+`]`), `quota "api": `+c.want)
	}
}

// openQuotaFile opens a limiter from a file whose quota "api" has the JSON fields, looks that quota up, and returns any
// error.
func openQuotaFile(t *testing.T, fields string) error {
	file := limitertest.NewConfigFile(t, `{"quotas": {"api": {`+fields+`}}}`)
	rl, err := ratelimiter.Open(t.Context(), "memory://", file.Source(), ratelimiter.WithLogger(limitertest.DiscardLogger))
	if err != nil {
		return err
	}
	return errors.Join(assert.ErrorOf(rl.Quota("api")), rl.Shutdown(t.Context()))
}

func TestQuotaConfig_InvalidFileEntryErrorNamesField(t *testing.T) {
	t.Parallel()
	for fields, want := range map[string][]string{
		`"rules": [{"limit": 1, "window": "1s"}]`:   {"on_store_error", "fail_open, fail_closed, memory_fallback"},
		`"on_store_error": "fail_open"`:             {"rules", "1 to 8 rules"},
		`"on_store_error": "open"`:                  {"on_store_error", "fail_open, fail_closed, memory_fallback"},
		`"mode": "dry"`:                             {"mode", "enforce, shadow, off"},
		`"fallback_divisor": -1`:                    {"fallback_divisor", "from 0 to"},
		`"rules": [{"algorithm": "gcra"}]`:          {"algorithm", "fixed_window, sliding_window, sliding_log, token_bucket"},
		`"rules": [{"limit": 1, "window": 60}]`:     {"window", "duration"},
		`"rules": [{"limit": 1.5, "window": "1s"}]`: {"limit", "limits.json"},
		`"rules": [{"limt": 1, "window": "1s"}]`:    {"limt", "limits.json"},
	} {
		assert.ErrorContains(t, openQuotaFile(t, fields), append(want, "api")...)
	}
}

func TestQuotaConfig_InvalidValueErrorNamesField(t *testing.T) {
	t.Parallel()
	rl, rules := limitertest.Open(t, "memory://"), []ratelimiter.Rule{limitertest.LoginRule}
	for want, cfg := range map[string]ratelimiter.QuotaConfig{
		"rules: must have 1 to 8 rules": {OnStoreError: ratelimiter.StorageFailOpen},
		"rules[0].algorithm: must be one of": {
			Rules: []ratelimiter.Rule{limitertest.Hourly(6, 1)}, OnStoreError: ratelimiter.StorageFailOpen,
		},
		"on_store_error: a store-error policy is required": {Rules: rules},
		"fallback_divisor: must be from 0 to":              {Rules: rules, OnStoreError: ratelimiter.StorageFailOpen, FallbackDivisor: -1},
		"mode: must be one of enforce, shadow, off":        {Rules: rules, OnStoreError: ratelimiter.StorageFailOpen, Mode: 3},
	} {
		assert.ErrorContains(t, assert.ErrorOf(rl.NewQuota("api", cfg)), `quota "api": `+want)
	}
	for _, name := range []string{"", " api", "a\nb", "\xff", strings.Repeat("x", 129)} {
		assert.ErrorContains(t, assert.ErrorOf(rl.NewQuota(name, limitertest.PerHour(1, ratelimiter.StorageFailOpen))), "name: must")
	}
}
