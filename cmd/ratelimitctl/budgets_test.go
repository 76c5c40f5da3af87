package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// countAllowedRequests sends requests from 192.0.2.1 until one is denied, and returns the number allowed. If method is
// OPTIONS, the requests are CORS preflights.
func countAllowedRequests(middleware func(http.Handler) http.Handler, method, target string) int {
	const maxRequests = 10
	for allowedCount := range maxRequests {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
		if method == http.MethodOptions {
			r.Header.Set("Origin", "https://app.example")
			r.Header.Set("Access-Control-Request-Method", http.MethodPut)
		}
		middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
		if w.Code != http.StatusOK {
			return allowedCount
		}
	}
	return maxRequests
}

func TestReset_ClearsPreflightAndExemptBudgets(t *testing.T) {
	t.Setenv("HTTP_RATELIMITER_BUDGETS_PROCESS", "19")
	t.Setenv("HTTP_RATELIMITER_BUDGETS_PER_SUBJECT", "1")
	app := startApp(t, testserver.Start(t).URL())
	inline := assert.For(t).Must(app.LimitByIP(1, time.Hour))
	budgets := assert.For(t).Must(app.Budgets(ratelimiter.BudgetOptions{
		Subject: func(r *http.Request) string { return r.URL.Query().Get("user") },
		Exempt:  func(r *http.Request) bool { return r.URL.Path == "/logo" },
	}))
	exhaustAllBudgets := func() {
		t.Helper()
		for _, method := range []string{http.MethodOptions, http.MethodPut} {
			assert.Equal(t, method+" inline", countAllowedRequests(inline, method, "/"), 1)
			assert.Equal(t, method+" by address", countAllowedRequests(budgets, method, "/"), 1)
			assert.Equal(t, method+" by subject", countAllowedRequests(budgets, method, "/?user=ada"), 1)
		}
		assert.Equal(t, "exempt", countAllowedRequests(budgets, http.MethodGet, "/logo"), 1)
	}

	exhaustAllBudgets()
	app.runCommand(0, "reset", "--inline", "1/1h", "--ip", "192.0.2.1")
	app.runCommand(0, "reset", "--ip", "budgets.per_address", "192.0.2.1").assertContains("preflights_per_address was also cleared", "exempt_per_address was also cleared")
	app.runCommand(0, "reset", "budgets.per_subject", "ada").assertContains("preflights_per_subject was also cleared")
	exhaustAllBudgets()
}

func TestBudgets_HashedAddress(t *testing.T) {
	t.Setenv("HTTP_RATELIMITER_HASH_IP_KEYS", "true")
	app := startApp(t, testserver.Start(t).URL())
	hasher := assert.For(t).Must(ratelimiter.NewKeyHasher("hunter2"))
	middleware := assert.For(t).Must(app.Budgets(ratelimiter.BudgetOptions{ClientIP: ratelimiter.ClientIPConfig{Hasher: hasher}}))
	assertStatuses(t, middleware, "[2001:db8::1]:1", 200, 429)

	app.runCommand(exitUsage, "reset", "--ip", "budgets.per_address", "2001:db8::2").assertContains("hash_ip_keys is on", secretVariable)
	app.runCommand(exitUsage, "reset", "budgets.per_address", "2001:db8::2").assertContains("--ip")
	app.runCommand(exitConfig, "reset", "budgets.process", "all").assertContains("budgets.process is disabled")
	t.Setenv(secretVariable, "hunter2")
	app.runCommand(0, "reset", "--ip", "budgets.per_address", "2001:db8::2").assertNoNotes()
	assertStatuses(t, middleware, "[2001:db8::1]:1", 200)

	t.Setenv("HTTP_RATELIMITER_BUDGETS_PROCESS", "1000")
	app.runCommand(exitUsage, "inspect", "budgets.process", "k").assertContains(`KEY must be "all"`)
	app.runCommand(0, "inspect", "--ip", "budgets.exempt_per_address", "192.0.2.1").assertContains("100 per 1h0m0s")
	app.runCommand(exitUsage, "inspect", "budgets.preflights_per_address", "k").assertContains("start with ip:")
	app.runCommand(0, "inspect", "budgets.process", "all").assertContains("1000 per 1h0m0s")
}
