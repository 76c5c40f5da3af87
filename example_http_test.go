package ratelimiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

func ExampleRateLimiter_LimitByIP() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://") // with a valkey:// URL, replicas share the limit
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	limit, err := rl.LimitByIP(2, time.Minute, "10.0.0.0/8") // the load balancer's network
	if err != nil {
		log.Fatal(err)
	}
	app := limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }))

	for range 3 {
		w := httptest.NewRecorder()
		app.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		fmt.Println(w.Code, "remaining:", w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 remaining: 1
	// 200 remaining: 0
	// 429 remaining: 0
}

func ExampleQuota_Middleware() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	api, err := rl.NewQuota("api", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Limit: 1, Window: time.Hour}},
		OnStoreError: ratelimiter.StorageMemoryFallback,
	})
	if err != nil {
		log.Fatal(err)
	}
	// In production, return the ID of the authenticated customer.
	customerID := func(r *http.Request) string { return r.URL.Query().Get("customer") }
	search := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "found") })
	mux := http.NewServeMux()
	mux.Handle("GET /search", api.Middleware(customerID)(search))

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest("GET", "/search?customer=customer1", nil)
		r.Header.Set("Accept", "application/json")
		mux.ServeHTTP(w, r)
		fmt.Print(w.Body)
	}
	// Output:
	// found
	// {"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Too Many Requests","status":429,"detail":"Try again in 60 minutes.","code":"over_limit","violated-policies":["api"]}
}

// Each attempt is charged before the password is checked, so parallel guesses
// cannot exceed the limit. A successful attempt is refunded.
func ExampleMiddleware_login() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	logins, err := rl.NewQuota("login", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Algorithm: ratelimiter.SlidingLog, Limit: 2, Window: 15 * time.Minute, Lockout: 30 * time.Minute}},
		OnStoreError: ratelimiter.StorageMemoryFallback,
	})
	if err != nil {
		log.Fatal(err)
	}
	clientIP, err := rl.ClientIPKey(ratelimiter.ClientIPConfig{})
	if err != nil {
		log.Fatal(err)
	}
	limit, err := ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
		Quota:    logins,
		KeyFunc:  clientIP,
		RefundIf: func(status int) bool { return status == http.StatusNoContent },
	})
	if err != nil {
		log.Fatal(err)
	}
	login := limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "correct" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}))

	for _, password := range []string{"correct", "correct", "wrong", "wrong", "correct"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/login", nil)
		r.SetBasicAuth("user1", password)
		login.ServeHTTP(w, r)
		fmt.Println(password, w.Code, w.Header().Values("Retry-After"))
	}
	// Output:
	// correct 204 []
	// correct 204 []
	// wrong 401 []
	// wrong 401 []
	// correct 429 [1800]
}

// A request is charged atomically to its user and to their organization.
func ExampleMiddleware_charges() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	newHourlyQuota := func(name string, limit int64) *ratelimiter.Quota {
		q, err := rl.NewQuota(name, ratelimiter.QuotaConfig{
			Rules: []ratelimiter.Rule{{Limit: limit, Window: time.Hour}}, OnStoreError: ratelimiter.StorageFailOpen,
		})
		if err != nil {
			log.Fatal(err)
		}
		return q
	}
	perUser, perOrg := newHourlyQuota("user", 10), newHourlyQuota("org", 12)
	// In production, read these from the session.
	lookUpAccount := func(r *http.Request) (org, user string) { return "org1", r.URL.Query().Get("user") }

	limit, err := ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
		Charges: func(r *http.Request) []ratelimiter.Charge {
			org, user := lookUpAccount(r)
			return []ratelimiter.Charge{
				{Quota: perUser, Key: ratelimiter.JoinKey(org, user), N: 5},
				{Quota: perOrg, Key: org, N: 5},
			}
		},
		Headers: ratelimiter.HeadersDraft10,
	})
	if err != nil {
		log.Fatal(err)
	}
	export := limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "exported") }))

	for _, user := range []string{"user1", "user2", "user3"} {
		w := httptest.NewRecorder()
		export.ServeHTTP(w, httptest.NewRequest("GET", "/export?user="+user, nil))
		fmt.Println(user, w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// user1 200 "user";q=10;w=3600
	// user2 200 "org";q=12;w=3600
	// user3 429 "org";q=12;w=3600
}

func ExampleRateLimiter_Budgets() {
	ctx := context.Background()
	// With WithConfigSource, these settings come from a file and reload when it changes.
	rl, err := ratelimiter.Open(ctx, "memory://", ratelimiter.WithConfig(ratelimiter.Config{Budgets: ratelimiter.BudgetsConfig{
		Enabled: new(true), PerAddress: new(int64(1)), OnStoreError: ratelimiter.StorageMemoryFallback,
	}}))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	// In production, return the session's authenticated user.
	authenticatedUser := func(r *http.Request) string { return r.URL.Query().Get("user") }
	limit, err := rl.Budgets(ratelimiter.BudgetOptions{Subject: authenticatedUser})
	if err != nil {
		log.Fatal(err)
	}
	app := limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }))

	for _, path := range []string{"/", "/", "/?user=user1", "/healthz"} {
		w := httptest.NewRecorder()
		app.ServeHTTP(w, httptest.NewRequest("GET", path, nil))
		fmt.Println(path, w.Code, w.Header().Values("X-RateLimit-Limit"))
	}
	// Output:
	// / 200 [1]
	// / 429 [1]
	// /?user=user1 200 [600]
	// /healthz 200 []
}

func ExampleTransport() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "600")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer upstream.Close()

	partner, err := rl.NewQuota("partner", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Algorithm: ratelimiter.TokenBucket, Limit: 10, Window: time.Second}},
		OnStoreError: ratelimiter.StorageMemoryFallback,
	})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: &ratelimiter.Transport{Quota: partner}, Timeout: time.Minute}

	resp, err := client.Get(upstream.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)

	// The pause is longer than the client's timeout, so this request fails immediately and is not sent.
	_, err = client.Get(upstream.URL)
	fmt.Println(errors.Is(err, context.DeadlineExceeded))
	// Output:
	// 429 Too Many Requests
	// true
}
