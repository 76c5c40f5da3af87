package connectlimit_test

import (
	"context"
	"log"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/connectlimit"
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

	clientKey, err := connectlimit.ClientIPKey(rl, ratelimiter.ClientIPConfig{})
	if err != nil {
		panic(err)
	}
	limits := connect.WithInterceptors(connectlimit.New(connectlimit.Config{
		Charges: func(_ context.Context, _ string, header http.Header, peer connect.Peer) []ratelimiter.Charge {
			return []ratelimiter.Charge{{Quota: api, Key: clientKey(header, peer), N: 1}}
		},
	}))
	http.NewServeMux().Handle(echoMethod, connect.NewUnaryHandlerSimple(echoMethod, handleEcho, limits))
	// Output:
}
