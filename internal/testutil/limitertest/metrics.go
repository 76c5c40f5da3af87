package limitertest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// GatherMetrics returns the value of each series of rl, keyed by "name" or "name{label value,label value}", without
// the name's prefix and the component label. To read one series use [Metric], because a map lookup returns 0 for a
// missing one.
func GatherMetrics(t testing.TB, rl *ratelimiter.RateLimiter) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	if err := registry.Register(rl); err != nil {
		t.Fatalf("register the limiter's metrics: %v", err)
	}
	values := map[string]float64{}
	for _, family := range assert.For(t).Must(registry.Gather()) {
		for _, m := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), "http_ratelimiter_")
			var labels []string
			for _, label := range m.GetLabel() {
				if label.GetName() != "component" {
					labels = append(labels, label.GetValue())
				}
			}
			if labels != nil {
				name += "{" + strings.Join(labels, ",") + "}"
			}
			switch {
			case m.Summary != nil:
				values[name+"_count"], values[name+"_sum"] = float64(m.Summary.GetSampleCount()), m.Summary.GetSampleSum()
			case m.Histogram != nil:
				values[name+"_count"] = float64(m.Histogram.GetSampleCount())
			default:
				values[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return values
}

// Metric returns the value of one series of [GatherMetrics]. It fails the test if the series does not exist.
func Metric(t testing.TB, rl *ratelimiter.RateLimiter, name string) float64 {
	t.Helper()
	value, found := GatherMetrics(t, rl)[name]
	if !found {
		t.Fatalf("the limiter has no metric series %q", name)
	}
	return value
}

// AwaitMetric waits until the value of the series is at least minValue.
func AwaitMetric(t *testing.T, rl *ratelimiter.RateLimiter, name string, minValue float64) {
	t.Helper()
	testserver.WaitUntil(t, WaitTimeout, fmt.Sprintf("%s >= %v", name, minValue), func() bool { return Metric(t, rl, name) >= minValue })
}

// MetricDeltas maps the name of a series to its change.
type MetricDeltas map[string]float64

// AssertMetricDeltas checks that action changes the series in want by those amounts, and changes no other. Every
// series in want must exist, and action must not add or remove a series.
func AssertMetricDeltas(t *testing.T, rl *ratelimiter.RateLimiter, want MetricDeltas, action func()) {
	t.Helper()
	before := GatherMetrics(t, rl)
	action()
	for _, mismatch := range compareMetrics(before, GatherMetrics(t, rl), want) {
		t.Error(mismatch)
	}
}

// compareMetrics returns a message for each series that violates the contract of [AssertMetricDeltas], in name order.
func compareMetrics(before, after map[string]float64, want MetricDeltas) (mismatches []string) {
	all := maps.Clone(before)
	maps.Copy(all, after)
	maps.Copy(all, want)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		oldValue, existedBefore := before[name]
		newValue, existsAfter := after[name]
		switch delta := newValue - oldValue; {
		case !existedBefore && !existsAfter:
			mismatches = append(mismatches, fmt.Sprintf("metric series %s does not exist", name))
		case !existedBefore:
			mismatches = append(mismatches, fmt.Sprintf("metric series %s was added", name))
		case !existsAfter:
			mismatches = append(mismatches, fmt.Sprintf("metric series %s was removed", name))
		case delta != want[name]:
			mismatches = append(mismatches, fmt.Sprintf("metric series %s changed by %v, want %v", name, delta, want[name]))
		}
	}
	return mismatches
}
