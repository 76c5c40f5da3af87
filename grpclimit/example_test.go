package grpclimit_test

import (
	"context"
	"log"
	"time"

	"google.golang.org/grpc"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/grpclimit"
)

func Example() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()
	api, err := rl.NewQuota("api", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Algorithm: ratelimiter.FixedWindow, Limit: 100, Window: time.Minute}},
		OnStoreError: ratelimiter.StorageFailClosed,
	})
	if err != nil {
		panic(err)
	}

	clientKey, err := grpclimit.ClientIPKey(rl, ratelimiter.ClientIPConfig{})
	if err != nil {
		panic(err)
	}
	limits := grpclimit.Config{
		Charges: func(ctx context.Context, _ string) []ratelimiter.Charge {
			return []ratelimiter.Charge{{Quota: api, Key: clientKey(ctx), N: 1}}
		},
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(grpclimit.Unary(limits)),
		grpc.ChainStreamInterceptor(grpclimit.Stream(limits)),
	)
	server.Stop()
	// Output:
}
