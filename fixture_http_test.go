package ratelimiter_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

const (
	xffPrefix = "X-Forwarded-For: "
	proxyAddr = "10.0.0.1:1" // a peer address within trustedProxies
	okBody    = "handler called"
)

var trustedProxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8")}

// okHandler responds with status 200 and okBody.
var okHandler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, okBody) })

// runOnEachStore runs test as a subtest on the memory store and on Valkey.
func runOnEachStore(t *testing.T, test func(*testing.T, *ratelimiter.RateLimiter)) {
	t.Run("memory", func(t *testing.T) { test(t, limitertest.Open(t, "memory://")) })
	t.Run("valkey", func(t *testing.T) { test(t, limitertest.Open(t, testserver.Start(t).URL())) })
}

// runOnEachFakeClock is runOnEachStore with a fake clock, which only advance moves. On Valkey it applies only to quotas.
func runOnEachFakeClock(t *testing.T, test func(t *testing.T, rl *ratelimiter.RateLimiter, advance func(time.Duration))) {
	t.Run("memory", func(t *testing.T) {
		limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) { test(t, rl, time.Sleep) })
	})
	t.Run("valkey", func(t *testing.T) {
		clock := testserver.NewClock(testserver.Start(t).Client())
		test(t, limitertest.Open(t, "", ratelimiter.WithPeer(valkeypeer.Wrap(clock))), clock.Advance)
	})
}

// runInEachForm runs test as a subtest with an hourly limit in each form of MiddlewareConfig: inline, Quota and Charges.
func runInEachForm(
	t *testing.T, rl *ratelimiter.RateLimiter, limit int64, policy ratelimiter.StorageErrorPolicy,
	test func(*testing.T, ratelimiter.MiddlewareConfig),
) {
	keyed := assert.For(t).Must(rl.NewQuota("keyed", limitertest.PerHour(limit, policy)))
	charged := assert.For(t).Must(rl.NewQuota("charged", limitertest.PerHour(limit, policy)))
	inline := newInlineConfig(rl, limit, time.Hour)
	inline.OnStoreError = &policy
	t.Run("inline", func(t *testing.T) { test(t, inline) })
	t.Run("quota", func(t *testing.T) { test(t, newQuotaFormConfig(keyed)) })
	t.Run("charges", func(t *testing.T) {
		test(t, ratelimiter.MiddlewareConfig{Charges: func(r *http.Request) []ratelimiter.Charge {
			return []ratelimiter.Charge{{Quota: charged, Key: readUserHeader(r), N: 1}}
		}})
	})
}

func newHourlyRule(limit int64) ratelimiter.Rule {
	return ratelimiter.Rule{Limit: limit, Window: time.Hour}
}

func reloadConfig(t *testing.T, rl *ratelimiter.RateLimiter, cfg ratelimiter.Config) {
	t.Helper()
	if err := rl.OnConfigReload("", &cfg); err != nil {
		t.Fatalf("OnConfigReload: %v", err)
	}
}

func readUserHeader(r *http.Request) string { return r.Header.Get("User") }

// newInlineConfig returns a fail-closed config of the inline form, keyed by the User header.
func newInlineConfig(rl *ratelimiter.RateLimiter, limit int64, window time.Duration) ratelimiter.MiddlewareConfig {
	return ratelimiter.MiddlewareConfig{
		Limiter: rl, Limit: limit, Window: window, KeyFunc: readUserHeader, OnStoreError: new(ratelimiter.StorageFailClosed),
	}
}

// newQuotaFormConfig returns a config of the Quota form, keyed by the User header.
func newQuotaFormConfig(q *ratelimiter.Quota) ratelimiter.MiddlewareConfig {
	return ratelimiter.MiddlewareConfig{Quota: q, KeyFunc: readUserHeader}
}

// newChargesConfig returns a config of the Charges form, with the same charges for every request.
func newChargesConfig(charges ...ratelimiter.Charge) ratelimiter.MiddlewareConfig {
	return ratelimiter.MiddlewareConfig{Charges: func(*http.Request) []ratelimiter.Charge { return charges }}
}

// wrapHandler wraps next in the middleware that cfg configures.
func wrapHandler(t testing.TB, cfg ratelimiter.MiddlewareConfig, next http.Handler) http.Handler {
	t.Helper()
	return assert.For(t).Must(ratelimiter.Middleware(cfg))(next)
}

// wrapWithHeaders is wrapHandler with cfg.Headers set to style.
func wrapWithHeaders(t testing.TB, style ratelimiter.HeaderStyle, cfg ratelimiter.MiddlewareConfig, next http.Handler) http.Handler {
	t.Helper()
	cfg.Headers = style
	return wrapHandler(t, cfg, next)
}

// newDraft10Handler returns okHandler limited by q, with HeadersDraft10.
func newDraft10Handler(t testing.TB, q *ratelimiter.Quota) http.Handler {
	t.Helper()
	return wrapWithHeaders(t, ratelimiter.HeadersDraft10, newQuotaFormConfig(q), okHandler)
}

// parseHeaderLines parses lines of the form "Name: value".
func parseHeaderLines(lines ...string) http.Header {
	h := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

// newRequest returns a GET request from 192.0.2.1. Each header line has the form "Name: value".
func newRequest(target string, headerLines ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	r.Header = parseHeaderLines(headerLines...)
	return r
}

func newUserRequest(user string) *http.Request { return newRequest("/", "User: "+user) }

func newPeerRequest(remoteAddr string, headerLines ...string) *http.Request {
	r := newRequest("/", headerLines...)
	r.RemoteAddr = remoteAddr
	return r
}

func newPreflightRequest(headerLines ...string) *http.Request {
	headerLines = append(headerLines, "Origin: https://app.example", "Access-Control-Request-Method: PUT")
	return setMethod(http.MethodOptions, newRequest("/", headerLines...))
}

func setMethod(method string, r *http.Request) *http.Request {
	r.Method = method
	return r
}

func serveRequest(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// countOKResponses serves r requestCount times, and returns the number of responses with status 200.
func countOKResponses(h http.Handler, r *http.Request, requestCount int) (okCount int) {
	for range requestCount {
		if serveRequest(h, r).Code == http.StatusOK {
			okCount++
		}
	}
	return okCount
}

// assertStatuses serves r once for each status in want, and checks that no rejected request reaches okHandler.
func assertStatuses(t *testing.T, h http.Handler, r *http.Request, want ...int) {
	t.Helper()
	var got []int
	for range want {
		w := serveRequest(h, r)
		got = append(got, w.Code)
		if w.Code != http.StatusOK && strings.Contains(w.Body.String(), okBody) {
			t.Errorf("handler was called for a request rejected with status %d", w.Code)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s from %s with headers %v: got statuses %v, want %v", r.URL.Path, r.RemoteAddr, r.Header, got, want)
	}
}

// assertLimitHeaders checks that the Retry-After and rate limit headers of w are exactly want, in any order.
func assertLimitHeaders(t *testing.T, w *httptest.ResponseRecorder, want ...string) {
	t.Helper()
	var got []string
	for name, values := range w.Result().Header {
		if name == "Retry-After" || strings.Contains(name, "Ratelimit") {
			got = append(got, name+": "+strings.Join(values, " | "))
		}
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("status %d: got headers %q, want %q", w.Code, got, want)
	}
}

// assertFourPreflightPairs sends pairs of a preflight and a PUT, as a browser does, and checks that exactly 4 are allowed.
func assertFourPreflightPairs(t *testing.T, h http.Handler, headerLines ...string) {
	t.Helper()
	for _, want := range []int{200, 200, 200, 200, 429} {
		assertStatuses(t, h, newPreflightRequest(headerLines...), want)
		assertStatuses(t, h, setMethod(http.MethodPut, newRequest("/", headerLines...)), want)
	}
}

// flushResponse flushes w through http.Flusher, and fails the test if w does not implement it.
func flushResponse(t *testing.T, w io.Writer) {
	t.Helper()
	flusher, ok := w.(http.Flusher)
	if !ok {
		t.Errorf("%T does not implement http.Flusher", w)
		return
	}
	flusher.Flush()
}

// sendOverTCP sends one request to a loopback server, and returns when its handler has exited.
// The handler may call disconnect, which closes the client's connection.
func sendOverTCP(t *testing.T, newHandler func(disconnect func()) http.Handler) {
	t.Helper()
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	h, handlerDone := newHandler(disconnect), make(chan error)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(handlerDone)
		h.ServeHTTP(w, r)
	}))
	defer server.Close()
	r := assert.For(t).Must(http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil))
	r.Close = true // otherwise a response with no body leaves the connection open for reuse
	resp, err := server.Client().Do(r)
	if err == nil {
		defer resp.Body.Close()
	}
	_ = limitertest.Await(t, handlerDone)
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// newEchoTransport returns a RoundTripper whose responses have the given status and the request's headers.
func newEchoTransport(status int) roundTripperFunc {
	return func(r *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Header: r.Header, Body: http.NoBody}, nil
	}
}
