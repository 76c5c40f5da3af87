package ratelimiter_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"log/slog"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

func ExampleOpen() {
	ctx := context.Background()
	// With a URL such as "valkey://cache:6379", every replica shares the counts.
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	// If Valkey is down, each replica counts in its own memory.
	res, err := rl.AllowWithPolicy(ctx, "user:42", 100, time.Minute, ratelimiter.StorageMemoryFallback)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Allowed, res.Remaining)
	// Output: true 99
}

// Replicas count in PostgreSQL. The program must also import the driver, github.com/jackc/pgx/v5/stdlib.
func ExampleWithStore() {
	ctx := context.Background()

	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL")) // postgres://app@db/app
	if err != nil {
		log.Fatal(err)
	}
	sqlStore, err := sqlstore.Postgres(db, "rate_limits")
	if err != nil {
		log.Fatal(err)
	}
	rl, err := ratelimiter.Open(ctx, "", ratelimiter.WithStore(sqlStore))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	defer func() { _ = rl.Shutdown(ctx) }()
}

func ExampleRateLimiter_Allow() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	for range 3 {
		res, err := rl.Allow(ctx, "user:42", 2, time.Hour)
		switch {
		case err != nil:
			log.Fatal(err)
		case res.Allowed:
			fmt.Println("allowed,", res.Remaining, "remaining")
		default:
			fmt.Println("denied, retry in", res.RetryAfter.Round(time.Minute))
		}
	}
	// Output:
	// allowed, 1 remaining
	// allowed, 0 remaining
	// denied, retry in 1h0m0s
}

func ExampleRateLimiter_Wait() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	// The third call sleeps until the next window.
	for page := range 3 {
		if err := rl.Wait(ctx, "vendor", 2, 50*time.Millisecond); err != nil {
			log.Fatal(err)
		}
		fmt.Println("fetch page", page)
	}
	// Output:
	// fetch page 0
	// fetch page 1
	// fetch page 2
}

func ExampleRateLimiter_NewQuota() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	exports, err := rl.NewQuota("exports", ratelimiter.QuotaConfig{
		Rules: []ratelimiter.Rule{
			{Algorithm: ratelimiter.TokenBucket, Limit: 1, Window: time.Minute, Burst: 2},
			{Algorithm: ratelimiter.SlidingWindow, Limit: 100, Window: 24 * time.Hour},
		},
		OnStoreError: ratelimiter.StorageMemoryFallback,
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		res, err := exports.Allow(ctx, "user:42")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(res.Allowed, res.Remaining)
	}
	// Output:
	// true 1
	// true 0
	// false 0
}

func ExampleQuota_Allow() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://", ratelimiter.WithConfigSource("limits", "config/local-limits.json"))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	jobs, err := rl.Quota("jobs")
	if err != nil {
		log.Fatal(err)
	}
	res, err := jobs.Allow(ctx, "user:42")
	switch {
	case err != nil:
		log.Fatal(err)
	case res.Allowed:
		fmt.Println("allowed,", res.Remaining, "remaining")
	default:
		fmt.Println("denied, retry in", res.RetryAfter)
	}
	// Output: allowed, 2 remaining
}

func ExampleQuota_Plan() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://", ratelimiter.WithConfigSource("limits", "config/paidapi-limits.json"))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	api, err := rl.Quota("api")
	if err != nil {
		log.Fatal(err)
	}
	pro, err := api.Plan("pro")
	if err != nil {
		log.Fatal(err)
	}
	_, _ = api.AllowN(ctx, "customer-1", 5)  // the entire free allowance
	res, err := pro.Allow(ctx, "customer-1") // after an upgrade
	fmt.Println(res.Allowed, err)

	usage, err := pro.Inspect(ctx, "customer-1")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(usage.Rules[0].Used, "of", usage.Rules[0].Rule.Limit)
	// Output:
	// true <nil>
	// 6 of 100000
}

func ExampleQuota_Adjust() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://", ratelimiter.WithConfigSource("limits", "config/paidapi-limits.json"))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()
	api, err := rl.Quota("api")
	if err != nil {
		log.Fatal(err)
	}

	granted, _, err := api.AllowUpTo(ctx, "customer-1", 8) // a batch of 8, with 5 remaining
	if err != nil {
		log.Fatal(err)
	}
	err = api.Adjust(ctx, "customer-1", -2) // two items failed, so refund them
	if err != nil {
		log.Fatal(err)
	}
	res, err := api.Peek(ctx, "customer-1")
	fmt.Println(granted, res.Remaining, err)
	// Output: 5 2 <nil>
}

func ExampleReserve() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()
	tokens, err := rl.NewQuota("tokens", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Limit: 10_000, Window: time.Hour}},
		OnStoreError: ratelimiter.StorageFailClosed,
	})
	if err != nil {
		log.Fatal(err)
	}

	// Charge an estimate atomically to a user and their team.
	r, err := ratelimiter.Reserve(ctx,
		ratelimiter.Charge{Quota: tokens, Key: "user:42", N: 1000},
		ratelimiter.Charge{Quota: tokens, Key: "team:7", N: 1000})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.Allowed, r.Remaining)

	// The actual cost was 250.
	if err := r.Settle(ctx, 250); err != nil {
		log.Fatal(err)
	}
	res, err := tokens.Peek(ctx, "team:7")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Remaining)
	// Output:
	// true 9000
	// 9750
}

func ExampleReserveWait() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()

	exports, err := rl.NewQuota("exports", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Algorithm: ratelimiter.Concurrency, Limit: 5, Window: 30 * time.Second}},
		OnStoreError: ratelimiter.StorageMemoryFallback,
	})
	if err != nil {
		log.Fatal(err)
	}
	permit, err := ratelimiter.ReserveWait(ctx, ratelimiter.Charge{Quota: exports, Key: "user:42", N: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = permit.Cancel(ctx) }() // releases the permit when the work ends

	fmt.Println(permit.Remaining, "permits remaining")
	// Output: 4 permits remaining
}

func ExampleKeyHasher() {
	// In production, read the secret from the environment. It must be the same on every replica.
	hasher, err := ratelimiter.NewKeyHasher("example secret")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ratelimiter.JoinKey("login", hasher.Hash("user@example.com")))
	// Output: login:f95344de35e6c756c75939a7529ac563d705b5ad42339b82ca8ac61027f892e9
}

func ExampleNew() {
	ctx := context.Background()
	// To count in Valkey, omit WithoutValkeyPeer and add a valkeypeer.New to the components.
	rl := ratelimiter.New(
		ratelimiter.WithoutValkeyPeer(),
		ratelimiter.WithUseMemoryFallback(true),
		ratelimiter.WithMemoryMapFullPolicy("deny"),
		ratelimiter.WithWaitMissingTTLPolicy("proceed"),
	)
	h := host.New(host.Options{Components: []host.Component{rl}, Logs: host.LogSettings{Level: slog.LevelWarn}})
	if err := h.Init(ctx); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = h.Shutdown(ctx) }()

	// Other components declare ratelimiter.ComponentName as a dependency, and get the limiter in their Init.
	limiter := host.MustGet[*ratelimiter.RateLimiter](h)
	res, err := limiter.Allow(ctx, "user:42", 100, time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Name(), res.Allowed)
	// Output: http-ratelimiter true
}

// Under testing/synctest, an in-memory limiter uses the fake clock, so the one-hour sleep returns immediately.
// docs/testing.md quotes this test.
func TestAllow_WindowExpiresOnFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rl, err := ratelimiter.Open(t.Context(), "memory://")
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = rl.Shutdown(t.Context()) }()
		allowed := func() bool {
			res, err := rl.Allow(t.Context(), "user:42", 1, time.Hour)
			return err == nil && res.Allowed
		}

		if !allowed() || allowed() {
			t.Error("want one call allowed, and the next denied")
		}
		time.Sleep(time.Hour)
		if !allowed() {
			t.Error("want a call allowed in the next window")
		}
	})
}
