package ratelimiter_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

func ExampleRateLimiter_ClientAddr_allowList() {
	ctx := context.Background()
	rl, err := ratelimiter.Open(ctx, "memory://", ratelimiter.WithConfig(ratelimiter.Config{TrustedProxies: []string{"10.0.0.0/8"}}))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rl.Shutdown(ctx) }()
	api, err := rl.NewQuota("api", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Limit: 1, Window: time.Hour}},
		OnStoreError: ratelimiter.StorageFailClosed,
	})
	if err != nil {
		log.Fatal(err)
	}

	clientIP, err := rl.ClientIPKey(ratelimiter.ClientIPConfig{})
	if err != nil {
		log.Fatal(err)
	}
	officeNetwork := netip.MustParsePrefix("198.51.100.0/24")
	limit, err := ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
		Quota:   api,
		KeyFunc: clientIP,
		Skip:    func(r *http.Request) bool { return officeNetwork.Contains(rl.ClientAddr(r)) },
	})
	if err != nil {
		log.Fatal(err)
	}

	handler := limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for _, forwardedFor := range []string{"198.51.100.7", "198.51.100.7, 203.0.113.9"} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = "10.0.0.1:4711" // a trusted proxy
		r.Header.Set("X-Forwarded-For", forwardedFor)
		first, second := httptest.NewRecorder(), httptest.NewRecorder()
		handler.ServeHTTP(first, r)
		handler.ServeHTTP(second, r)
		fmt.Println(first.Code, second.Code)
	}
	// Output:
	// 200 200
	// 200 429
}
