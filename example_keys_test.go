package ratelimiter_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

// Keys lists the usage of every key of a quota.
func Example_keys() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()
	api, err := rl.NewQuota("api", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Limit: 5, Window: time.Hour}},
		OnStoreError: ratelimiter.StorageFailClosed,
	})
	if err != nil {
		log.Fatal(err)
	}
	_, _ = api.AllowN(ctx, "customer-1", 5)
	_, _ = api.AllowN(ctx, "customer-2", 4)

	for usage, err := range api.Keys(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		if usage.Rules[0].Remaining == 0 {
			fmt.Println(usage.Key, "is exhausted")
		}
	}
	// Output: customer-1 is exhausted
}
