package limitertest

import (
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestCompareMetrics_ReportsEachMismatch(t *testing.T) {
	type values = map[string]float64
	for name, c := range map[string]struct {
		after  values
		deltas MetricDeltas
		want   string
	}{
		"expected change":   {values{"a": 3}, MetricDeltas{"a": 2}, ""},
		"expected zero":     {values{"a": 1}, MetricDeltas{"a": 0}, ""},
		"unexpected change": {values{"a": 3}, nil, "metric series a changed by 2, want 0"},
		"missing change":    {values{"a": 1}, MetricDeltas{"a": 2}, "metric series a changed by 0, want 2"},
		"unknown series":    {values{"a": 1}, MetricDeltas{"b": 0}, "metric series b does not exist"},
		"added series":      {values{"a": 1, "b": 0}, nil, "metric series b was added"},
		"removed series":    {values{}, nil, "metric series a was removed"},
	} {
		assert.Equal(t, name, strings.Join(compareMetrics(values{"a": 1}, c.after, c.deltas), "; "), c.want)
	}
}
