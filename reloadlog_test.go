package ratelimiter_test

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func TestReload_WarnsOfOverrideForUndefinedQuota(t *testing.T) {
	t.Parallel()
	var logs limitertest.LogRecorder
	rl := limitertest.MemoryComponent()
	assert.For(t).Must(limitertest.StartHost(t, &logs, rl))
	newHourlyQuota(t, rl, "login", 1, ratelimiter.StorageFailOpen)
	limitertest.ReloadQuota(t, rl, "login", ratelimiter.QuotaEntry{Mode: new(ratelimiter.Shadow)})
	limitertest.ReloadQuota(t, rl, "logon", ratelimiter.QuotaEntry{Mode: new(ratelimiter.Shadow)})
	const warning = `level=WARN msg="the config changes a quota that the program has not defined`
	for name, want := range map[string]int{"login": 0, "logon": 1} {
		assert.Equal(t, "warnings for quota "+name, logs.CountLines(warning, "component=http-ratelimiter quota="+name), want)
	}
}

func TestReload_TruncatedFileWarnsOfEachDisabledLimit(t *testing.T) {
	t.Parallel()
	const fullConfig = `max_key_length: 100
quotas:
  login:
    on_store_error: fail_closed
    rules:
      - limit: 5
        window: 15m
        lockout: 30m
      - limit: 20
        window: 24h
budgets:
  enabled: true
  on_store_error: fail_open
  per_subject: 0
  process: 10000
`
	for truncateAt, warnings := range map[string][]string{
		"  process":         {"quota=budgets.process"},
		"budgets":           {"quota=budgets.process", "quota=budgets.per_address"},
		"      - limit: 20": {"quota=budgets.process", "quota=budgets.per_address", "quota=login limit=rules[1]"},
		"        lockout":   {"quota=budgets.process", "quota=budgets.per_address", "quota=login limit=rules[1]", "limit=rules[0].lockout"},
	} {
		file, logs := limitertest.ConfigFile(filepath.Join(t.TempDir(), "limits.yaml")), new(limitertest.LogRecorder)
		file.Write(t, fullConfig)
		reload := startReloadableHost(t, file, logs, limitertest.MemoryComponent(file.Source()))
		truncated, _, _ := strings.Cut(fullConfig, truncateAt)
		assert.ErrorIs(t, reload(truncated), nil)
		assert.Equal(t, "warnings in "+logs.String(), logs.Count("turns a limit off"), len(warnings))
		for _, warning := range warnings {
			assert.Equal(t, warning, logs.Count(warning), 1)
		}
		assert.Equal(t, "log lines that list the changed settings", logs.Count("the reload changed settings"), 1)
	}
}

func TestReload_ReplacedRuleWarnsThatLockoutsEnd(t *testing.T) {
	t.Parallel()
	logs := new(limitertest.LogRecorder)
	rl := limitertest.Open(t, "memory://", ratelimiter.WithLogger(logs.Logger()))
	newLoginQuota(t, rl, ratelimiter.StorageFailClosed)
	stricter := limitertest.LoginRule
	stricter.Limit--
	limitertest.ReloadQuota(t, rl, "login", ratelimiter.QuotaEntry{Rules: []ratelimiter.Rule{stricter}})
	assert.Equal(t, "warnings after changing Limit", logs.CountLevel(slog.LevelWarn), 0)
	stricter.Window *= 2
	limitertest.ReloadQuota(t, rl, "login", ratelimiter.QuotaEntry{Rules: []ratelimiter.Rule{stricter}})
	assert.Equal(t, "warnings after changing Window", logs.Count("rules[0].lockout, for the keys that are currently locked out"), 1)
}
