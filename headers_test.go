package ratelimiter_test

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestHeaders_EachStyle(t *testing.T) {
	for style, want := range map[ratelimiter.HeaderStyle]func(remaining, reset int64) []string{
		0: func(int64, int64) []string { return nil },
		ratelimiter.HeadersDraft10: func(remaining, reset int64) []string {
			return []string{fmt.Sprintf(`Ratelimit: "default";r=%d;t=%d`, remaining, reset), `Ratelimit-Policy: "default";q=2;w=60`}
		},
		ratelimiter.HeadersDraft6: func(remaining, reset int64) []string {
			return []string{"Ratelimit-Limit: 2", fmt.Sprint("Ratelimit-Remaining: ", remaining), fmt.Sprint("Ratelimit-Reset: ", reset)}
		},
		ratelimiter.HeadersXRateLimit: func(remaining, reset int64) []string {
			return []string{"X-Ratelimit-Limit: 2", fmt.Sprint("X-Ratelimit-Remaining: ", remaining), fmt.Sprint("X-Ratelimit-Reset: ", time.Now().Unix()+reset)}
		},
	} {
		limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
			h := wrapWithHeaders(t, style, newInlineConfig(rl, 2, time.Minute), okHandler)
			assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), want(1, 60)...)
			time.Sleep(20500 * time.Millisecond)
			assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), want(0, 40)...)
			assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), append(want(0, 40), "Retry-After: 40")...)
		})
	}
}

func TestHeaders_ListAllRulesAndResetMatchesRetryAfter(t *testing.T) {
	runOnEachFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter, _ func(time.Duration)) {
		q := limitertest.NewQuota(t, rl, "api", newHourlyRule(100), ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 1, Window: 10 * time.Second, Burst: 5})
		h, policy := wrapWithHeaders(t, ratelimiter.HeadersDraft10, newQuotaFormConfig(q), okHandler), `Ratelimit-Policy: "api-1";q=100;w=3600, "api-2";q=1;w=10`
		assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), policy, `Ratelimit: "api-2";r=4;t=10`)
		assertStatuses(t, h, newUserRequest("user1"), 200, 200, 200, 200)
		// The bucket is full in 50 s. Repeated requests are served from the denial cache, and must get the same headers.
		for range 200 {
			assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), policy, `Ratelimit: "api-2";r=0;t=10`, "Retry-After: 10")
		}
	})
}

func TestHeaders_DividedLimitInFallback(t *testing.T) {
	server := testserver.Start(t)
	q := assert.For(t).Must(limitertest.Open(t, server.URL()).NewQuota("api", ratelimiter.QuotaConfig{
		Rules: []ratelimiter.Rule{newHourlyRule(12)}, OnStoreError: ratelimiter.StorageMemoryFallback, FallbackDivisor: 4,
	}))
	server.Kill()
	w := serveRequest(wrapWithHeaders(t, ratelimiter.HeadersDraft10, newQuotaFormConfig(q), okHandler), newUserRequest("user1"))
	assertLimitHeaders(t, w, `Ratelimit: "api";r=2;t=3600`, `Ratelimit-Policy: "api";q=3;w=3600`)
}

func TestHeaders_StackedMiddlewareReportsMostRestrictive(t *testing.T) {
	for style, mostRestrictive := range map[ratelimiter.HeaderStyle][]string{
		ratelimiter.HeadersDraft10:    {`Ratelimit: "a;r=99";r=1;t=3600`, `Ratelimit-Policy: "a;r=99";q=2;w=3600`},
		ratelimiter.HeadersDraft6:     {"Ratelimit-Limit: 2", "Ratelimit-Remaining: 1", "Ratelimit-Reset: 3600"},
		ratelimiter.HeadersXRateLimit: {"X-Ratelimit-Limit: 2", "X-Ratelimit-Remaining: 1", "X-Ratelimit-Reset: 946688400"},
	} {
		limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
			restrictive, permissive := newQuotaFormConfig(limitertest.NewQuota(t, rl, "a;r=99", newHourlyRule(2))), newInlineConfig(rl, 10, time.Minute)
			assertLimitHeaders(t, serveRequest(wrapWithHeaders(t, style, restrictive, wrapWithHeaders(t, style, permissive, okHandler)), newUserRequest("user1")), mostRestrictive...)
			assertLimitHeaders(t, serveRequest(wrapWithHeaders(t, style, permissive, wrapWithHeaders(t, style, restrictive, okHandler)), newUserRequest("user2")), mostRestrictive...)

			both := ratelimiter.MiddlewareConfig{Charges: func(*http.Request) []ratelimiter.Charge {
				return []ratelimiter.Charge{{Quota: limitertest.NewQuota(t, rl, "b", newHourlyRule(9)), Key: "user3", N: 1}, {Quota: restrictive.Quota, Key: "user3", N: 1}}
			}}
			assertLimitHeaders(t, serveRequest(wrapWithHeaders(t, style, both, okHandler), newUserRequest("user3")), mostRestrictive...)
		})
	}
}

func TestHeaders_StackedMiddlewareAccountsForCost(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		const style = ratelimiter.HeadersDraft6
		tokens := limitertest.NewQuota(t, rl, "tokens", newHourlyRule(1000))
		newHighCostConfig := func(key string) ratelimiter.MiddlewareConfig {
			return newChargesConfig(ratelimiter.Charge{Quota: tokens, Key: key, N: 400}) // leaves capacity for one more request
		}
		highLimit, exhausted := newInlineConfig(rl, 10, time.Hour), newInlineConfig(rl, 1, time.Hour)
		for name, tc := range map[string]struct {
			outer, middle, inner ratelimiter.MiddlewareConfig
			limit                string
		}{
			"high cost outermost":            {newHighCostConfig("a"), highLimit, highLimit, "1000"},
			"high cost innermost":            {highLimit, highLimit, newHighCostConfig("b"), "1000"},
			"high cost not most restrictive": {newHighCostConfig("c"), exhausted, highLimit, "1"},
		} {
			h := wrapWithHeaders(t, style, tc.outer, wrapWithHeaders(t, style, tc.middle, wrapWithHeaders(t, style, tc.inner, okHandler)))
			assert.Equal(t, name, serveRequest(h, newUserRequest(name)).Header().Get("RateLimit-Limit"), tc.limit)
		}
	})
}

func TestHeaders_RejectionClearsOuterHeaders(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		wrapOuter := func(next http.Handler) http.Handler {
			return wrapWithHeaders(t, ratelimiter.HeadersXRateLimit, newInlineConfig(rl, 10, time.Hour), next)
		}
		h := wrapOuter(wrapWithHeaders(t, ratelimiter.HeadersDraft6, newInlineConfig(rl, 1, time.Minute), okHandler))
		assertStatuses(t, h, newUserRequest("user1"), 200)
		assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), "Retry-After: 60", "Ratelimit-Limit: 1", "Ratelimit-Remaining: 0", "Ratelimit-Reset: 60")

		h = wrapOuter(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ratelimiter.WriteDenied(w, r, ratelimiter.Result{RetryAfter: 5 * time.Second}, nil)
		}))
		assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), "Retry-After: 5")
	})
}

func TestHeaders_OmittedForLockoutShadowAndOff(t *testing.T) {
	runOnEachFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter, _ func(time.Duration)) {
		login := limitertest.NewQuota(t, rl, "login", ratelimiter.Rule{Limit: 1, Window: time.Minute, Lockout: time.Hour})
		h := wrapWithHeaders(t, ratelimiter.HeadersDraft10, newQuotaFormConfig(login), okHandler)
		assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")))
		assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), "Retry-After: 3600")

		for _, mode := range []ratelimiter.Mode{ratelimiter.Shadow, ratelimiter.Off} {
			q := assert.For(t).Must(rl.NewQuota(mode.String(), ratelimiter.QuotaConfig{
				Rules: []ratelimiter.Rule{newHourlyRule(1)}, OnStoreError: ratelimiter.StorageFailClosed, Mode: mode,
			}))
			h := wrapWithHeaders(t, ratelimiter.HeadersDraft10, newQuotaFormConfig(q), okHandler)
			assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")))
			assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")))
			assertStatuses(t, h, newUserRequest("user1"), 200)
		}
	})
}

// parsePolicyNames parses a Draft10 field and returns its policy names. It checks that each
// parameter in params is an integer >= minValue in every item.
func parsePolicyNames(t *testing.T, field []string, minValue int64, params ...string) map[string]bool {
	t.Helper()
	list, err := httpsfv.UnmarshalList(field)
	if err != nil {
		t.Fatalf("parsing field %q: %v", field, err)
	}
	names := map[string]bool{}
	for _, member := range list {
		item, _ := member.(httpsfv.Item)
		name, ok := item.Value.(string)
		if !ok {
			t.Fatalf("field %q: got member %v, want a string item", field, member)
		}
		names[name] = true
		for _, param := range params {
			value, _ := item.Params.Get(param)
			if n, ok := value.(int64); !ok || n < minValue {
				t.Errorf("field %q: got %s=%v, want an integer >= %d", field, param, value, minValue)
			}
		}
	}
	return names
}

func assertStructuredFields(t *testing.T, cfg ratelimiter.MiddlewareConfig, ruleCount int) {
	t.Helper()
	for range 2 {
		h := serveRequest(wrapWithHeaders(t, ratelimiter.HeadersDraft10, cfg, okHandler), newUserRequest("user1")).Header()
		policies, states := parsePolicyNames(t, h.Values("RateLimit-Policy"), 1, "q", "w"), parsePolicyNames(t, h.Values("RateLimit"), 0, "r", "t")
		for name := range states {
			if !policies[name] {
				t.Errorf("%v: no policy is named %q", h, name)
			}
		}
		if len(policies) != ruleCount || len(states) != 1 {
			t.Errorf("%v: want %d policies and one state", h, ruleCount)
		}
	}
	h := serveRequest(wrapWithHeaders(t, ratelimiter.HeadersDraft6, cfg, okHandler), newUserRequest("user1")).Header()
	for _, name := range []string{"RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset"} {
		if _, err := httpsfv.UnmarshalItem(h.Values(name)); err != nil {
			t.Errorf("%s: %s: %v", name, strconv.Quote(h.Get(name)), err)
		}
	}
}

func FuzzHeaders_ValidStructuredFields(f *testing.F) {
	for _, name := range []string{"api", `a"b\`, `x";r=9, "y`, "café 日本", "%22", "x\u2028y"} {
		for _, limit := range []int64{1, 1e12, math.MaxInt64} {
			f.Add(name, limit, int64(time.Millisecond))
			f.Add(name, limit, int64(366*24*time.Hour))
		}
	}
	f.Fuzz(func(t *testing.T, name string, limit, window int64) {
		rl := limitertest.Open(t, "memory://")
		limit, ruleWindow := max(limit, 1), min(max(time.Duration(window), time.Millisecond), 366*24*time.Hour)
		assertStructuredFields(t, newInlineConfig(rl, limit, ruleWindow), 1)

		limit = min(limit, 1e12)
		rules := []ratelimiter.Rule{{Limit: limit, Window: ruleWindow}, {Algorithm: ratelimiter.TokenBucket, Limit: limit, Window: ruleWindow}}
		for n := 1; n <= len(rules); n++ {
			// A name that NewQuota rejects cannot appear in a header.
			q, err := rl.NewQuota(name+strconv.Itoa(n), ratelimiter.QuotaConfig{Rules: rules[:n], OnStoreError: ratelimiter.StorageFailClosed})
			if err == nil {
				assertStructuredFields(t, newQuotaFormConfig(q), n)
			}
		}
	})
}

func TestHeaders_PolicyWindowInWholeSeconds(t *testing.T) {
	for window, want := range map[time.Duration]string{
		time.Millisecond:        "q=10000;w=1",
		100 * time.Millisecond:  "q=100;w=1",
		300 * time.Millisecond:  "q=33;w=1",
		time.Second:             "q=10;w=1",
		1500 * time.Millisecond: "q=13;w=2",
		2500 * time.Millisecond: "q=12;w=3",
	} {
		rl := limitertest.Open(t, "memory://")
		bucket := limitertest.NewQuota(t, rl, "default", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 10, Window: window})
		for _, h := range []http.Handler{newDraft10Handler(t, bucket), wrapWithHeaders(t, ratelimiter.HeadersDraft10, newInlineConfig(rl, 10, window), okHandler)} {
			assert.Equal(t, window.String(), serveRequest(h, newUserRequest("user1")).Header().Get("RateLimit-Policy"), `"default";`+want)
		}
	}
}

func TestHeaders_ResetIsTimeUntilNextUnit(t *testing.T) {
	runOnEachFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter, advance func(time.Duration)) {
		algorithms := []ratelimiter.Algorithm{ratelimiter.FixedWindow, ratelimiter.SlidingWindow, ratelimiter.SlidingLog, ratelimiter.TokenBucket}
		for _, algorithm := range algorithms {
			q := limitertest.NewQuota(t, rl, algorithm.String(), limitertest.Hourly(algorithm, 100))
			h := wrapWithHeaders(t, ratelimiter.HeadersDraft6, newQuotaFormConfig(q), okHandler)
			assertStatuses(t, h, newUserRequest("user1"), 200)
			advance(10 * time.Second)
			assert.For(t).Must(q.AllowN(t.Context(), "user1", 98))
			last := serveRequest(h, newUserRequest("user1")).Header()
			assert.Equal(t, "remaining", last.Get("RateLimit-Remaining"), "0")
			advance(time.Duration(assert.For(t).Must(strconv.Atoi(last.Get("RateLimit-Reset")))-1) * time.Second)
			assertStatuses(t, h, newUserRequest("user1"), 429)
			advance(time.Second)
			assertStatuses(t, h, newUserRequest("user1"), 200)
		}

		bucket := limitertest.NewQuota(t, rl, "api", limitertest.Hourly(ratelimiter.TokenBucket, 100))
		assert.For(t).Must(bucket.AllowN(t.Context(), "user1", 99))
		assert.Equal(t, "state", serveRequest(newDraft10Handler(t, bucket), newUserRequest("user1")).Header().Get("RateLimit"), `"api";r=0;t=36`)
		assert.Equal(t, "ResetIn", assert.For(t).Must(bucket.Peek(t.Context(), "user1")).ResetIn, time.Hour)
	})
}

func TestHeaders_LatestResetOfExhaustedLimits(t *testing.T) {
	runOnEachFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter, _ func(time.Duration)) {
		short, long := ratelimiter.Rule{Limit: 1, Window: time.Minute}, newHourlyRule(1)
		both := newChargesConfig(
			ratelimiter.Charge{Quota: limitertest.NewQuota(t, rl, "short", short), Key: "k", N: 1},
			ratelimiter.Charge{Quota: limitertest.NewQuota(t, rl, "long", long), Key: "k", N: 1},
		)
		assert.Equal(t, "charges", serveRequest(wrapWithHeaders(t, ratelimiter.HeadersDraft10, both, okHandler), newRequest("/")).Header().Get("RateLimit"), `"long";r=0;t=3600`)
		twoRules := wrapWithHeaders(t, ratelimiter.HeadersDraft6, newQuotaFormConfig(limitertest.NewQuota(t, rl, "api", short, long)), okHandler)
		assert.Equal(t, "rules", serveRequest(twoRules, newUserRequest("k")).Header().Get("RateLimit-Reset"), "3600")
	})
}

func TestHeaders_MostRestrictiveChargeHasFewestRemainingRequests(t *testing.T) {
	runOnEachFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter, _ func(time.Duration)) {
		requests := ratelimiter.Charge{Quota: limitertest.NewQuota(t, rl, "requests", newHourlyRule(50)), Key: "k", N: 1}
		tokens := ratelimiter.Charge{Quota: limitertest.NewQuota(t, rl, "tokens", newHourlyRule(10000)), Key: "k", N: 4000}
		const policy = `Ratelimit-Policy: "tokens";q=10000;w=3600`
		combined := wrapWithHeaders(t, ratelimiter.HeadersDraft10, newChargesConfig(requests, tokens), okHandler)
		assertLimitHeaders(t, serveRequest(combined, newRequest("/")), policy, `Ratelimit: "tokens";r=6000;t=3600`)
		stacked := wrapWithHeaders(t, ratelimiter.HeadersDraft10, newChargesConfig(requests), wrapWithHeaders(t, ratelimiter.HeadersDraft10, newChargesConfig(tokens), okHandler))
		assertLimitHeaders(t, serveRequest(stacked, newRequest("/")), policy, `Ratelimit: "tokens";r=2000;t=3600`)
	})
}

func TestHeaders_CalendarPolicyWindowIsPeriodLength(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		monthly := newDraft10Handler(t, limitertest.NewQuota(t, rl, "api", ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: 1, Period: ratelimiter.Month}))
		time.Sleep(time.Until(time.Date(2000, 2, 20, 0, 0, 0, 0, time.UTC)))
		const february, tenDaysRemaining = `Ratelimit-Policy: "api";q=1;w=2505600`, `Ratelimit: "api";r=0;t=864000`
		assertLimitHeaders(t, serveRequest(monthly, newUserRequest("user1")), february, tenDaysRemaining)
		w := serveRequest(monthly, newUserRequest("user1"))
		assertLimitHeaders(t, w, february, tenDaysRemaining, "Retry-After: 864000")
		assert.Equal(t, "body", w.Body.String(), "429 Too Many Requests. Try again in 10 days.\n")

		daily := ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: 5, Period: ratelimiter.Day, Zone: "Europe/Paris"}
		time.Sleep(time.Until(time.Date(2000, 3, 26, 12, 0, 0, 0, time.UTC))) // a day of 23 hours
		w = serveRequest(newDraft10Handler(t, limitertest.NewQuota(t, rl, "day", daily)), newUserRequest("user1"))
		assertLimitHeaders(t, w, `Ratelimit-Policy: "day";q=5;w=82800`, `Ratelimit: "day";r=4;t=36000`)
	})
}

func TestHeaders_CalendarResetIsPeriodEnd(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		end := time.Now().Add(72 * time.Hour).Truncate(time.Second)
		q := limitertest.NewQuota(t, rl, "api", ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: 100, Period: ratelimiter.Week, Anchor: end})
		h := q.Middleware(readUserHeader)(okHandler)
		checkedCount := 0
		for range 200 {
			start := time.Now()
			reset := serveRequest(h, newUserRequest("user1")).Header().Get("X-RateLimit-Reset")
			if time.Since(start) < 900*time.Millisecond { // a slower reply is indistinguishable from a later reset
				assert.Equal(t, "reset", reset, fmt.Sprint(end.Unix()))
				checkedCount++
			}
		}
		if checkedCount == 0 {
			t.Error("no request completed within 900ms, so no reset header was checked")
		}
	})
}

func TestHeaders_DescribePlanOfKey(t *testing.T) {
	runOnEachFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter, _ func(time.Duration)) {
		cfg := limitertest.PerHour(2, ratelimiter.StorageFailClosed)
		cfg.Plans = map[string][]ratelimiter.Rule{"pro": {newHourlyRule(100), {Limit: 10, Window: time.Minute}}}
		cfg.Assign = map[string]string{"assigned": "pro"}
		q := assert.For(t).Must(rl.NewQuota("api", cfg))
		pro := []string{`Ratelimit-Policy: "api-1";q=100;w=3600, "api-2";q=10;w=60`, `Ratelimit: "api-2";r=9;t=60`}
		assertLimitHeaders(t, serveRequest(newDraft10Handler(t, q), newUserRequest("user1")), `Ratelimit-Policy: "api";q=2;w=3600`, `Ratelimit: "api";r=1;t=3600`)
		assertLimitHeaders(t, serveRequest(newDraft10Handler(t, q), newUserRequest("assigned")), pro...)
		assertLimitHeaders(t, serveRequest(newDraft10Handler(t, assert.For(t).Must(q.Plan("pro"))), newUserRequest("user2")), pro...)
		custom := assert.For(t).Must(q.With(newHourlyRule(7)))
		assertLimitHeaders(t, serveRequest(newDraft10Handler(t, custom), newUserRequest("user1")), `Ratelimit-Policy: "api";q=7;w=3600`, `Ratelimit: "api";r=5;t=3600`)
		assertLimitHeaders(t, serveRequest(newDraft10Handler(t, assert.For(t).Must(q.With(limitertest.LoginRule))), newUserRequest("user3")))
	})
}

func TestHeaders_ConcurrencyPolicyHasNoWindow(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		const policy = `Ratelimit-Policy: "jobs";q=2;qu="concurrent-requests"`
		jobs := limitertest.NewQuota(t, rl, "jobs", limitertest.Hourly(ratelimiter.Concurrency, 2))
		assertLimitHeaders(t, serveRequest(newDraft10Handler(t, jobs), newUserRequest("user1")), policy, `Ratelimit: "jobs";r=1`)
		reservation := limitertest.Reserve(t, jobs, "user1", 2)
		assertLimitHeaders(t, serveRequest(newDraft10Handler(t, jobs), newUserRequest("user1")), policy, `Ratelimit: "jobs";r=0;t=1`, "Retry-After: 1")
		assert.ErrorIs(t, reservation.Cancel(t.Context()), nil)
	})
}
