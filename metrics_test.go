package ratelimiter_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestMetrics_EverySeriesExistsAfterInit(t *testing.T) {
	t.Parallel()
	file := limitertest.NewConfigFile(t, `{"quotas": {"file": {"on_store_error": "fail_open", "rules": [{"limit": 1, "window": "1s"}]}}}`)
	rl := limitertest.Open(t, "memory://", file.Source())
	limitertest.NewQuota(t, rl, "code", limitertest.LoginRule)
	got := limitertest.GatherMetrics(t, rl)
	maps.DeleteFunc(got, func(name string, _ float64) bool { return strings.Contains(name, "{budget") })

	want := map[string]float64{"info{memory}": 1, "use_memory_fallback": 1, "config_last_reload_successful": 1}
	for name := range strings.FieldsSeq(`
		info{valkey} info{store} eviction_risk restored_total force_memory lame_memory_mode memory_entries breaker_open
		allows_total denies_total resets_total peeks_total waits_total{ok} waits_total{canceled} waits_total{error}
		storage_errors_total memory_path_total missing_ttl_total
		policy_fallbacks_total{fail_open} policy_fallbacks_total{fail_closed} policy_fallbacks_total{memory_fallback}
		map_full_total{allow} map_full_total{deny} config_reloads_total config_reload_errors_total disabled_total
		key_rejected_total{empty} key_rejected_total{too_long}
		quota_decisions_total{file,allowed} quota_decisions_total{file,denied} quota_decisions_total{file,shadow_denied}
		quota_decisions_total{code,allowed} quota_decisions_total{code,denied} quota_decisions_total{code,shadow_denied}
		wait_duration_seconds_sum wait_duration_seconds_count store_duration_seconds_count`) {
		want[name] = 0
	}
	assert.Equal(t, "series", fmt.Sprint(got), fmt.Sprint(want))
}

func TestMetrics_LimitersShareRegistryByComponentLabel(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewPedanticRegistry()
	for _, rl := range []*ratelimiter.RateLimiter{
		limitertest.Open(t, "memory://"), limitertest.Open(t, "memory://", ratelimiter.WithName("second")),
	} {
		limitertest.NewQuota(t, rl, "q", limitertest.LoginRule)
		assert.ErrorIs(t, registry.Register(rl), nil)
	}
	labels := map[string]string{
		"info": "backend", "waits_total": "result", "policy_fallbacks_total": "policy",
		"map_full_total": "action", "key_rejected_total": "reason", "quota_decisions_total": "quota result",
	}
	metricTypes := map[string]string{"wait_duration_seconds": "SUMMARY", "store_duration_seconds": "HISTOGRAM"}
	for _, family := range assert.For(t).Must(registry.Gather()) {
		name, prefixed := strings.CutPrefix(family.GetName(), "http_ratelimiter_")
		assert.Equal(t, name+" has the prefix", prefixed, true)
		if strings.HasSuffix(name, "_total") {
			metricTypes[name] = "COUNTER"
		} else if metricTypes[name] == "" {
			metricTypes[name] = "GAUGE"
		}
		assert.Equal(t, name, family.GetType().String(), metricTypes[name])

		components := map[string]bool{}
		for _, m := range family.GetMetric() {
			var others []string
			for _, label := range m.GetLabel() {
				if label.GetName() == "component" {
					components[label.GetValue()] = true
				} else {
					others = append(others, label.GetName())
				}
			}
			assert.Equal(t, name+" labels", strings.Join(others, " "), labels[name])
		}
		assert.Equal(t, name+" components", fmt.Sprint(slices.Sorted(maps.Keys(components))), "[http-ratelimiter second]")
	}
}

func TestMetrics_EnabledByReload(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, "memory://", ratelimiter.WithMetricsEnabled(false))
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+")
	assert.Equal(t, "Metrics is nil", rl.Metrics() == nil, true)
	assert.Equal(t, "series", len(limitertest.GatherMetrics(t, rl)), 0)
	assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{MetricsEnabled: new(true)}), nil)
	assert.Equal(t, "allows_total", limitertest.Metric(t, rl, "allows_total"), 1)
}

func TestMetrics_CountCallsOnMemory(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		ctx, q := t.Context(), limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 1))
		limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{
			"allows_total": 2, "denies_total": 1, "memory_path_total": 3, "memory_entries": 1,
		}, func() {
			limitertest.AssertDecisions(t, limitertest.Counter(rl, 2), "k", "++-")
		})
		limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{
			"peeks_total": 2, "resets_total": 2, "memory_path_total": 4, "memory_entries": -1,
		}, func() {
			limitertest.AssertDecisions(t, rl.Peek, "k", "-")
			limitertest.AssertDecisions(t, q.Peek, "k", "+")
			assert.ErrorIs(t, rl.Reset(ctx, "k"), nil)
			assert.ErrorIs(t, q.Reset(ctx, "k"), nil)
		})
		limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{
			"key_rejected_total{empty}": 2, "key_rejected_total{too_long}": 1, "waits_total{error}": 1,
		}, func() {
			limitertest.AssertDecisions(t, limitertest.Counter(rl, 2), "", "!")
			limitertest.AssertDecisions(t, q.Allow, strings.Repeat("x", 257), "!")
			assert.ErrorIs(t, rl.Wait(ctx, "", 1, time.Second), ratelimiter.ErrInvalidKey)
		})
		limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{
			"waits_total{ok}": 2, "waits_total{canceled}": 1, "wait_duration_seconds_count": 1, "wait_duration_seconds_sum": 3600,
			"allows_total": 2, "quota_decisions_total{q,allowed}": 2, "memory_path_total": 3, "memory_entries": 1,
		}, func() {
			assert.ErrorIs(t, q.Wait(ctx, "k"), nil)
			assert.ErrorIs(t, q.Wait(ctx, "k"), nil)
			assert.ErrorIs(t, q.Wait(limitertest.CanceledContext(), "k"), context.Canceled)
		})
		limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{
			"denies_total": 1, "quota_decisions_total{q,denied}": 1, "config_reloads_total": 1,
			"allows_total": 2, "quota_decisions_total{q,shadow_denied}": 2, "memory_path_total": 3,
		}, func() {
			limitertest.AssertDecisions(t, q.Allow, "k", "-")
			limitertest.ReloadQuota(t, rl, "q", ratelimiter.QuotaEntry{Mode: new(ratelimiter.Shadow)})
			limitertest.AssertDecisions(t, q.Allow, "k", "++")
		})
		limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{"config_reload_errors_total": 1, "config_last_reload_successful": -1}, func() {
			assert.ErrorContains(t, rl.OnConfigReload("test", &ratelimiter.Config{MaxKeyLength: new(-1)}), "max_key_length")
		})
		limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{"config_reloads_total": 1, "config_last_reload_successful": 1}, func() {
			assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{MemoryMaxEntries: new(1)}), nil)
		})
		limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{
			"map_full_total{deny}": 1, "map_full_total{allow}": 1, "denies_total": 1, "allows_total": 1, "memory_path_total": 2,
		}, func() {
			limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "new", "-")
			allowWhenFull := ratelimiter.MemoryFallbackConfig{WhenMapFull: ratelimiter.MapFullAllow}
			limitertest.AssertDecisions(t, newFallbackCounter(rl, 1, allowWhenFull), "new", "+")
		})
		limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{"memory_entries": -1}, func() { time.Sleep(time.Hour) })
	})
}

func TestMetrics_CountCallsOnValkeyAndDuringOutage(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL())
	assert.Equal(t, "info{valkey}", limitertest.Metric(t, rl, "info{valkey}"), 1)
	limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{"allows_total": 1, "denies_total": 1, "store_duration_seconds_count": 2}, func() {
		limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback), "k", "+-")
	})
	endOutage := limitertest.StartOutage(t, server)
	limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{"storage_errors_total": 3, "breaker_open": 1}, func() {
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "new", "!!!")
	})
	limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{
		"storage_errors_total": 2, "policy_fallbacks_total{fail_open}": 2, "allows_total": 2,
	}, func() {
		limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageFailOpen), "new", "++")
	})
	limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{"storage_errors_total": 1, "policy_fallbacks_total{fail_closed}": 1}, func() {
		limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageFailClosed), "new", "!")
	})
	limitertest.AssertMetricDeltas(t, rl, limitertest.MetricDeltas{
		"storage_errors_total": 2, "policy_fallbacks_total{memory_fallback}": 2,
		"allows_total": 1, "denies_total": 1, "memory_path_total": 2, "memory_entries": 1,
	}, func() {
		limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback), "new", "+-")
	})
	endOutage()
	limitertest.AwaitStore(t, rl)
	assert.Equal(t, "breaker_open", limitertest.Metric(t, rl, "breaker_open"), 0)
}
