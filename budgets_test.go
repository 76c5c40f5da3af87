package ratelimiter_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// newBudgetsHandler wraps okHandler in Budgets, which reads the subject from the User header and exempts /exempt.
func newBudgetsHandler(t testing.TB, rl *ratelimiter.RateLimiter) http.Handler {
	return assert.For(t).Must(rl.Budgets(ratelimiter.BudgetOptions{
		Subject: readUserHeader, ClientIP: ratelimiter.ClientIPConfig{TrustedProxies: trustedProxies},
		Exempt: func(r *http.Request) bool { return r.URL.Path == "/exempt" },
	}))(okHandler)
}

func newBudgetsConfig(perSubject, perAddress, process int64) ratelimiter.Config {
	return ratelimiter.Config{Budgets: ratelimiter.BudgetsConfig{
		Enabled: new(true), Window: new(time.Hour), OnStoreError: ratelimiter.StorageFailClosed,
		PerSubject: &perSubject, PerAddress: &perAddress, Process: &process,
	}}
}

func TestBudgets_Defaults(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		h := newBudgetsHandler(t, rl)
		assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")))
		reloadConfig(t, rl, ratelimiter.Config{Budgets: ratelimiter.BudgetsConfig{Enabled: new(true), OnStoreError: ratelimiter.StorageFailOpen}})
		const resetAfterOneMinute = "X-Ratelimit-Reset: 946684860"
		assertLimitHeaders(t, serveRequest(h, newUserRequest("user1")), "X-Ratelimit-Limit: 600", "X-Ratelimit-Remaining: 599", resetAfterOneMinute)
		assertLimitHeaders(t, serveRequest(h, newUserRequest("")), "X-Ratelimit-Limit: 300", "X-Ratelimit-Remaining: 299", resetAfterOneMinute)
		assertLimitHeaders(t, serveRequest(h, newRequest("/exempt")))
	})
}

func TestBudgets_ChargesSubjectOrAddress(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		reloadConfig(t, rl, newBudgetsConfig(3, 2, 0))
		h := newBudgetsHandler(t, rl)
		assertStatuses(t, h, newUserRequest("user1"), 200, 200, 200, 429)
		assertStatuses(t, h, newPeerRequest("203.0.113.9:1", "User: user1"), 429)
		assertStatuses(t, h, newUserRequest("ip:192.0.2.1"), 200, 200, 200, 429)
		assertStatuses(t, h, newUserRequest(""), 200, 200, 429)
		assertStatuses(t, h, newPeerRequest("10.0.0.1:1", "X-Forwarded-For: 192.0.2.1"), 429)
		assertStatuses(t, h, newUserRequest("user2"), 200)
		for _, path := range []string{"/livez", "/healthz", "/readyz", "/exempt"} {
			assertStatuses(t, h, newRequest(path), 200, 200, 200)
		}
		assertStatuses(t, h, newRequest("/healthz/../api"), 429)

		reloadConfig(t, rl, newBudgetsConfig(0, 2, 0))
		assertStatuses(t, h, newPeerRequest("203.0.113.9:1", "User: user1"), 200, 200, 429)
	})
}

func TestBudgets_ProcessLimit(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		reloadConfig(t, rl, newBudgetsConfig(2, 2, 5))
		h := newBudgetsHandler(t, rl)
		assertStatuses(t, h, newUserRequest("user1"), 200, 200, 429, 429, 429, 429)
		assertStatuses(t, h, newRequest("/exempt"), 200, 200)
		assertStatuses(t, h, newUserRequest(""), 200, 429)
		assertStatuses(t, h, newUserRequest("user2"), 429, 429)
		assertStatuses(t, h, newPeerRequest("203.0.113.9:1"), 429)

		// Requests that the process budget rejected were not charged to their subject.
		reloadConfig(t, rl, newBudgetsConfig(2, 2, 0))
		assertStatuses(t, h, newUserRequest("user2"), 200, 200, 429)
	})
}

func TestBudgets_SharedByReplicasAndApplyStoreErrorPolicy(t *testing.T) {
	server, cfg := testserver.Start(t), newBudgetsConfig(2, 2, 3)
	rl := limitertest.Open(t, server.URL(), ratelimiter.WithConfig(cfg))
	first, second := newBudgetsHandler(t, rl), newBudgetsHandler(t, limitertest.Open(t, server.URL(), ratelimiter.WithConfig(cfg)))
	assertStatuses(t, first, newUserRequest("user1"), 200)
	assertStatuses(t, second, newUserRequest("user1"), 200, 429)
	assertStatuses(t, first, newUserRequest("user2"), 200, 429)

	server.Kill()
	assertStatuses(t, first, newUserRequest("user3"), 503)
	cfg.Budgets.OnStoreError = ratelimiter.StorageFailOpen
	reloadConfig(t, rl, cfg)
	assertStatuses(t, first, newUserRequest("user3"), 200, 200, 200)
	cfg.Budgets.OnStoreError = ratelimiter.StorageMemoryFallback
	reloadConfig(t, rl, cfg)
	assertStatuses(t, first, newUserRequest("user3"), 429) // the process budget is cached as exhausted
	cfg.Budgets.Process = new(int64(4))
	reloadConfig(t, rl, cfg)
	assertStatuses(t, first, newUserRequest("user3"), 200, 200, 429)
}

func TestBudgets_InvalidReloadKeepsPreviousConfig(t *testing.T) {
	rl := limitertest.Open(t, "memory://")
	reloadConfig(t, rl, newBudgetsConfig(1, 1, 0))
	h := assert.For(t).Must(rl.Budgets(ratelimiter.BudgetOptions{
		OnDenied: func(w http.ResponseWriter, _ *http.Request, res ratelimiter.Result, status int) {
			if status != 429 || res.Quota != "budgets.per_address" {
				t.Errorf("OnDenied: got status %d and result %+v, want 429 and quota budgets.per_address", status, res)
			}
			w.WriteHeader(http.StatusTeapot)
		},
	}))(okHandler)
	noPolicy, invalidWindow := newBudgetsConfig(9, 9, 0), newBudgetsConfig(9, 9, 0)
	noPolicy.Budgets.OnStoreError, invalidWindow.Budgets.Window = 0, new(time.Duration(60))
	for _, tc := range []struct {
		key string
		cfg ratelimiter.Config
	}{
		{"on_store_error", noPolicy}, {"window", invalidWindow}, {"per_subject", newBudgetsConfig(-1, 9, 0)}, {"per_address", newBudgetsConfig(9, 0, 0)},
		{"process", newBudgetsConfig(9, 9, -1)}, {"process", newBudgetsConfig(9, 1, 8)}, {"process", newBudgetsConfig(1, 9, 8)},
	} {
		if err := rl.OnConfigReload("", &tc.cfg); err == nil || !strings.Contains(err.Error(), "budgets: "+tc.key) {
			t.Errorf("got error %v, want one that names %s", err, tc.key)
		}
	}
	assertStatuses(t, h, newUserRequest("user1"), 200, 418)
}

func TestBudgets_ConfigFileReload(t *testing.T) {
	t.Parallel()
	file := limitertest.NewConfigFile(t, `{"key_prefix": "rl"}`)
	rl := limitertest.Open(t, "memory://", file.Source())
	h, r := newBudgetsHandler(t, rl), newRequest("/")
	writeAndAwaitReload := func(perAddress int64, text string) {
		file.Write(t, text)
		testserver.WaitUntil(t, time.Minute, "config reload", func() bool { return *rl.Config().Budgets.PerAddress == perAddress })
	}

	assertStatuses(t, h, r, 200, 200, 200)
	writeAndAwaitReload(2, `{"budgets": {"enabled": true, "window": "1h", "per_address": 2, "on_store_error": "fail_open"}}`)
	assertStatuses(t, h, r, 200, 200, 429)
	writeAndAwaitReload(3, `{"budgets": {"enabled": true, "window": "1h", "per_address": 3, "on_store_error": "fail_open"}}`)
	assertStatuses(t, h, r, 200, 429)
	writeAndAwaitReload(300, `{"key_prefix": "rl"}`)
	assertStatuses(t, h, r, 200)
	assertLimitHeaders(t, serveRequest(h, r))
}

func TestBudgets_OnlyGetAndHeadAreHealthProbes(t *testing.T) {
	for method, want := range map[string]int{"GET": 20, "HEAD": 20, "POST": 3, "PUT": 3, "OPTIONS": 3, "get": 3} {
		for _, path := range []string{"/livez", "/healthz", "/readyz"} {
			h := newBudgetsHandler(t, limitertest.Open(t, "memory://", ratelimiter.WithConfig(newBudgetsConfig(3, 3, 0))))
			assert.Equal(t, method+" "+path, countOKResponses(h, setMethod(method, newRequest(path)), 20), want)
		}
	}
}

func TestBudgets_ExemptLimitPerAddressIsTenthOfProcess(t *testing.T) {
	test := func(t *testing.T, url string) {
		for i, tc := range []struct {
			perAddress, process int64
			want                int
		}{{3, 100, 10}, {30, 100, 30}, {3, 0, 120}} {
			for j, path := range []string{"/exempt", "/healthz"} {
				t.Run(fmt.Sprintf("per_address=%d,process=%d%s", tc.perAddress, tc.process, path), func(t *testing.T) {
					// A distinct key prefix isolates the cases on the shared server.
					rl := limitertest.Open(t, url, ratelimiter.WithKeyPrefix(fmt.Sprintf("case%d-%d", i, j)))
					reloadConfig(t, rl, newBudgetsConfig(3, tc.perAddress, tc.process))
					h, otherClient := newBudgetsHandler(t, rl), newRequest(path)
					otherClient.RemoteAddr = "203.0.113.9:1"
					assert.Equal(t, "allowed requests", countOKResponses(h, newRequest(path), 120), tc.want)
					assertStatuses(t, h, otherClient, 200)
					assertStatuses(t, h, newUserRequest(""), 200, 200, 200)
				})
			}
		}
	}
	t.Run("memory", func(t *testing.T) { test(t, "memory://") })
	t.Run("valkey", func(t *testing.T) { test(t, testserver.Start(t).URL()) })
}

func TestBudgets_HealthProbesIgnoreExhaustedBudgetFullTableAndOutage(t *testing.T) {
	server, cfg := testserver.Start(t), ratelimiter.WithConfig(newBudgetsConfig(3, 3, 3))
	h, replica := newBudgetsHandler(t, limitertest.Open(t, server.URL(), cfg)), newBudgetsHandler(t, limitertest.Open(t, server.URL(), cfg))
	assertStatuses(t, h, newUserRequest("user1"), 200, 200, 200, 429)
	assertStatuses(t, h, newUserRequest("user2"), 429)
	assertStatuses(t, h, newRequest("/readyz"), 200, 200)
	assertStatuses(t, replica, newRequest("/readyz"), 200, 200)
	server.Kill()
	assertStatuses(t, h, newRequest("/readyz"), 200, 429)

	fullTable := newBudgetsHandler(t, limitertest.Open(t, "memory://", ratelimiter.WithConfig(newBudgetsConfig(3, 3, 1000)), ratelimiter.WithMemoryMaxEntries(10)))
	for i := range 50 {
		probe := newRequest("/readyz")
		probe.RemoteAddr = fmt.Sprintf("203.0.113.%d:1", i)
		assertStatuses(t, fullTable, probe, 200)
	}
}

// Without a process budget, a request uses no reservation. Both code paths must produce the same responses.
func TestBudgets_SameResponsesWithAndWithoutProcessBudget(t *testing.T) {
	t.Parallel()
	for _, policy := range limitertest.Policies {
		recordResponses := func(process int64) string {
			server, cfg := testserver.Start(t), newBudgetsConfig(2, 2, process)
			cfg.Budgets.OnStoreError = policy
			rl := limitertest.Open(t, server.URL(), ratelimiter.WithConfig(cfg))
			h := newBudgetsHandler(t, rl)
			var responses strings.Builder
			sendRequests := func(phase string) {
				user := newUserRequest(phase)
				for _, r := range []*http.Request{user, user, user, newUserRequest(""), newUserRequest(strings.Repeat("long", 1000)), user.WithContext(limitertest.CanceledContext())} {
					w := serveRequest(h, r)
					fmt.Fprintln(&responses, phase, w.Code, w.Header()["X-Ratelimit-Limit"], w.Header()["X-Ratelimit-Remaining"], len(w.Header()))
				}
			}
			sendRequests("healthy")
			server.Kill()
			sendRequests("outage")
			assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
			sendRequests("shutdown")
			return responses.String()
		}
		assert.Equal(t, fmt.Sprint("responses under ", policy), recordResponses(0), recordResponses(1000))
	}
}

func TestBudgets_CountsPreflightsSeparately(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		reloadConfig(t, rl, newBudgetsConfig(4, 4, 17))
		h := newBudgetsHandler(t, rl)
		assertFourPreflightPairs(t, h)
		assertFourPreflightPairs(t, h, "User: user1")
		assertStatuses(t, h, newPreflightRequest("User: user2"), 200, 429) // preflights are also charged to the process budget
	})
}
