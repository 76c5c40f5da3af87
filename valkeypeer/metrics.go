package valkeypeer

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
)

// Describe implements prometheus.Collector. Each series has the peer's name in the label component.
func (p *Peer) Describe(descs chan<- *prometheus.Desc) {
	for _, metric := range p.buildMetrics(false) {
		descs <- metric.Desc()
	}
}

// Collect implements prometheus.Collector. It pings the server, so an outage slows a scrape by up to a second.
func (p *Peer) Collect(metrics chan<- prometheus.Metric) {
	for _, metric := range p.buildMetrics(p.Ping(context.Background()) == nil) {
		metrics <- metric
	}
}

func (p *Peer) buildMetrics(connected bool) []prometheus.Metric {
	newMetric := func(name, help string, kind prometheus.ValueType, value float64) prometheus.Metric {
		desc := prometheus.NewDesc(name, help, nil, prometheus.Labels{"component": p.name})
		m, err := prometheus.NewConstMetric(desc, kind, value)
		if err != nil {
			return prometheus.NewInvalidMetric(desc, err)
		}
		return m
	}
	newBoolGauge := func(name, help string, enabled bool) prometheus.Metric {
		if enabled {
			return newMetric(name, help, prometheus.GaugeValue, 1)
		}
		return newMetric(name, help, prometheus.GaugeValue, 0)
	}
	degraded := p.settings.Load().degradedMode()
	return []prometheus.Metric{
		newBoolGauge("valkey_connected", "Whether the server replies to PING.", connected),
		newBoolGauge("valkey_degraded_mode", "Whether degraded_mode is set.", degraded),
		newBoolGauge("valkey_degraded_unreachable", "Whether degraded_mode is set and the server does not reply to PING.", degraded && !connected),
		newMetric("valkey_degraded_mode_uses_total", "Starts without a server.", prometheus.CounterValue, float64(p.degradedStarts.Load())),
		newMetric("valkey_reconnects_total", "Clients installed since Init.", prometheus.CounterValue, float64(p.reconnects.Load())),
	}
}
