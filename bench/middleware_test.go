package bench

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"testing"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// responseRecorder is a reusable request and a minimal http.ResponseWriter, so that the middleware accounts for nearly
// all of the measured time.
type responseRecorder struct {
	request *http.Request
	header  http.Header
	status  int
}

func (r *responseRecorder) Header() http.Header         { return r.header }
func (r *responseRecorder) Write(b []byte) (int, error) { return len(b), nil }
func (r *responseRecorder) WriteHeader(status int)      { r.status = status }

// wrapMiddleware returns a limiter that sends a request through middleware for each call, with the key as RemoteAddr.
func wrapMiddleware(tb testing.TB, middleware func(http.Handler) http.Handler) limiter {
	handler := middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	recorders := sync.Pool{New: func() any { return newResponseRecorder(tb) }}
	serve := func(r *responseRecorder, addr string) {
		clear(r.header)
		r.request.RemoteAddr, r.status = addr, 0
		handler.ServeHTTP(r, r.request)
	}
	return limiter{
		allow: func(_ context.Context, addr string) (bool, int64, error) {
			r := recorders.Get().(*responseRecorder)
			serve(r, addr)
			ok := r.status == 0
			recorders.Put(r)
			return ok, 0, nil
		},
		remaining: func(addr string) int64 {
			r := newResponseRecorder(tb)
			serve(r, addr)
			return assert.For(tb).Must(strconv.ParseInt(r.header.Get("X-RateLimit-Remaining"), 10, 64)) + 1
		},
	}
}

func newResponseRecorder(tb testing.TB) *responseRecorder {
	return &responseRecorder{request: assert.For(tb).Must(http.NewRequest(http.MethodGet, "/", nil)), header: http.Header{}}
}

var ourLimitByIP = implementation{name: "our LimitByIP", openLimiter: func(tb testing.TB, f *fixture) limiter {
	return wrapMiddleware(tb, assert.For(tb).Must(f.openLimiter(tb).LimitByIP(f.limit, window)))
}}

var ourQuotaMiddleware = implementation{name: "our quota", openLimiter: func(tb testing.TB, f *fixture) limiter {
	return wrapMiddleware(tb, newQuota(tb, f.openLimiter(tb), f.newFixedWindowRule()).Middleware(ratelimiter.RemoteAddrKey))
}}

var ourBudgets = implementation{name: "our Budgets", openLimiter: func(tb testing.TB, f *fixture) limiter {
	rl := f.openLimiter(tb, ratelimiter.WithConfig(ratelimiter.Config{Budgets: ratelimiter.BudgetsConfig{
		Enabled: new(true), Window: new(window), PerAddress: new(f.limit), OnStoreError: ratelimiter.StorageFailClosed,
	}}))
	return wrapMiddleware(tb, assert.For(tb).Must(rl.Budgets(ratelimiter.BudgetOptions{})))
}}

var httprateByIP = implementation{name: "httprate", openLimiter: func(tb testing.TB, f *fixture) limiter {
	return wrapMiddleware(tb, httprate.LimitBy(int(f.limit), window, httprate.KeyByIP)) //nolint:staticcheck // httprate's fastest key function for IP addresses
}}

var goLimiterByIP = implementation{name: "go-limiter", openLimiter: func(tb testing.TB, f *fixture) limiter {
	store := assert.For(tb).Must(memorystore.New(&memorystore.Config{Tokens: uint64(f.limit), Interval: window}))
	tb.Cleanup(func() { _ = store.Close(context.Background()) })
	return wrapMiddleware(tb, assert.For(tb).Must(httplimit.NewMiddleware(store, httplimit.IPKeyFunc())).Handle)
}}
