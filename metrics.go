package ratelimiter

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// metricsSnapshot holds the values that a scrape computes, in addition to the counters in metrics.
type metricsSnapshot struct {
	backend                                   string
	memoryFallback, forceMemory               bool
	lameMemoryMode, breakerOpen, evictionRisk bool
	memoryEntries                             int
	quotas                                    map[string]engine.Totals
	all                                       engine.Totals
}

// buildSeries declares every gauge and counter, with its values from m and r. Describe and Collect both use it, so a
// new metric needs only a line here.
func (m *metrics) buildSeries(r *metricsSnapshot) *seriesList {
	l := &seriesList{labels: m.labels}
	info := l.gauge("info", "1 for the primary store, 0 for the others.", "backend")
	for _, backend := range []string{"valkey", "store", "memory"} {
		info(boolToInt64(backend == r.backend), backend)
	}
	l.gauge("use_memory_fallback", "Whether use_memory_fallback is enabled.")(boolToInt64(r.memoryFallback))
	l.gauge("force_memory", "Whether force_memory is enabled.")(boolToInt64(r.forceMemory))
	l.gauge("lame_memory_mode", "Whether force_memory is bypassing a healthy shared store.")(boolToInt64(r.lameMemoryMode))
	l.gauge("memory_entries", "Live keys in the memory table.")(int64(r.memoryEntries))
	l.gauge("breaker_open", "Whether the circuit breaker is open for any server.")(boolToInt64(r.breakerOpen))
	l.gauge("eviction_risk", "Whether a server may evict the limiter's keys.")(boolToInt64(r.evictionRisk))
	l.gauge("config_last_reload_successful", "Whether the last reload was applied.")(boolToInt64(!m.lastReloadFailed.Load()))

	l.counter("allows_total", "Calls allowed.")(r.all.ByDecision[engine.Allowed] + r.all.ByDecision[engine.ShadowDenied])
	l.counter("denies_total", "Calls denied.")(r.all.ByDecision[engine.Denied])
	decisions := l.counter("quota_decisions_total", "Decisions of each quota.", "quota", "result")
	for name, totals := range r.quotas {
		decisions(totals.ByDecision[engine.Allowed], name, "allowed")
		decisions(totals.ByDecision[engine.Denied], name, "denied")
		decisions(totals.ByDecision[engine.ShadowDenied], name, "shadow_denied")
	}
	l.counter("resets_total", "Successful Reset calls.")(m.resets.Load())
	l.counter("peeks_total", "Successful Peek calls.")(m.peeks.Load())
	waits := l.counter("waits_total", "Completed waits.", "result")
	waits(m.WaitsOK.Load(), "ok")
	waits(m.WaitsCanceled.Load(), "canceled")
	waits(m.WaitsFailed.Load(), "error")
	l.counter("disabled_total", "Calls with a limit of 0 or less.")(m.disabled.Load())
	rejected := l.counter("key_rejected_total", "Calls with an invalid key.", "reason")
	rejected(m.EmptyKeys.Load(), "empty")
	rejected(m.LongKeys.Load(), "too_long")

	l.counter("storage_errors_total", "Calls that had a store error.")(m.StoreErrors.Load())
	fallbacks := l.counter("policy_fallbacks_total", "Calls decided by a store-error policy.", "policy")
	for p := StorageFailOpen; p <= StorageMemoryFallback; p++ {
		fallbacks(m.PolicyFallbacks[p].Load(), p.String())
	}
	l.counter("restored_total", "Lockouts and blocks that this replica restored to the shared store.")(m.Restored.Load())
	l.counter("missing_ttl_total", "Counters found with no TTL.")(m.MissingTTL.Load())
	l.counter("memory_path_total", "Calls that used the memory table.")(r.all.InMemory + m.OtherMemoryCalls.Load())
	full := l.counter("map_full_total", "New keys that found the memory table full.", "action")
	full(m.FullAllowed.Load(), "allow")
	full(m.FullDenied.Load(), "deny")
	l.counter("config_reloads_total", "Reloads applied.")(m.reloads.Load())
	l.counter("config_reload_errors_total", "Reloads rejected.")(m.reloadErrors.Load())
	return l
}

func boolToInt64(on bool) int64 {
	if on {
		return 1
	}
	return 0
}

// seriesList collects the descriptor and the series of each declared metric.
type seriesList struct {
	labels prometheus.Labels
	descs  []*prometheus.Desc
	series []prometheus.Metric
}

type addSeries func(value int64, labels ...string)

func (l *seriesList) gauge(name, help string, labels ...string) addSeries {
	return l.declare(prometheus.GaugeValue, name, help, labels)
}

func (l *seriesList) counter(name, help string, labels ...string) addSeries {
	return l.declare(prometheus.CounterValue, name, help, labels)
}

func (l *seriesList) declare(kind prometheus.ValueType, name, help string, labels []string) addSeries {
	desc := prometheus.NewDesc(metricPrefix+name, help, labels, l.labels)
	l.descs = append(l.descs, desc)
	return func(value int64, labels ...string) {
		series, err := prometheus.NewConstMetric(desc, kind, float64(value), labels...)
		if err != nil { // the limiter's name is not valid UTF-8
			series = prometheus.NewInvalidMetric(desc, err)
		}
		l.series = append(l.series, series)
	}
}

// Describe implements [prometheus.Collector].
func (rl *RateLimiter) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range rl.metrics.buildSeries(&metricsSnapshot{}).descs {
		ch <- desc
	}
	rl.metrics.waitDuration.Describe(ch)
	rl.metrics.storeDuration.Describe(ch)
}

// Collect implements [prometheus.Collector].
func (rl *RateLimiter) Collect(ch chan<- prometheus.Metric) {
	for _, m := range rl.Metrics() {
		ch <- m
	}
}

// Metrics returns every series. It returns nil if metrics_enabled is false or the limiter is not running.
func (rl *RateLimiter) Metrics() []prometheus.Metric {
	e, s, m := rl.engine.Load(), rl.settings.Load(), rl.metrics
	if e == nil || !*s.config.MetricsEnabled {
		return nil
	}
	return append(m.buildSeries(rl.takeMetricsSnapshot(e, s)).series, m.waitDuration, m.storeDuration)
}

func (rl *RateLimiter) takeMetricsSnapshot(e *engine.Engine, s *settings) *metricsSnapshot {
	r := &metricsSnapshot{
		backend: "valkey", memoryFallback: s.memoryFallback, forceMemory: *s.config.ForceMemory, lameMemoryMode: rl.isLameMemoryMode(e, s),
		breakerOpen: e.BreakerOpen(), evictionRisk: e.EvictionRisk(), memoryEntries: e.MemoryEntries(), quotas: map[string]engine.Totals{},
	}
	if s.MemoryPrimary {
		r.backend = "memory"
	} else if rl.opts.hasStore {
		r.backend = "store"
	}

	for name := range s.entries {
		r.quotas[name] = engine.Totals{} // export the series even before the program looks up the quota
	}
	rl.metrics.Counters.AddTo(&r.all)
	for name, state := range rl.registry.snapshotQuotas() {
		var totals engine.Totals
		state.counters.AddTo(&totals)
		r.quotas[name] = totals
		r.all.Add(totals)
	}
	return r
}
