// Package deploy_test checks the alert rules, the dashboard and docs/operations.md against the exported metrics.
package deploy_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

var (
	selector = regexp.MustCompile(`(\w+)(?:\{(.*?)\})?`)
	matcher  = regexp.MustCompile(`(\w+)(=~|!=|=)"(.*?)"`)
	grouping = regexp.MustCompile(`by \((.*?)\)|, (\w+)\)$`)
	// labelReference matches a reference to a label in a legend or an annotation.
	labelReference = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
	// notSeries matches the identifiers and numbers in a query that are not metric names.
	notSeries = regexp.MustCompile(`by \(.*?\)|, \w+\)$|\[.*?\]|\w+\(|\b(sum|min|max|[\d.]+)\b`)
)

// metricLabels maps each metric name to its label names, and each label name to its values.
type metricLabels map[string]map[string][]string

// scrapeMetrics scrapes a limiter that has had no calls, since increase() detects a change only in a series that
// already existed.
func scrapeMetrics(t *testing.T) metricLabels {
	t.Helper()
	rl := ratelimiter.New(ratelimiter.WithWaitMissingTTLPolicy("proceed"))
	h := host.New(host.Options{
		Components: []host.Component{valkeypeer.New(valkeypeer.WithURL(testserver.Start(t).URL()), valkeypeer.WithConfigSource("deploy-test", "")), rl},
		Logs:       host.LogSettings{Logger: slog.New(slog.DiscardHandler)},
	})
	if err := h.Init(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Shutdown(context.Background()) })
	if _, err := rl.NewQuota("api", ratelimiter.QuotaConfig{
		Rules: []ratelimiter.Rule{{Limit: 1, Window: time.Second}}, OnStoreError: ratelimiter.StorageFailOpen,
	}); err != nil {
		t.Fatal(err)
	}

	w, series := httptest.NewRecorder(), metricLabels{}
	h.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(w.Body.String()) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		s := selector.FindStringSubmatch(line)
		if s == nil {
			t.Fatalf("invalid line in /metrics: %q", line)
		}
		if series[s[1]] == nil {
			series[s[1]] = map[string][]string{"job": nil} // Prometheus adds this label.
		}
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			series[s[1]][m[1]] = append(series[s[1]][m[1]], m[3])
		}
	}
	if series["http_ratelimiter_allows_total"] == nil {
		t.Fatalf("/metrics has no metric of the limiter: status %d, body:\n%s", w.Code, w.Body)
	}
	return series
}

// assertQuery checks that every metric, label and label value in query exists, and that the query's grouping keeps the
// labels that template references.
func (metrics metricLabels) assertQuery(t *testing.T, query, template string) {
	t.Helper()
	var groupLabels []string
	for _, g := range grouping.FindAllStringSubmatch(query, -1) {
		groupLabels = append(groupLabels, strings.Split(g[1]+g[2], ", ")...)
	}
	for _, reference := range labelReference.FindAllStringSubmatch(template, -1) {
		if !slices.Contains(groupLabels, reference[1]) {
			t.Errorf("%s: drops the label %s, which %q uses", query, reference[1], template)
		}
	}

	selectors := selector.FindAllStringSubmatch(notSeries.ReplaceAllString(query, " "), -1)
	if len(selectors) == 0 {
		t.Errorf("%q selects no series", query)
	}
	for _, s := range selectors {
		labels, ok := metrics[s[1]]
		if !ok {
			t.Errorf("%s: there is no series %s", query, s[1])
			continue
		}
		usedLabels := slices.Clone(groupLabels)
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			if usedLabels = append(usedLabels, m[1]); !strings.HasPrefix(m[3], "$") && !slices.Contains(labels[m[1]], m[3]) {
				t.Errorf("%s: label %s has no value %q", query, m[1], m[3])
			}
		}
		for _, label := range usedLabels {
			if _, ok := labels[label]; !ok {
				t.Errorf("%s: %s has no label %s", query, s[1], label)
			}
		}
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestAlerts_UseExistingMetricsAndHaveTestAndRunbook(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}
	if err := yaml.Unmarshal(readFile(t, "alerts.yaml"), &file); err != nil || len(file.Groups) == 0 {
		t.Fatalf("%d groups, %v", len(file.Groups), err)
	}
	series := scrapeMetrics(t)
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			series.assertQuery(t, rule.Expr, rule.Annotations.Summary)
			for _, path := range []string{"alerts_test.yaml", "../docs/operations.md"} {
				if !strings.Contains(string(readFile(t, path)), rule.Alert) {
					t.Errorf("%s does not mention %s", path, rule.Alert)
				}
			}
		}
	}
}

func TestDashboard_UsesExistingMetrics(t *testing.T) {
	var file struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal(readFile(t, "dashboard.json"), &file); err != nil || len(file.Panels) == 0 {
		t.Fatalf("%d panels, %v", len(file.Panels), err)
	}
	series := scrapeMetrics(t)
	for _, variable := range file.Templating.List {
		if variable.Type == "query" {
			series.assertQuery(t, variable.Query, "")
		}
	}
	for _, panel := range file.Panels {
		for _, target := range panel.Targets {
			series.assertQuery(t, target.Expr, target.LegendFormat)
		}
	}
}

func TestOperationsDoc_ListsEveryMetric(t *testing.T) {
	docs, histogramSuffix := string(readFile(t, "../docs/operations.md")), regexp.MustCompile(`_(bucket|sum|count)$`)
	for name := range scrapeMetrics(t) {
		if name, hasPrefix := strings.CutPrefix(histogramSuffix.ReplaceAllString(name, ""), "http_ratelimiter_"); hasPrefix && !strings.Contains(docs, "`"+name+"`") {
			t.Errorf("docs/operations.md does not list %s", name)
		}
	}
}
