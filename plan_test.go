package ratelimiter_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// newPlanEntry returns a quota with a monthly limit of 2, and a plan "pro" with a monthly limit of proLimit.
func newPlanEntry(proLimit int64, assign map[string]string) ratelimiter.QuotaEntry {
	return ratelimiter.QuotaEntry{
		OnStoreError: ratelimiter.StorageFailClosed, Rules: []ratelimiter.Rule{newMonthlyRule(2)},
		Plans: map[string][]ratelimiter.Rule{"pro": {newMonthlyRule(proLimit)}}, Assign: assign,
	}
}

func TestPlan_PlansAndAssignmentsFollowReloads(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		limitertest.ReloadQuota(t, rl, "api", newPlanEntry(3, nil))
		api := assert.For(t).Must(rl.Quota("api"))
		pro, custom := assert.For(t).Must(api.Plan("pro")), assert.For(t).Must(api.With(newMonthlyRule(1)))
		limitertest.AssertDecisions(t, pro.Allow, "paying", "+++-")
		limitertest.AssertDecisions(t, api.Allow, "upgraded", "++-")
		limitertest.AssertDecisions(t, custom.Allow, "custom", "+-")

		limitertest.ReloadQuota(t, rl, "api", newPlanEntry(5, map[string]string{"upgraded": "pro"}))
		limitertest.AssertDecisions(t, pro.Allow, "paying", "++-")
		limitertest.AssertDecisions(t, api.Allow, "upgraded", "+++-")

		shadow := newPlanEntry(5, nil)
		shadow.Mode = new(ratelimiter.Shadow)
		limitertest.ReloadQuota(t, rl, "api", shadow)
		limitertest.AssertDecisions(t, pro.Allow, "paying", "+")
		limitertest.AssertDecisions(t, custom.Allow, "custom", "+")
	})
}

func TestPlan_ConfigCanAssignPlansDefinedInCode(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		api := assert.For(t).Must(rl.NewQuota("api", ratelimiter.QuotaConfig{
			OnStoreError: ratelimiter.StorageFailClosed, Rules: []ratelimiter.Rule{newMonthlyRule(1)},
			Plans: map[string][]ratelimiter.Rule{"pro": {newMonthlyRule(3)}},
		}))
		reloadAssignment := func(plan string) error {
			entry := ratelimiter.QuotaEntry{Rules: []ratelimiter.Rule{newMonthlyRule(2)}, Assign: map[string]string{"acme": plan}}
			return rl.OnConfigReload("test", &ratelimiter.Config{Quotas: map[string]ratelimiter.QuotaEntry{"api": entry}})
		}
		assert.ErrorIs(t, reloadAssignment("pro"), nil)
		assert.ErrorContains(t, reloadAssignment("gold"), `quota "api": assign["acme"]`, `"gold"`, `"pro"`)
		limitertest.AssertDecisions(t, api.Allow, "acme", "+++-")
		limitertest.AssertDecisions(t, api.Allow, "other", "++-")
	})
}

func TestPlan_ReloadThatRemovesPlanInUseIsRejected(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		withoutPlans := ratelimiter.QuotaEntry{OnStoreError: ratelimiter.StorageFailClosed, Rules: []ratelimiter.Rule{newMonthlyRule(50)}}
		limitertest.ReloadQuota(t, rl, "api", newPlanEntry(3, nil))
		api := assert.For(t).Must(rl.Quota("api"))
		assert.ErrorContains(t, assert.ErrorOf(api.Plan("gold")), `quota "api": plans: no plan is named "gold"`, `"pro"`)
		assert.ErrorContains(t, assert.ErrorOf(api.Plan("")), `quota "api": plans`)
		limitertest.ReloadQuota(t, rl, "api", withoutPlans) // no plan is in use yet

		limitertest.ReloadQuota(t, rl, "api", newPlanEntry(3, nil))
		pro := assert.For(t).Must(api.Plan("pro"))
		err := rl.OnConfigReload("test", &ratelimiter.Config{Quotas: map[string]ratelimiter.QuotaEntry{"api": withoutPlans}})
		assert.ErrorContains(t, err, `quota "api": plans`, `"pro"`)
		limitertest.AssertDecisions(t, api.Allow, "a", "++-")
		limitertest.AssertDecisions(t, pro.Allow, "b", "+++-")
	})
}

func TestPlan_HandlesShareMetricSeries(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		limitertest.ReloadQuota(t, rl, "api", newPlanEntry(3, nil))
		api := assert.For(t).Must(rl.Quota("api"))
		limitertest.AssertDecisions(t, api.Allow, "k", "+")
		before := limitertest.GatherMetrics(t, rl)
		limitertest.AssertDecisions(t, assert.For(t).Must(api.Plan("pro")).Allow, "k", "+")
		for limit := range int64(100) {
			limitertest.AssertDecisions(t, assert.For(t).Must(api.With(newMonthlyRule(3+limit))).Allow, "k", "+")
		}
		after := limitertest.GatherMetrics(t, rl)
		assert.Equal(t, "series", fmt.Sprint(slices.Sorted(maps.Keys(after))), fmt.Sprint(slices.Sorted(maps.Keys(before))))
		assert.Equal(t, "allowed", limitertest.Metric(t, rl, "quota_decisions_total{api,allowed}"), 102)
	})
}

func TestPlan_OnlyEqualRulesShareCachedDenial(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		rl := limitertest.Open(t, "", ratelimiter.WithStore(mapstore.New()))
		limitertest.ReloadQuota(t, rl, "api", newPlanEntry(2, nil))
		api := assert.For(t).Must(rl.Quota("api"))
		limitertest.AssertDecisions(t, api.Allow, "k", "++"+strings.Repeat("-", 50))
		before := countRoundTrips(t, rl)
		limitertest.AssertDecisions(t, assert.For(t).Must(api.Plan("pro")).Allow, "k", "-")
		limitertest.AssertDecisions(t, assert.For(t).Must(api.With(newMonthlyRule(2))).Allow, "k", "-")
		assert.Equal(t, "round trips", countRoundTrips(t, rl)-before, 0)
		limitertest.AssertDecisions(t, assert.For(t).Must(api.With(newMonthlyRule(3))).Allow, "k", "+-")
	})
}

func TestPlan_EqualRulesAreMergedInBatch(t *testing.T) {
	t.Parallel()
	const calls = 900
	server := testserver.Start(t)
	proxy := testserver.StartProxy(t, server.Addr())
	rl := limitertest.Open(t, proxy.URL())
	entry := newPlanEntry(calls, nil)
	entry.Rules = []ratelimiter.Rule{newMonthlyRule(calls)}
	limitertest.ReloadQuota(t, rl, "api", entry)
	api := assert.For(t).Must(rl.Quota("api"))
	handles := []*ratelimiter.Quota{api, assert.For(t).Must(api.Plan("pro")), assert.For(t).Must(api.With(newMonthlyRule(calls)))}

	proxy.DelayReplies(100 * time.Millisecond)
	assert.For(t).Must(server.Do("CONFIG", "RESETSTAT").ToString())
	assert.Equal(t, "allowed", limitertest.RunParallel(calls, func(i int) bool {
		return assert.For(t).Must(handles[i%3].Allow(t.Context(), "k")).Allowed
	}), calls)
	var writes int
	_, stats, _ := strings.Cut(assert.For(t).Must(server.Do("INFO", "commandstats").ToString()), "cmdstat_set:")
	assert.For(t).Must(fmt.Sscanf(stats, "calls=%d", &writes))
	if roundTrips := countRoundTrips(t, rl); writes > roundTrips {
		t.Errorf("%d round trips wrote the key %d times, want at most one write per round trip", roundTrips, writes)
	}
}

func TestPlan_FallbackDivisorAppliesToEveryPlan(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL())
	entry := newPlanEntry(6, map[string]string{"assigned": "pro"})
	entry.OnStoreError, entry.FallbackDivisor = ratelimiter.StorageMemoryFallback, new(int64(2))
	limitertest.ReloadQuota(t, rl, "api", entry)
	api := assert.For(t).Must(rl.Quota("api"))
	limitertest.StartOutage(t, server)

	limitertest.AssertDecisions(t, api.Allow, "k", "+-")
	limitertest.AssertDecisions(t, assert.For(t).Must(api.Plan("pro")).Allow, "k", "++-")
	limitertest.AssertDecisions(t, assert.For(t).Must(api.With(newMonthlyRule(10))).Allow, "k", "++-")
	limitertest.AssertDecisions(t, api.Allow, "assigned", "+++-")
	granted, res, err := assert.For(t).Must(api.With(newMonthlyRule(10))).AllowUpTo(t.Context(), "batch", 8)
	assert.Equal(t, "partial grant", fmt.Sprint(granted, res.Degraded, err), "5 true <nil>")
	assert.ErrorContains(t, api.Adjust(t.Context(), "k", -1), "ratelimiter")
}

// writeConfigSource writes text to a file with the extension .json or .yaml, and returns the option that loads it.
func writeConfigSource(tb testing.TB, extension, text string) ratelimiter.Option {
	path := filepath.Join(tb.TempDir(), "limits"+extension)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
	return ratelimiter.WithConfigSource("limits", path)
}

func TestPlan_InvalidConfigErrorNamesQuotaAndField(t *testing.T) {
	t.Parallel()
	type plans = map[string][]ratelimiter.Rule
	newProConfig := func(r ratelimiter.Rule) ratelimiter.QuotaConfig {
		return ratelimiter.QuotaConfig{Plans: plans{"pro": {r}}}
	}
	const calendar = `"algorithm": "calendar", "limit": 1`
	for _, c := range []struct {
		file string
		code ratelimiter.QuotaConfig
		want []string
	}{
		{`"plans": {"pro": []}`, ratelimiter.QuotaConfig{Plans: plans{"pro": {}}}, []string{"plans", "pro", "1 to 8 rules"}},
		{`"plans": {"pro": null}`, ratelimiter.QuotaConfig{Plans: plans{"pro": nil}}, []string{"plans", "pro"}},
		{`"plans": {"": [{"limit": 1, "window": "1s"}]}`, ratelimiter.QuotaConfig{Plans: plans{"": {newMonthlyRule(1)}}}, []string{"plans", "name"}},
		{`"assign": {"acme": "gold"}`, ratelimiter.QuotaConfig{Assign: map[string]string{"acme": "gold"}}, []string{`assign["acme"]`, "gold"}},
		{`"assign": {"": "gold"}`, ratelimiter.QuotaConfig{Assign: map[string]string{"": "gold"}}, []string{"assign", "a key must have"}},
		{`"plans": {"pro": [{` + calendar + `, "period": "day", "zone": "Europe/Atlantis"}]}`,
			newProConfig(ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: 1, Period: ratelimiter.Day, Zone: "Europe/Atlantis"}),
			[]string{"pro", "[0].zone", "Atlantis"}},
		{`"plans": {"pro": [{` + calendar + `, "period": "day", "zone": "Local"}]}`,
			newProConfig(ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: 1, Period: ratelimiter.Day, Zone: "Local"}),
			[]string{"pro", "[0].zone"}},
		{`"plans": {"pro": [{` + calendar + `, "period": "fortnight"}]}`,
			newProConfig(ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: 1, Period: 9}), []string{"pro", "period", "month"}},
		{`"plans": {"pro": [{` + calendar + `}]}`, newProConfig(ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: 1}),
			[]string{"pro", "[0].period"}},
		{`"plans": {"pro": [{"limit": 1, "period": "month"}]}`, newProConfig(ratelimiter.Rule{Limit: 1, Period: ratelimiter.Month}),
			[]string{"[0].period", "calendar"}},
		{`"plans": {"pro": [{"limit": 1, "window": "1s", "max_lockout": "1h"}]}`,
			newProConfig(ratelimiter.Rule{Limit: 1, Window: time.Second, MaxLockout: time.Hour}), []string{"[0].max_lockout"}},
		{`"plans": {"pro": [{"algorithm": "concurrency", "limit": 1001, "window": "1s"}]}`,
			newProConfig(ratelimiter.Rule{Algorithm: ratelimiter.Concurrency, Limit: 1001, Window: time.Second}), []string{"[0].limit", "1000"}},
	} {
		want := append(c.want, "api")
		// JSON is also YAML, in its flow style.
		text := `{"quotas": {"api": {"on_store_error": "fail_open", "rules": [{"limit": 1, "window": "1s"}], ` + c.file + `}}}`
		for _, extension := range []string{".json", ".yaml"} {
			_, err := ratelimiter.Open(t.Context(), "memory://", writeConfigSource(t, extension, text),
				ratelimiter.WithLogger(limitertest.DiscardLogger))
			assert.ErrorContains(t, err, want...)
		}
		c.code.Rules, c.code.OnStoreError = []ratelimiter.Rule{newMonthlyRule(1)}, ratelimiter.StorageFailOpen
		assert.ErrorContains(t, assert.ErrorOf(limitertest.Open(t, "memory://").NewQuota("api", c.code)), want...)
	}

	api := limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "api", newMonthlyRule(1))
	assert.ErrorContains(t, assert.ErrorOf(api.With(newMonthlyRule(0))), `quota "api": rules[0].limit`)
	assert.ErrorContains(t, assert.ErrorOf(api.With()), `quota "api": rules`)
	assert.ErrorContains(t, assert.ErrorOf(api.With(newMonthlyRule(1), newOnePermitRule(time.Second))),
		`quota "api": rules[1].algorithm`, "only rule")
}

func TestPlan_AssignedKeysInYAMLAreStrings(t *testing.T) {
	t.Parallel()
	keys := []string{"Acme.example", "007", "1e3", "0x1F", "1.10", "true", "2024-01-31"}
	text := `
quotas:
  api:
    on_store_error: fail_closed
    rules: [{algorithm: calendar, limit: 1, period: year}]
    plans:
      pro: [{algorithm: calendar, limit: 9, period: month, zone: Asia/Tokyo, anchor: 2024-01-31T00:00:00+09:00}]
    assign:
`
	for _, key := range keys {
		text += "      " + key + ": pro\n"
	}
	api := assert.For(t).Must(limitertest.Open(t, "memory://", writeConfigSource(t, ".yaml", text)).Quota("api"))
	for _, key := range keys {
		rule := assert.For(t).Must(api.Inspect(t.Context(), key)).Rules[0].Rule
		assert.Equal(t, key, fmt.Sprint(rule.Limit, rule.Anchor.UTC()), "9 2024-01-30 15:00:00 +0000 UTC")
	}
}

func BenchmarkLoadTenThousandAssignments(b *testing.B) {
	const rules = `[{"algorithm": "calendar", "limit": 1000, "period": "month"}]`
	assignments := make([]string, 10_000)
	for i := range assignments {
		assignments[i] = fmt.Sprintf(`"customer-%d.example": "pro"`, i)
	}
	for extension, text := range map[string]string{
		".json": `{"quotas": {"api": {"on_store_error": "fail_open", "rules": ` + rules + `, "plans": {"pro": ` + rules +
			`}, "assign": {` + strings.Join(assignments, ",\n") + `}}}}`,
		".yaml": "quotas:\n api:\n  on_store_error: fail_open\n  rules: " + rules + "\n  plans: {pro: " + rules +
			"}\n  assign:\n   " + strings.Join(assignments, "\n   "),
	} {
		b.Run(extension[1:], func(b *testing.B) {
			source := writeConfigSource(b, extension, text)
			for b.Loop() {
				rl := assert.For(b).Must(ratelimiter.Open(b.Context(), "memory://", source, ratelimiter.WithLogger(limitertest.DiscardLogger)))
				assert.For(b).Must(rl.Quota("api"))
				if err := rl.Shutdown(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
