package ratelimiter_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// measureRoundTrip sends r, closes the response body, and returns the elapsed time.
func measureRoundTrip(t testing.TB, transport http.RoundTripper, r *http.Request) time.Duration {
	t.Helper()
	start := time.Now()
	_ = assert.For(t).Must(transport.RoundTrip(r)).Body.Close()
	return time.Since(start)
}

func TestTransport_ThrottlesPerKey(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q := limitertest.NewQuota(t, rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 1, Window: time.Second})
		byHost, byUser := &ratelimiter.Transport{Quota: q, Base: newEchoTransport(200)}, &ratelimiter.Transport{Quota: q, Base: newEchoTransport(200), KeyFunc: readUserHeader}
		for i, tc := range []struct {
			transport *ratelimiter.Transport
			request   *http.Request
			wait      time.Duration
		}{
			{byHost, newRequest("http://a.test/1"), 0},
			{byHost, newRequest("http://b.test/1"), 0},
			{byHost, newRequest("http://A.test/2"), time.Second},
			{byUser, newRequest("http://a.test/", "User: user1"), 0},
			{byUser, newRequest("http://c.test/", "User: user1"), time.Second},
		} {
			if got := measureRoundTrip(t, tc.transport, tc.request); got != tc.wait {
				t.Errorf("request %d waited %v, want %v", i, got, tc.wait)
			}
		}
	})
}

func TestTransport_PausesForRetryAfter(t *testing.T) {
	// The fake clock starts at midnight on 1 January 2000.
	for _, tc := range []struct {
		status           int
		retryAfter, date string
		maxPause, want   time.Duration
	}{
		{429, "30", "", 0, 30 * time.Second},
		{503, " 30 ", "", 0, 30 * time.Second},
		{429, "Sat, 01 Jan 2000 00:02:00 GMT", "", 0, 2 * time.Minute},
		{429, "Saturday, 01-Jan-00 00:02:00 GMT", "", 0, 2 * time.Minute},
		{429, "Sat Jan  1 00:02:00 2000", "", 0, 2 * time.Minute},
		{429, "Fri, 31 Dec 1999 12:00:45 GMT", "Fri, 31 Dec 1999 12:00:00 GMT", 0, 45 * time.Second},
		{429, "30", "", 5 * time.Second, 5 * time.Second},
		{429, "7200", "", 0, time.Hour},
		{429, "7200", "", 3 * time.Hour, 2 * time.Hour},
		{429, strings.Repeat("9", 30), "", 0, time.Hour},
		{429, "Fri, 31 Dec 9999 00:00:00 GMT", "", 0, time.Hour},
		{429, "Fri, 31 Dec 1999 00:00:00 GMT", "", 0, 0},
		{429, "", "", 0, 0},
		{429, "0", "", 0, 0},
		{429, "-5", "", 0, 0},
		{429, "soon", "", 0, 0},
		{200, "30", "", 0, 0},
		{500, "30", "", 0, 0},
	} {
		limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
			transport := &ratelimiter.Transport{Quota: limitertest.NewQuota(t, rl, "q", newHourlyRule(100)), Base: newEchoTransport(tc.status), MaxPause: tc.maxPause}
			first := measureRoundTrip(t, transport, newRequest("http://a.test/", "Retry-After: "+tc.retryAfter, "Date: "+tc.date))
			other := measureRoundTrip(t, transport, newRequest("http://b.test/"))
			if next := measureRoundTrip(t, transport, newRequest("http://a.test/")); first != 0 || other != 0 || next != tc.want {
				t.Errorf("%+v: got delays %v (first request), %v (other host) and %v (next request)", tc, first, other, next)
			}
		})
	}
}

// The slow request is sent before the other request sets a pause, and its response arrives afterwards.
func TestTransport_NeverShortensPause(t *testing.T) {
	runOnEachFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter, _ func(time.Duration)) {
		q := limitertest.NewQuota(t, rl, "q", newHourlyRule(100))
		for host, delays := range map[string][2]string{"a.test": {"600", "5"}, "b.test": {"5", "600"}} {
			sent, respond := make(chan struct{}), make(chan struct{})
			slow := &ratelimiter.Transport{Quota: q, Base: roundTripperFunc(func(r *http.Request) (*http.Response, error) {
				close(sent)
				<-respond
				return newEchoTransport(429)(r)
			})}
			var slowRequest sync.WaitGroup
			slowRequest.Go(func() { measureRoundTrip(t, slow, newRequest("http://"+host, "Retry-After: "+delays[1])) })
			<-sent
			measureRoundTrip(t, &ratelimiter.Transport{Quota: q, Base: newEchoTransport(429)}, newRequest("http://"+host, "Retry-After: "+delays[0]))
			close(respond)
			slowRequest.Wait()
			if res := assert.For(t).Must(q.Peek(t.Context(), host)); res.Reason != ratelimiter.Blocked || res.RetryAfter != 10*time.Minute {
				t.Errorf("after Retry-After values %v: got %+v, want Blocked for 10m", delays, res)
			}
		}
	})
}

func TestTransport_PausesLocallyDuringOutage(t *testing.T) {
	server := testserver.Start(t)
	q := assert.For(t).Must(limitertest.Open(t, server.URL()).NewQuota("q", ratelimiter.QuotaConfig{
		Rules: []ratelimiter.Rule{newHourlyRule(100)}, OnStoreError: ratelimiter.StorageMemoryFallback,
	}))
	server.Kill()
	measureRoundTrip(t, &ratelimiter.Transport{Quota: q, Base: newEchoTransport(503)}, newRequest("http://a.test", "Retry-After: 600"))
	if res := assert.For(t).Must(q.Peek(t.Context(), "a.test")); res.Reason != ratelimiter.Blocked {
		t.Errorf("Peek: got %+v, want Blocked", res)
	}
}

type closeCountingBody struct {
	io.Reader
	closeCount int
}

func (b *closeCountingBody) Close() error { b.closeCount++; return nil }

func TestTransport_ClosesBodyOfUnsentRequest(t *testing.T) {
	server := testserver.Start(t)
	q := limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "q", newHourlyRule(1))
	unavailable := limitertest.NewQuota(t, limitertest.Open(t, server.URL()), "q", newHourlyRule(1))
	server.Kill()
	assert.For(t).Must(q.Allow(t.Context(), "a.test"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for cause, transport := range map[string]ratelimiter.Transport{
		"Quota must not be nil":                 {},
		"at least 1":                            {Quota: q, Cost: func(*http.Request) int64 { return 0 }},
		"MaxPause":                              {Quota: q, MaxPause: -1},
		ratelimiter.ErrInvalidKey.Error():       {Quota: q, KeyFunc: readUserHeader},
		context.DeadlineExceeded.Error():        {Quota: q},
		ratelimiter.ErrStoreUnavailable.Error(): {Quota: unavailable},
	} {
		transport.Base = newEchoTransport(200)
		body := &closeCountingBody{Reader: strings.NewReader("x")}
		resp, err := transport.RoundTrip(assert.For(t).Must(http.NewRequestWithContext(ctx, http.MethodPost, "http://a.test", body)))
		if resp != nil || err == nil || !strings.Contains(err.Error(), cause) || body.closeCount != 1 {
			t.Errorf("got error %v and %d calls to Close, want an error containing %q and 1 call", err, body.closeCount, cause)
		}
	}
}

func TestTransport_ReturnsBaseError(t *testing.T) {
	transport := &ratelimiter.Transport{
		Quota: limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "q", newHourlyRule(1)),
		Base:  roundTripperFunc(func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF }),
	}
	if _, err := transport.RoundTrip(newRequest("http://a.test")); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got error %v, want io.ErrUnexpectedEOF", err)
	}
}

func TestTransport_ChargesRequestCost(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		transport := &ratelimiter.Transport{
			Quota: limitertest.NewQuota(t, rl, "q", ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 10, Window: 10 * time.Second}),
			Cost:  func(r *http.Request) int64 { return int64(len(readUserHeader(r))) },
			Base:  newEchoTransport(200),
		}
		assert.Equal(t, "delay for a cost of 8", measureRoundTrip(t, transport, newRequest("http://a.test", "User: 12345678")), 0)
		assert.Equal(t, "delay for a further cost of 5", measureRoundTrip(t, transport, newRequest("http://a.test", "User: 12345")), 3*time.Second)
		assert.ErrorIs(t, assert.ErrorOf(transport.RoundTrip(newRequest("http://a.test", "User: 12345678901"))), ratelimiter.ErrCostTooHigh)
	})
}

func TestTransport_PauseFuncOverridesRetryDelayAndIsCapped(t *testing.T) {
	for requested, want := range map[time.Duration]time.Duration{-1: 0, 0: 0, 1: time.Millisecond, time.Minute: time.Minute, math.MaxInt64: time.Hour} {
		limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
			transport := &ratelimiter.Transport{
				Quota: limitertest.NewQuota(t, rl, "q", newHourlyRule(100)), Base: newEchoTransport(429),
				Pause: func(*http.Response) time.Duration { return requested },
			}
			measureRoundTrip(t, transport, newRequest("http://a.test", "Retry-After: 600"))
			assert.Equal(t, requested.String(), measureRoundTrip(t, transport, newRequest("http://a.test")), want)
		})
	}
}

func newConcurrencyTransport(t testing.TB, rl *ratelimiter.RateLimiter, base roundTripperFunc) *ratelimiter.Transport {
	rule := ratelimiter.Rule{Algorithm: ratelimiter.Concurrency, Limit: 1, Window: time.Minute}
	return &ratelimiter.Transport{Quota: limitertest.NewQuota(t, rl, "permits", rule), Base: base}
}

func assertPermitAvailable(t *testing.T, transport *ratelimiter.Transport, want bool) {
	t.Helper()
	r := limitertest.Reserve(t, transport.Quota, "a.test", 1)
	assert.Equal(t, "permit available", r.Allowed, want)
	assert.ErrorIs(t, r.Cancel(t.Context()), nil)
}

func TestTransport_HoldsPermitUntilBodyClose(t *testing.T) {
	runOnEachFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter, _ func(time.Duration)) {
		transport := newConcurrencyTransport(t, rl, newEchoTransport(200))
		ctx, cancel := context.WithCancel(t.Context())
		first := assert.For(t).Must(transport.RoundTrip(newRequest("http://a.test").WithContext(ctx)))
		assertPermitAvailable(t, transport, false)
		cancel()
		assert.ErrorIs(t, first.Body.Close(), nil)
		assertPermitAvailable(t, transport, true)

		second := assert.For(t).Must(transport.RoundTrip(newRequest("http://a.test")))
		defer second.Body.Close()
		assert.ErrorIs(t, first.Body.Close(), nil) // a second Close releases no permit
		assertPermitAvailable(t, transport, false)
	})
}

func TestTransport_HoldsPermitLongerThanWindow(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		transport := newConcurrencyTransport(t, rl, newEchoTransport(200))
		first := assert.For(t).Must(transport.RoundTrip(newRequest("http://a.test")))
		time.AfterFunc(5*time.Minute, func() { _ = first.Body.Close() })
		waited := measureRoundTrip(t, transport, newRequest("http://a.test"))
		assert.Equal(t, "delay", waited.Truncate(2*time.Second), 5*time.Minute)
	})
}

func TestTransport_PausesConcurrencyQuota(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		transport := newConcurrencyTransport(t, rl, newEchoTransport(429))
		measureRoundTrip(t, transport, newRequest("http://a.test", "Retry-After: 30"))
		assert.Equal(t, "delay", measureRoundTrip(t, transport, newRequest("http://a.test")), 30*time.Second)
	})
}

func TestTransport_ReleasesPermitOnErrorOrPanic(t *testing.T) {
	transport := newConcurrencyTransport(t, limitertest.Open(t, "memory://"), func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF })
	assert.ErrorIs(t, assert.ErrorOf(transport.RoundTrip(newRequest("http://a.test"))), io.ErrUnexpectedEOF)
	assertPermitAvailable(t, transport, true)

	transport.Base = roundTripperFunc(func(*http.Request) (*http.Response, error) { panic("test panic") })
	defer func() {
		assert.Equal(t, "panic propagated", recover() != nil, true)
		assertPermitAvailable(t, transport, true)
	}()
	measureRoundTrip(t, transport, newRequest("http://a.test"))
}

func TestTransport_PermitCostAboveLimitFailsImmediately(t *testing.T) {
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		transport := newConcurrencyTransport(t, rl, newEchoTransport(200))
		transport.Cost = func(*http.Request) int64 { return 2 }
		assert.ErrorIs(t, assert.ErrorOf(transport.RoundTrip(newRequest("http://a.test"))), ratelimiter.ErrCostTooHigh)
	})
}

func TestTransport_UpgradeBodyIsWritable(t *testing.T) {
	clientConn, serverConn := net.Pipe()
	transport := newConcurrencyTransport(t, limitertest.Open(t, "memory://"), func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: clientConn}, nil
	})
	body, ok := assert.For(t).Must(transport.RoundTrip(newRequest("http://a.test"))).Body.(io.ReadWriteCloser)
	if !ok {
		t.Fatal("response body does not implement io.Writer")
	}
	closed := limitertest.RunAsync(func() error { return errors.Join(assert.ErrorOf(io.WriteString(body, "hello")), body.Close()) })
	assert.Equal(t, "sent", string(assert.For(t).Must(io.ReadAll(serverConn))), "hello")
	assert.ErrorIs(t, limitertest.Await(t, closed), nil)
	assertPermitAvailable(t, transport, true)
}

// minRequestedDelay is the lower bound of the delay that each test server requests.
const minRequestedDelay = 2 * time.Second

// writeJSON writes a response with a JSON body. Each header line has the form "Name: value".
func writeJSON(w http.ResponseWriter, status int, body string, lines ...string) {
	maps.Copy(w.Header(), parseHeaderLines(append(lines, "Content-Type: application/json")...))
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

// vendorResponses request a delay in the format of each vendor. reset is a whole second, at least minRequestedDelay from now.
var vendorResponses = map[string]func(w http.ResponseWriter, reset time.Time){
	"GitHub, exhausted": func(w http.ResponseWriter, reset time.Time) {
		writeJSON(w, 403, `{"message": "API rate limit exceeded"}`, "x-ratelimit-remaining: 0", fmt.Sprint("x-ratelimit-reset: ", reset.Unix()))
	},
	"GitHub, secondary": func(w http.ResponseWriter, reset time.Time) {
		writeJSON(w, 403, `{"message": "You have exceeded a secondary rate limit."}`,
			"retry-after: 2", "x-ratelimit-remaining: 4000", fmt.Sprint("x-ratelimit-reset: ", reset.Unix()+3000))
	},
	"OpenAI": func(w http.ResponseWriter, _ time.Time) {
		writeJSON(w, 429, `{"error": {"code": "rate_limit_exceeded"}}`,
			"x-ratelimit-remaining-requests: 59", "x-ratelimit-reset-requests: 50m0s", "x-ratelimit-remaining-tokens: 0", "x-ratelimit-reset-tokens: 2s")
	},
	"Anthropic, last request": func(w http.ResponseWriter, reset time.Time) {
		writeJSON(w, 200, `{"type": "message"}`,
			"anthropic-ratelimit-requests-remaining: 0", "anthropic-ratelimit-requests-reset: "+reset.UTC().Format(time.RFC3339))
	},
	"Anthropic, overloaded": func(w http.ResponseWriter, _ time.Time) { writeJSON(w, 529, `{"type": "error"}`, "retry-after: 2") },
	"Discord, last request": func(w http.ResponseWriter, reset time.Time) {
		writeJSON(w, 200, `{}`, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset-After: 2.001", fmt.Sprintf("X-RateLimit-Reset: %d.123", reset.Unix()))
	},
	"Discord, body": func(w http.ResponseWriter, _ time.Time) { writeJSON(w, 429, `{"retry_after": 2.01, "global": true}`) },
	"Shopify, REST": func(w http.ResponseWriter, _ time.Time) {
		writeJSON(w, 429, `{"errors": "Exceeded 2 calls per second"}`, "Retry-After: 2.0", "X-Shopify-Shop-Api-Call-Limit: 40/40")
	},
	"Shopify, GraphQL": func(w http.ResponseWriter, _ time.Time) {
		writeJSON(w, 200, `{"errors": [{"extensions": {"code": "THROTTLED"}}], `+shopifyCostJSON+`}`)
	},
}

var headerStylesByName = map[string]ratelimiter.HeaderStyle{
	"Draft10": ratelimiter.HeadersDraft10, "Draft6": ratelimiter.HeadersDraft6, "XRateLimit": ratelimiter.HeadersXRateLimit,
}

// newLimitedUpstream returns a handler that responds with status 200, wrapped in Middleware.
func newLimitedUpstream(t testing.TB, rl *ratelimiter.RateLimiter, rule ratelimiter.Rule, style ratelimiter.HeaderStyle) http.Handler {
	return assert.For(t).Must(ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
		Quota: limitertest.NewQuota(t, rl, "served", rule), KeyFunc: func(*http.Request) string { return "all" }, Headers: style,
	}))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, 200, `{}`) }))
}

func TestTransport_PausesAllReplicas(t *testing.T) {
	t.Parallel()
	url := testserver.Start(t).URL()
	newReplica := func() *http.Client {
		q := limitertest.NewQuota(t, limitertest.Open(t, url), "api", newHourlyRule(100))
		return &http.Client{Transport: &ratelimiter.Transport{Quota: q}, Timeout: limitertest.WaitTimeout}
	}
	first, second := newReplica(), newReplica()

	servers := map[string]http.Handler{}
	for name, writeResponse := range vendorResponses {
		servers[name] = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			writeResponse(w, time.Now().Add(minRequestedDelay+time.Second).Truncate(time.Second))
		})
	}
	for name, style := range headerStylesByName {
		servers[name] = newLimitedUpstream(t, limitertest.Open(t, "memory://"), ratelimiter.Rule{Limit: 1, Window: minRequestedDelay}, style)
	}
	var subtests sync.WaitGroup // the subtests mostly sleep, so they run concurrently regardless of -parallel
	for name, h := range servers {
		subtests.Go(func() { t.Run(name, func(t *testing.T) { assertReplicasPause(t, h, first, second) }) })
	}
	subtests.Wait()
}

// assertReplicasPause serves the first replica's request with h, and checks that the next request of every replica is delayed.
func assertReplicasPause(t *testing.T, h http.Handler, replicas ...*http.Client) {
	arrivals, sentBody := make(chan time.Time, 10), make(chan string, 1)
	var responded atomic.Bool
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrivals <- time.Now()
		isLaterRequest := responded.Swap(true)
		if isLaterRequest {
			return
		}
		response := httptest.NewRecorder()
		h.ServeHTTP(response, r)
		sentBody <- response.Body.String()
		maps.Copy(w.Header(), response.Header())
		writeJSON(w, response.Code, response.Body.String())
	}))
	defer upstream.Close()
	getBody := func(client *http.Client) (string, error) {
		resp, err := client.Get(upstream.URL + "/graphql.json")
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		return string(body), err
	}

	assert.Equal(t, "response body", assert.For(t).Must(getBody(replicas[0])), <-sentBody)
	firstArrival := <-arrivals
	successCount := limitertest.RunParallel(len(replicas), func(i int) bool { return assert.ErrorOf(getBody(replicas[i])) == nil })
	assert.Equal(t, "successful later requests", successCount, len(replicas))
	assert.Equal(t, "received later requests", len(arrivals), len(replicas))
	for range len(arrivals) {
		const tolerance = 5 * time.Millisecond
		if waited := (<-arrivals).Sub(firstArrival); waited < minRequestedDelay-tolerance {
			t.Errorf("request arrived after %v, want at least %v", waited, minRequestedDelay)
		}
	}
}

// The client's quota is far above the server's limit, so only the response headers throttle the client.
func TestTransport_MiddlewareHeadersPreventRejections(t *testing.T) {
	for name, style := range headerStylesByName {
		for _, algorithm := range limitertest.Algorithms {
			limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
				server := newLimitedUpstream(t, rl, ratelimiter.Rule{Algorithm: algorithm, Limit: 3, Window: time.Minute}, style)
				transport := &ratelimiter.Transport{
					Quota: limitertest.NewQuota(t, rl, "api", newHourlyRule(1000)),
					Base: roundTripperFunc(func(r *http.Request) (*http.Response, error) {
						w := httptest.NewRecorder()
						server.ServeHTTP(w, r)
						assert.Equal(t, fmt.Sprint(name, " ", algorithm), w.Code, 200)
						return w.Result(), nil
					}),
				}
				var elapsed time.Duration
				for range 12 {
					elapsed += measureRoundTrip(t, transport, newRequest("http://a.test"))
				}
				if elapsed > 6*time.Minute {
					t.Errorf("%s %v: 12 requests at 3 per minute took %v, want at most 6m", name, algorithm, elapsed)
				}
			})
		}
	}
}
