package ratelimiter_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

func ExampleTransport_costAndPause() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()
	tokens, err := rl.NewQuota("tokens", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Limit: 1000, Window: time.Hour}},
		OnStoreError: ratelimiter.StorageFailClosed,
	})
	if err != nil {
		log.Fatal(err)
	}

	transport := &ratelimiter.Transport{
		Quota: tokens,
		Cost:  func(r *http.Request) int64 { return max(r.ContentLength/4, 1) },
		Pause: func(resp *http.Response) time.Duration {
			delay := ratelimiter.RetryDelay(resp)
			if delay == 0 && resp.StatusCode == http.StatusTooManyRequests {
				return 10 * time.Second // this server sends no retry delay
			}
			return delay
		},
	}

	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer upstream.Close()
	client := &http.Client{Transport: transport}
	resp, err := client.Post(upstream.URL, "text/plain", strings.NewReader("a body of 40 bytes, which costs 10 units"))
	if err != nil {
		log.Fatal(err)
	}
	_ = resp.Body.Close()
	res, _ := tokens.Peek(ctx, resp.Request.URL.Host)
	fmt.Println(res.Reason == ratelimiter.Blocked)
	// Output: true
}
