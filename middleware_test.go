package ratelimiter_test

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestMiddleware_InvalidConfig(t *testing.T) {
	type config = ratelimiter.MiddlewareConfig
	rl := limitertest.Open(t, "memory://")
	q := limitertest.NewQuota(t, rl, "q", newHourlyRule(1))
	charges := func(*http.Request) []ratelimiter.Charge { return nil }
	for _, tc := range []struct {
		want   string
		modify func(*config)
	}{
		{"exactly one", func(c *config) { *c = config{} }},
		{"exactly one", func(c *config) { c.Quota = q }},
		{"exactly one", func(c *config) { *c = config{Quota: q, Charges: charges} }},
		{"KeyFunc is required", func(c *config) { c.KeyFunc = nil }},
		{"KeyFunc is required", func(c *config) { *c = config{Quota: q} }},
		{"KeyFunc must be nil", func(c *config) { *c = config{Charges: charges, KeyFunc: readUserHeader} }},
		{"must be unset", func(c *config) { c.Limiter, c.Quota = nil, q }},
		{"OnStoreError", func(c *config) { c.OnStoreError = nil }},
		{"OnStoreError", func(c *config) { *c.OnStoreError = 0 }},
		{"Window", func(c *config) { c.Window = 60 }},
		{"Headers", func(c *config) { c.Headers = 9 }},
		{"RefundIf", func(c *config) { c.RefundIf = func(int) bool { return true } }},
		{"must be >= 0", func(c *config) { c.Memory.Limit = -1 }},
	} {
		cfg := newInlineConfig(rl, 1, time.Hour)
		tc.modify(&cfg)
		if _, err := ratelimiter.Middleware(cfg); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("got error %v, want one containing %q", err, tc.want)
		}
	}
}

func TestLimitByIP_RequiresMemoryFallback(t *testing.T) {
	rl := limitertest.Open(t, testserver.Start(t).URL(), ratelimiter.WithUseMemoryFallback(false))
	if _, err := rl.LimitByIP(1, time.Hour); !errors.Is(err, ratelimiter.ErrMemoryFallbackDisabled) {
		t.Errorf("LimitByIP with memory fallback disabled: got error %v, want ErrMemoryFallbackDisabled", err)
	}
	reloadConfig(t, rl, ratelimiter.Config{UseMemoryFallback: new(true)})
	assert.For(t).Must(rl.LimitByIP(1, time.Hour))
	if err := rl.OnConfigReload("", &ratelimiter.Config{}); !errors.Is(err, ratelimiter.ErrMemoryFallbackDisabled) {
		t.Errorf("reload that disables memory fallback: got error %v, want ErrMemoryFallbackDisabled", err)
	}
}

func TestMiddleware_LimitsPerKeyAndSkipIsUncounted(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		runInEachForm(t, rl, 2, ratelimiter.StorageFailClosed, func(t *testing.T, cfg ratelimiter.MiddlewareConfig) {
			cfg.Skip = func(r *http.Request) bool { return r.URL.Path == "/skipped" }
			h, skipped := wrapHandler(t, cfg, okHandler), newRequest("/skipped", "User: user1")
			assertStatuses(t, h, skipped, 200, 200, 200)
			assertStatuses(t, h, newUserRequest("user1"), 200, 200, 429, 429)
			assertStatuses(t, h, newUserRequest("user2"), 200, 200, 429)
			assertStatuses(t, h, skipped, 200)
		})
	})
}

func TestMiddleware_NonPositiveLimitDisables(t *testing.T) {
	rl := limitertest.Open(t, "memory://")
	for _, limit := range []int64{0, -1} {
		cfg := newInlineConfig(rl, limit, 0)
		cfg.Headers = ratelimiter.HeadersDraft10
		h := wrapHandler(t, cfg, okHandler)
		assertStatuses(t, h, newUserRequest(""), 200, 200)
		assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")))
	}
}

func TestMiddleware_FailOpenRejectsInvalidKeyAndCanceledRequest(t *testing.T) {
	test := func(t *testing.T, rl *ratelimiter.RateLimiter) {
		runInEachForm(t, rl, 5, ratelimiter.StorageFailOpen, func(t *testing.T, cfg ratelimiter.MiddlewareConfig) {
			h := wrapHandler(t, cfg, okHandler)
			assertStatuses(t, h, newUserRequest(strings.Repeat("k", 300)), 400)
			assertStatuses(t, h, newUserRequest(""), 400)
			assertStatuses(t, h, newUserRequest("user1").WithContext(limitertest.CanceledContext()), 503)
			assertStatuses(t, h, newUserRequest("user1"), 200)
		})
	}
	runOnEachStore(t, test)
	t.Run("outage", func(t *testing.T) {
		server := testserver.Start(t)
		rl := limitertest.Open(t, server.URL())
		server.Kill()
		test(t, rl)
	})
}

func TestMiddleware_AppliesStoreErrorPolicyDuringOutage(t *testing.T) {
	for policy, want := range map[ratelimiter.StorageErrorPolicy][]int{
		ratelimiter.StorageMemoryFallback: {200, 200, 200, 429, 429},
		ratelimiter.StorageFailOpen:       {200, 200, 200, 200, 200},
		ratelimiter.StorageFailClosed:     {503, 503, 503, 503, 503},
	} {
		t.Run(policy.String(), func(t *testing.T) {
			t.Parallel()
			server := testserver.Start(t)
			rl := limitertest.Open(t, server.URL())
			server.Kill()
			var handlers []http.Handler
			runInEachForm(t, rl, 3, policy, func(t *testing.T, cfg ratelimiter.MiddlewareConfig) {
				cfg.Headers = ratelimiter.HeadersDraft6
				h := wrapHandler(t, cfg, okHandler)
				handlers = append(handlers, h)
				assertStatuses(t, h, newUserRequest("user1"), want...)
				switch w := serveRequest(h, newUserRequest("user2")); policy {
				case ratelimiter.StorageFailOpen:
					assertLimitHeaders(t, w)
				case ratelimiter.StorageFailClosed:
					assertLimitHeaders(t, w, "Retry-After: 1")
				default:
					assertLimitHeaders(t, w, "Ratelimit-Limit: 3", "Ratelimit-Remaining: 2", "Ratelimit-Reset: 3600")
				}
			})

			server.Restart()
			testserver.WaitUntil(t, time.Minute, "store recovery", func() bool {
				_, err := rl.Allow(t.Context(), "probe", 1, time.Hour)
				return err == nil
			})
			assertStatuses(t, wrapHandler(t, newInlineConfig(limitertest.Open(t, server.URL()), 3, time.Hour), okHandler), newUserRequest("user3"), 200, 200)
			if len(handlers) == 0 {
				t.Fatal("no subtest created a handler")
			}
			assertStatuses(t, handlers[0], newUserRequest("user3"), 200, 429)
		})
	}
}

func TestMiddleware_MemoryOverridesApplyOnlyDuringOutage(t *testing.T) {
	newHandler := func(url string) http.Handler {
		cfg := newInlineConfig(limitertest.Open(t, url), 3, time.Hour)
		cfg.OnStoreError, cfg.Headers = new(ratelimiter.StorageMemoryFallback), ratelimiter.HeadersDraft10
		cfg.Memory = ratelimiter.MemoryFallbackConfig{Limit: 1, Window: time.Minute}
		return wrapHandler(t, cfg, okHandler)
	}
	assertStatuses(t, newHandler("memory://"), newUserRequest("user1"), 200, 200, 200, 429)

	server := testserver.Start(t)
	h := newHandler(server.URL())
	assertStatuses(t, h, newUserRequest("user1"), 200, 200, 200, 429)
	server.Kill()
	assertLimitHeaders(t, serveRequest(h, newUserRequest("user2")), `Ratelimit: "default";r=0;t=60`, `Ratelimit-Policy: "default";q=1;w=60`)
	assertStatuses(t, h, newUserRequest("user2"), 429)
	assertStatuses(t, h, newUserRequest("user1"), 429)
}

func TestMiddleware_RejectsAfterShutdown(t *testing.T) {
	rl := limitertest.Open(t, "memory://")
	h := assert.For(t).Must(rl.LimitByIP(5, time.Hour))(okHandler)
	if err := rl.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	assertStatuses(t, h, newRequest("/"), 503)
}

// Every admitted request blocks in its handler until all 200 are decided, so a handler that delayed other requests would deadlock.
func TestMiddleware_ExactLimitWithBlockedHandlers(t *testing.T) {
	test := func(t *testing.T, replicas ...*ratelimiter.RateLimiter) {
		var admitted, rejected atomic.Int64
		release := make(chan struct{})
		var requests sync.WaitGroup
		defer requests.Wait()
		defer close(release)
		for _, rl := range replicas {
			h := assert.For(t).Must(rl.LimitByIP(25, time.Hour))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				admitted.Add(1)
				<-release
			}))
			for range 200 / len(replicas) {
				requests.Go(func() {
					if serveRequest(h, newRequest("/")).Code == http.StatusTooManyRequests {
						rejected.Add(1)
					}
				})
			}
		}
		testserver.WaitUntil(t, time.Minute, "200 decisions", func() bool { return admitted.Load()+rejected.Load() == 200 })
		if admitted.Load() != 25 {
			t.Errorf("got %d admitted requests, want 25", admitted.Load())
		}
	}
	t.Run("memory", func(t *testing.T) { test(t, limitertest.Open(t, "memory://")) })
	t.Run("two replicas", func(t *testing.T) {
		url := testserver.Start(t).URL()
		test(t, limitertest.Open(t, url), limitertest.Open(t, url))
	})
}

func TestMiddleware_RoundsRetryAfterUp(t *testing.T) {
	runOnEachFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter, advance func(time.Duration)) {
		q := limitertest.NewQuota(t, rl, "q", ratelimiter.Rule{Limit: 10, Window: time.Minute})
		h := wrapHandler(t, newQuotaFormConfig(q), okHandler)
		assert.For(t).Must(q.AllowN(t.Context(), "user1", 10))
		remaining := time.Minute
		for _, tc := range []struct {
			remaining time.Duration
			want      string
		}{{40 * time.Second, "40"}, {1200 * time.Millisecond, "2"}, {200 * time.Millisecond, "1"}, {time.Millisecond, "1"}} {
			advance(remaining - tc.remaining)
			remaining = tc.remaining
			assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), "Retry-After: "+tc.want)
			if res := assert.For(t).Must(q.Peek(t.Context(), "user1")); res.RetryAfter != remaining {
				t.Errorf("Peek: got RetryAfter %v, want %v", res.RetryAfter, remaining)
			}
		}
		advance(remaining)
		assertStatuses(t, h, newUserRequest("user1"), 200)
	})
}

func TestMiddleware_NeverSleeps(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		start := time.Now()
		assertStatuses(t, wrapHandler(t, newInlineConfig(rl, 1, time.Millisecond), okHandler), newUserRequest("user1"), 200, 429)
		bucket := limitertest.NewQuota(t, rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 1000, Window: time.Second, Burst: 1})
		assertStatuses(t, wrapHandler(t, newQuotaFormConfig(bucket), okHandler), newUserRequest("user1"), 200, 429)
		if elapsed := time.Since(start); elapsed != 0 {
			t.Errorf("middleware slept for %v, want 0", elapsed)
		}
	})
}

func TestMiddleware_InlineCountersAreSeparateAndSupportPeekAndReset(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		newHandler := func(limit int64, window time.Duration) http.Handler {
			return wrapHandler(t, newInlineConfig(rl, limit, window), okHandler)
		}
		assertCount := func(want int64) {
			t.Helper()
			if res := assert.For(t).Must(rl.Peek(t.Context(), "user1")); res.Count != want {
				t.Errorf("Peek: got Count %d, want %d", res.Count, want)
			}
		}
		user1, highLimit, lowLimit := newUserRequest("user1"), newHandler(1000, time.Minute), newHandler(5, time.Hour)
		assertStatuses(t, highLimit, user1, 200, 200, 200, 200, 200, 200, 200, 200, 200, 200)
		assertStatuses(t, lowLimit, user1, 200, 200, 200, 200, 200, 429)
		assertStatuses(t, newHandler(5, time.Hour), user1, 429)
		assertStatuses(t, newHandler(5, 2*time.Hour), user1, 200)
		assertStatuses(t, newHandler(1, time.Hour), user1, 200)
		assertCount(10)
		for range 12 {
			assert.For(t).Must(rl.Allow(t.Context(), "user1", 100, time.Hour))
		}
		assertCount(12)

		if err := rl.Reset(t.Context(), "user1"); err != nil {
			t.Fatal(err)
		}
		assertCount(0)
		assertStatuses(t, lowLimit, user1, 200, 200, 200, 200, 200, 429)
	})
}

func TestMiddleware_ChargesAreAtomic(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		user, org := limitertest.NewQuota(t, rl, "user", newHourlyRule(10)), limitertest.NewQuota(t, rl, "org", newHourlyRule(8))
		h := wrapHandler(t, ratelimiter.MiddlewareConfig{Charges: func(r *http.Request) []ratelimiter.Charge {
			cost := assert.For(t).Must(strconv.ParseInt(r.URL.Path[1:], 10, 64))
			return []ratelimiter.Charge{{Quota: user, Key: "user1", N: cost}, {Quota: org, Key: "org1", N: cost}}
		}}, okHandler)
		assertStatuses(t, h, newRequest("/9"), 429)
		assertLimitHeaders(t, serveRequest(h, newRequest("/9")))
		assertStatuses(t, h, newRequest("/5"), 200, 429)
		assertStatuses(t, h, newRequest("/0"), 500)
		if res := assert.For(t).Must(user.Peek(t.Context(), "user1")); res.Remaining != 5 {
			t.Errorf("user quota: got Remaining %d, want 5", res.Remaining)
		}

		for _, charges := range [][]ratelimiter.Charge{nil, {{Quota: user, Key: "user1", N: 1}, {Key: "org1", N: 1}}} {
			h := wrapHandler(t, ratelimiter.MiddlewareConfig{Charges: func(*http.Request) []ratelimiter.Charge { return charges }}, okHandler)
			assertStatuses(t, h, newRequest("/"), 500)
		}
	})
}

func TestMiddleware_SetsHeadersBeforeOnDenied(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		var results []ratelimiter.Result
		cfg := newInlineConfig(rl, 1, time.Minute)
		cfg.Headers = ratelimiter.HeadersDraft6
		cfg.OnDenied = func(w http.ResponseWriter, _ *http.Request, res ratelimiter.Result, status int) {
			results = append(results, res)
			w.WriteHeader(status)
		}
		h := wrapHandler(t, cfg, okHandler)
		assertStatuses(t, h, newUserRequest("user1"), 200)
		w := serveRequest(h, newUserRequest("user1"))
		assertLimitHeaders(t, w, "Retry-After: 60", "Ratelimit-Limit: 1", "Ratelimit-Remaining: 0", "Ratelimit-Reset: 60")
		assertStatuses(t, h, newUserRequest(""), 400)
		if w.Code != 429 || w.Body.Len() != 0 || len(results) != 2 || results[0].Reason != ratelimiter.OverLimit {
			t.Errorf("got status %d, body %q, results %+v; want 429, no body, and 2 results of which the first is OverLimit", w.Code, w.Body, results)
		}
	})
}

func TestLimitByIP_CountsPreflightsSeparately(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		h := assert.For(t).Must(rl.LimitByIP(4, time.Hour))(okHandler)
		assertFourPreflightPairs(t, h)
		assert.ErrorIs(t, rl.Reset(t.Context(), "ip:192.0.2.1"), nil)
		assertFourPreflightPairs(t, h)
	})
}

func TestLimitByIP_InvalidPreflightCountsAsRequest(t *testing.T) {
	h := assert.For(t).Must(limitertest.Open(t, "memory://").LimitByIP(1, time.Hour))(okHandler)
	assertStatuses(t, h, newRequest("/"), 200)
	withBody := newPreflightRequest()
	withBody.ContentLength = -1
	for _, r := range []*http.Request{
		setMethod(http.MethodPost, newPreflightRequest()), withBody,
		setMethod(http.MethodOptions, newRequest("/", "Origin: https://app.example")),
		setMethod(http.MethodOptions, newRequest("/", "Access-Control-Request-Method: PUT")),
	} {
		assertStatuses(t, h, r, 429)
	}
}

func TestMiddleware_PreflightsShareTheLimit(t *testing.T) {
	runInEachForm(t, limitertest.Open(t, "memory://"), 2, ratelimiter.StorageFailClosed, func(t *testing.T, cfg ratelimiter.MiddlewareConfig) {
		h := wrapHandler(t, cfg, okHandler)
		assertStatuses(t, h, newUserRequest("user1"), 200)
		assertStatuses(t, h, newPreflightRequest("User: user1"), 200, 429)
	})
}

func TestQuotaMiddleware_LimitsAndSetsHeaders(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		h := limitertest.NewQuota(t, rl, "api", newHourlyRule(2)).Middleware(readUserHeader)(okHandler)
		assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), "X-Ratelimit-Limit: 2", "X-Ratelimit-Remaining: 1", "X-Ratelimit-Reset: 946688400")
		assertStatuses(t, h, newUserRequest("user1"), 200, 429)
		assertStatuses(t, h, newUserRequest("user2"), 200)
		assertStatuses(t, h, newUserRequest(""), 400)
	})
}

func TestLimitByIP_IgnoresForgedHeaders(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		h := assert.For(t).Must(rl.LimitByIP(2, time.Hour, " 10.0.0.7/8", "192.168.0.1", "::ffff:172.16.0.0/108"))(okHandler)
		w := serveRequest(h, newPeerRequest("10.0.0.1:1", "X-Forwarded-For: 203.0.113.9"))
		if w.Header().Get("X-RateLimit-Limit") != "2" || w.Header().Get("X-RateLimit-Remaining") != "1" {
			t.Errorf("got headers %v, want limit 2 and remaining 1", w.Header())
		}
		assertStatuses(t, h, newPeerRequest("192.168.0.1:1", "X-Forwarded-For: 198.51.100.1, 203.0.113.9"), 200)
		assertStatuses(t, h, newPeerRequest("172.16.0.1:1", "X-Forwarded-For: 198.51.100.2, 203.0.113.9"), 429)
		assertStatuses(t, h, newPeerRequest("203.0.113.9:1", "X-Forwarded-For: 198.51.100.3"), 429)
		assertStatuses(t, h, newPeerRequest("10.0.0.1:1", "X-Forwarded-For: 203.0.113.9, 203.0.113.10"), 200)

		if err := rl.Reset(t.Context(), "ip:203.0.113.9"); err != nil {
			t.Fatal(err)
		}
		assertStatuses(t, h, newPeerRequest("203.0.113.9:1"), 200)
	})
}
