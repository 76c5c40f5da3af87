package ratelimiter

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimiter/ratelimiter/internal/engine"
)

const metricPrefix = "http_ratelimiter_"

// metrics holds a limiter's counters. They are always updated: disabling metrics_enabled only hides them.
type metrics struct {
	engine.Stats
	resets, peeks, disabled atomic.Int64
	reloads, reloadErrors   atomic.Int64
	lastReloadFailed        atomic.Bool

	labels        prometheus.Labels
	waitDuration  prometheus.Summary
	storeDuration prometheus.Histogram
}

func newMetrics(component string) *metrics {
	labels := prometheus.Labels{"component": component}
	return &metrics{
		labels: labels,
		waitDuration: prometheus.NewSummary(prometheus.SummaryOpts{
			Name: metricPrefix + "wait_duration_seconds", Help: "Duration of each sleep of a waiter.", ConstLabels: labels,
		}),
		storeDuration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: metricPrefix + "store_duration_seconds", Help: "Duration of each batch's round trip to the shared store.", ConstLabels: labels,
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1},
		}),
	}
}

func (m *metrics) recordReload(err error) {
	m.lastReloadFailed.Store(err != nil)
	if err != nil {
		m.reloadErrors.Add(1)
	} else {
		m.reloads.Add(1)
	}
}
