package ratelimiter_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// formatAPIQuota returns the JSON member "quotas", with a quota "api" that has an hourly limit.
func formatAPIQuota(limit int) string {
	return fmt.Sprintf(`"quotas": {"api": {"on_store_error": "fail_closed", "rules": [{"limit": %d, "window": "1h"}]}}`, limit)
}

func TestReload_DeletedKeyReverts(t *testing.T) {
	t.Parallel()
	file := limitertest.NewConfigFile(t, `{}`)
	rl := limitertest.MemoryComponent(file.Source(), ratelimiter.WithMaxKeyLength(10))
	reload := startReloadableHost(t, file, new(limitertest.LogRecorder), rl)
	before := marshalSettings(t, rl)
	assert.ErrorIs(t, reload(`{"max_key_length": 3, "hash_ip_keys": true, "memory_map_full_policy": "allow", `+formatAPIQuota(1)+`}`), nil)
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "four", "!")
	assert.ErrorIs(t, reload(`{}`), nil)
	assert.Equal(t, "settings", marshalSettings(t, rl), before)
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "four", "+")
}

func TestReload_TogglesForceMemory(t *testing.T) {
	t.Parallel()
	var logs limitertest.LogRecorder
	server, file := testserver.Start(t), limitertest.NewConfigFile(t, `{}`)
	rl := limitertest.Component(file.Source(), ratelimiter.WithStoreTimeout(limitertest.WaitTimeout))
	reload := startReloadableHost(t, file, &logs, rl, newDegradedPeer(server))
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 3), "k", "++")

	assert.ErrorIs(t, reload(`{"force_memory": true}`), nil)
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 3), "k", "+++-")
	assert.Equal(t, "warnings", logs.Count("force_memory is on"), 1)

	assert.ErrorIs(t, reload(`{}`), nil)
	assert.Equal(t, "force_memory", rl.ForceMemory(), false)
	assert.Equal(t, "info{valkey}", limitertest.Metric(t, rl, "info{valkey}"), 1)
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 3), "k", "+-")
}

func TestReload_KeepsCountsUnlessKeyPrefixChanges(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"memory://", newSharedDatabase(t)} {
		rl := limitertest.Open(t, url)
		for i, attempt := range []limitertest.Attempt{
			limitertest.Counter(rl, 2), newHourlyQuota(t, rl, "q", 2, ratelimiter.StorageFailClosed).Allow,
		} {
			assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{}), nil)
			limitertest.AssertDecisions(t, attempt, "k", "+")
			assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{KeyPrefix: "rl:", MemoryMaxEntries: new(50)}), nil)
			limitertest.AssertDecisions(t, attempt, "k", "+-")
			assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{KeyPrefix: fmt.Sprint("new", i)}), nil)
			limitertest.AssertDecisions(t, attempt, "k", "++-")
		}
	}
}

func TestReload_InvalidFileChangesNothingAndIsLoggedAndCounted(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"empty":            "",
		"blank":            " \n",
		"null":             "null",
		"truncated":        `{"key_prefix": "new", `,
		"unknown key":      `{"key_prefix": "new", "max_key_size": 5}`,
		"wrong type":       `{"key_prefix": "new", "force_memory": 3}`,
		"out of range":     `{"key_prefix": "new", "memory_max_entries": 0}`,
		"invalid quota":    `{"key_prefix": "new", ` + formatAPIQuota(0) + `}`,
		"incomplete quota": `{"key_prefix": "new", "quotas": {"api": {"mode": "off"}}}`,
		"no store":         `{"key_prefix": "new", "use_memory_fallback": false}`,
	} {
		t.Run(name, func(t *testing.T) {
			var logs limitertest.LogRecorder
			file := limitertest.NewConfigFile(t, `{"key_prefix": "old", `+formatAPIQuota(2)+`}`)
			rl := limitertest.MemoryComponent(file.Source())
			reload := startReloadableHost(t, file, &logs, rl)
			q, before := assert.For(t).Must(rl.Quota("api")), marshalSettings(t, rl)
			limitertest.AssertDecisions(t, q.Allow, "k", "+")

			assert.ErrorContains(t, reload(text), "limits")
			assert.Equal(t, "settings", marshalSettings(t, rl), before)
			limitertest.AssertDecisions(t, q.Allow, "k", "+-")
			assert.Equal(t, "config_reload_errors_total > 0", limitertest.Metric(t, rl, "config_reload_errors_total") > 0, true)
			assert.Equal(t, "config_last_reload_successful", limitertest.Metric(t, rl, "config_last_reload_successful"), 0)
			assert.Equal(t, "error logged", logs.CountLevel(slog.LevelError) > 0, true)

			assert.ErrorIs(t, reload(`{"key_prefix": "old", `+formatAPIQuota(3)+`}`), nil)
			limitertest.AssertDecisions(t, q.Allow, "k", "+-")
			assert.Equal(t, "config_last_reload_successful", limitertest.Metric(t, rl, "config_last_reload_successful"), 1)
		})
	}
}

func TestReload_RequiresConfigPointer(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, "memory://")
	for _, cfg := range []any{nil, ratelimiter.Config{}, (*ratelimiter.Config)(nil)} {
		assert.ErrorContains(t, rl.OnConfigReload("test", cfg), "*Config")
	}
}

func TestReload_RejectedIfItBreaksExistingQuotaOrMiddleware(t *testing.T) {
	t.Parallel()
	url := newSharedDatabase(t)
	noFallback, hashing := &ratelimiter.Config{UseMemoryFallback: new(false)}, &ratelimiter.Config{HashIPKeys: new(true)}

	rl := limitertest.Open(t, url)
	assert.ErrorIs(t, rl.OnConfigReload("test", noFallback), nil)
	assert.ErrorIs(t, rl.OnConfigReload("test", hashing), nil)
	newHourlyQuota(t, rl, "login", 1, ratelimiter.StorageMemoryFallback)
	assert.ErrorContains(t, rl.OnConfigReload("test", noFallback), `quota "login"`, "use_memory_fallback")
	assert.Equal(t, "use_memory_fallback", rl.UseMemoryFallback(), true)

	rl = limitertest.Open(t, url)
	assert.For(t).Must(rl.LimitByIP(1, time.Hour))
	assert.ErrorIs(t, rl.OnConfigReload("test", noFallback), ratelimiter.ErrMemoryFallbackDisabled)
	assert.ErrorContains(t, rl.OnConfigReload("test", hashing), "hash_ip_keys", "Hasher")
	assert.Equal(t, "unchanged", rl.UseMemoryFallback() && !rl.HashIPKeys(), true)
}

func TestReload_FileOverridesCodePerField(t *testing.T) {
	t.Parallel()
	file := limitertest.NewConfigFile(t, `{"quotas": {"api": {"mode": "enforce"}}}`)
	rl, cfg := limitertest.MemoryComponent(file.Source()), limitertest.PerHour(1, ratelimiter.StorageFailClosed)
	reload := startReloadableHost(t, file, new(limitertest.LogRecorder), rl)
	cfg.Mode = ratelimiter.Shadow
	q := assert.For(t).Must(rl.NewQuota("api", cfg))
	limitertest.AssertDecisions(t, q.Allow, "k", "+-")
	assert.ErrorIs(t, reload(`{"quotas": {"api": {"mode": "Enforce", "rules": [{"limit": 3, "window": "1h"}]}}}`), nil)
	limitertest.AssertDecisions(t, q.Allow, "k", "++-")
	assert.ErrorIs(t, reload(`{}`), nil)
	res := assert.For(t).Must(q.Allow(t.Context(), "k"))
	assert.Equal(t, "mode and limit revert to those in code", res.Allowed && res.Limit == 1, true)
}

func TestReload_RejectedIfItRemovesOrRenamesQuotaInUse(t *testing.T) {
	t.Parallel()
	file := limitertest.NewConfigFile(t, `{`+formatAPIQuota(1)+`}`)
	rl := limitertest.MemoryComponent(file.Source())
	reload := startReloadableHost(t, file, new(limitertest.LogRecorder), rl)
	q := assert.For(t).Must(rl.Quota("api"))
	assert.ErrorIs(t, reload(`{`+formatAPIQuota(3)+`}`), nil)
	limitertest.AssertDecisions(t, q.Allow, "k", "+")
	assert.ErrorContains(t, reload(`{}`), `no quota is named "api", but the program has a handle to it`)
	assert.ErrorContains(t, reload(`{`+strings.Replace(formatAPIQuota(9), "api", "apj", 1)+`}`), `no quota is named "api"`)
	limitertest.AssertDecisions(t, q.Allow, "k", "++-")
	assert.ErrorIs(t, reload(`{`+formatAPIQuota(4)+`}`), nil)
	limitertest.AssertDecisions(t, q.Allow, "k", "+-")
}

func TestReload_ConcurrentWithCallsAndNewQuotaLosesNoCount(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, "memory://")
	q := newHourlyQuota(t, rl, "q", 100, ratelimiter.StorageFailClosed)
	assert.Equal(t, "allowed", limitertest.RunParallel(400, func(i int) bool {
		if i%10 == 0 {
			assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{MaxKeyLength: new(10 + i)}), nil)
			added := limitertest.NewQuota(t, rl, fmt.Sprint("q", i), limitertest.Hourly(ratelimiter.FixedWindow, 1))
			limitertest.AssertDecisions(t, added.Allow, "k", "+-")
		}
		return assert.For(t).Must(q.Allow(t.Context(), "k")).Allowed
	}), 100)
}
