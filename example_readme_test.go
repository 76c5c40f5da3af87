package ratelimiter_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// This limits each client address of an app behind a load balancer. All replicas share the limit.
func Example() {
	ctx, mux := context.Background(), http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	rl, err := ratelimiter.Open(ctx, os.Getenv("VALKEY_URL")) // valkey://host:6379, or memory://
	if err != nil {
		log.Fatal(err)
	}
	limit, err := rl.LimitByIP(100, time.Minute, "10.0.0.0/8") // the load balancer's network
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.ListenAndServe("127.0.0.1:8080", limit(mux)))
}

// A host starts the peer and then the limiter, reloads their settings, and serves health and metrics.
func Example_host() {
	ctx := context.Background()

	h := host.New(host.Options{
		Components: []host.Component{
			// Reads VALKEY_URL. Replicas stay ready during an outage, because each falls back to memory.
			valkeypeer.New(valkeypeer.WithConfigSource("valkey", ""), valkeypeer.WithConfig(valkeypeer.Config{HealthWhenDegraded: "ready"})),
			// Capacity for one replica's keys during an outage: about 60 MB when full.
			ratelimiter.New(ratelimiter.WithDefaults(), ratelimiter.WithMemoryMaxEntries(200_000),
				ratelimiter.WithConfigSource("http-ratelimiter", "limits.json")),
		},
		OpsAddress: "127.0.0.1:9090", // /livez, /healthz, /readyz, /metrics
		Args:       os.Args[1:],
	})
	if err := h.RunWithSignals(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleRateLimiter_Quota() {
	ctx, email := context.Background(), " User@Example.com"
	rl, err := ratelimiter.Open(ctx, "memory://", ratelimiter.WithConfigSource("http-ratelimiter", "config/service-limits.json"))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	logins, err := rl.Quota("login")
	if err != nil {
		log.Fatal(err)
	}
	account := strings.ToLower(strings.TrimSpace(email)) // otherwise each spelling gets its own five attempts
	attempt, err := ratelimiter.Reserve(ctx, ratelimiter.Charge{Quota: logins, Key: account, N: 1})
	// Check the password only if attempt.Allowed. If it is correct, attempt.Cancel(ctx) refunds the charge.

	fmt.Println(attempt.Allowed, attempt.Remaining, err)
	// Output: true 4 <nil>
}

// The app's database maps customers to plans. An upgrade preserves the customer's usage.
func ExampleMiddleware_plans() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	newMonthlyRules := func(limit int64) []ratelimiter.Rule {
		return []ratelimiter.Rule{{Algorithm: ratelimiter.Calendar, Limit: limit, Period: ratelimiter.Month}}
	}
	api, err := rl.NewQuota("api", ratelimiter.QuotaConfig{
		Rules:        newMonthlyRules(1000),
		Plans:        map[string][]ratelimiter.Rule{"pro": newMonthlyRules(100_000)},
		OnStoreError: ratelimiter.StorageMemoryFallback,
	})
	if err != nil {
		log.Fatal(err)
	}
	pro, err := api.Plan("pro")
	if err != nil {
		log.Fatal(err)
	}
	currentPlan := api
	lookUpCustomer := func(*http.Request) (string, *ratelimiter.Quota) { return "customer-1", currentPlan }

	limit, err := ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
		Charges: func(r *http.Request) []ratelimiter.Charge {
			id, plan := lookUpCustomer(r) // from your database; plan is api, or the result of api.Plan("pro")
			return []ratelimiter.Charge{{Quota: plan, Key: id, N: 1}}
		},
		Headers: ratelimiter.HeadersXRateLimit,
	})
	if err != nil {
		log.Fatal(err)
	}
	sendRequest := func() {
		w := httptest.NewRecorder()
		limit(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest("GET", "/search", nil))
		fmt.Println(w.Header().Get("X-RateLimit-Remaining"), "of", w.Header().Get("X-RateLimit-Limit"), "remaining")
	}

	sendRequest()
	currentPlan = pro
	sendRequest()
	// Output:
	// 999 of 1000 remaining
	// 99998 of 100000 remaining
}
