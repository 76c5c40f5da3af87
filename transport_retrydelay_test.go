package ratelimiter_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// newJSONResponse returns a response from a GraphQL endpoint, with an unknown ContentLength.
func newJSONResponse(status int, body io.Reader, lines ...string) *http.Response {
	return &http.Response{
		StatusCode: status, Header: parseHeaderLines(append(lines, "Content-Type: application/json; charset=utf-8")...),
		Body: io.NopCloser(body), ContentLength: -1, Request: newRequest("http://a.test/admin/api/graphql.json"),
	}
}

const (
	maxRetryDelay = 366 * 24 * time.Hour
	// dateHeaderLine is Unix time 1,700,000,000. That is far from the local clock, so a case
	// passes only if its delay is computed relative to the Date header.
	dateHeaderLine = "Date: Tue, 14 Nov 2023 22:13:20 GMT"
)

// In retryDelayHeaderCases, " | " separates the header lines.
var retryDelayHeaderCases = []struct {
	status      int
	lines, want string
}{
	{429, "Retry-After: 29.5", "29.5s"},
	{403, "Retry-After: 60", "1m"},
	{418, "Retry-After: 60", "1m"},
	{529, "Retry-After: 2.0", "2s"},
	{429, "Retry-After: 30, 30", "30s"},
	{429, "Retry-After: 5 | Retry-After: 30", "30s"},
	{429, "Retry-After: 30s", "30s"},
	{429, "Retry-After: 1700000030", "30s"},
	{429, "Retry-After: 1700000030000", "30s"},
	{429, "Retry-After: 1699999990", "0s"},
	{429, "Retry-After: Tue, 14 Nov 2023 22:13:50 UTC", "30s"},
	{429, "Retry-After: Tue, 14 Nov 2023 23:13:50 +0100", "30s"},
	{429, "Retry-After: 2023-11-14T22:13:50.5Z", "30.5s"},
	{429, "Retry-After-Ms: 1500 | Retry-After: 2", "1.5s"},
	{429, "Retry-After-Ms: soon | Retry-After: 2", "2s"},
	{503, "x-ms-retry-after-ms: 250", "250ms"},
	{429, "X-Rate-Limit-Retry-After-Seconds: 7", "7s"},
	{429, "Retry-After: 30 | Age: 10", "20s"},
	{403, "Retry-After: 60 | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1700003000", "1m"},
	{429, "Retry-After: soon | RateLimit-Remaining: 0 | RateLimit-Reset: 9", "9s"},

	// An exhausted window, with any status.
	{200, `RateLimit: "api";r=0;t=36`, "36s"},
	{200, `RateLimit: "burst";r=0;t=5, "day";r=9;t=600 | RateLimit: hour; t=50; r=0; pk=:YQ==:`, "50s"},
	{200, "RateLimit: limit=10, remaining=0, reset=5", "5s"},
	{404, "RateLimit-Remaining: 0 | RateLimit-Reset: 9", "9s"},
	{200, "RateLimit-Remaining: 0 | RateLimit-Reset: 1700000009", "9s"},
	{403, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1700000600", "10m"},
	{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1700000001500", "1.5s"},
	{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1700000001500000000", "1.5s"},
	{200, "X-RateLimit-Remaining: 0.0 | X-RateLimit-Reset: 240", "4m"},
	{200, "X-RateLimit-Remaining: 0;w=60 | X-RateLimit-Reset: 2023-11-14T22:14Z", "40s"},
	{200, "X-Rate-Limit-Remaining: 0 | X-Rate-Limit-Reset: 1700000900", "15m"},
	{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1700000002.123 | X-RateLimit-Reset-After: 1.25", "1.25s"},
	{200, "x-ratelimit-remaining-requests: 0 | x-ratelimit-reset-requests: 20ms | x-ratelimit-remaining-tokens: 9 | x-ratelimit-reset-tokens: 6m0s", "20ms"},
	{429, "x-ratelimit-remaining-requests: 0 | x-ratelimit-reset-requests: 1s | x-ratelimit-remaining-tokens: 0 | x-ratelimit-reset-tokens: 6m0s", "6m"},
	{200, "anthropic-ratelimit-input-tokens-remaining: 0 | anthropic-ratelimit-input-tokens-reset: 2023-11-14T22:13:32Z", "12s"},
	{200, "X-Shopify-Shop-Api-Call-Limit: 40/40", "500ms"},
	{429, "X-RateLimit-Reset-Ms: 1500", "1.5s"},
	{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset-After-Ms: 1500", "1.5s"},
	{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset-Ms: 1700000001500", "1.5s"},
	{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset-Seconds: 7", "7s"},
	{429, "X-RateLimit-Remaining: 5 | X-RateLimit-Reset-Seconds: 7", "0s"},
	{200, "X-RateLimit-Remaining-Second: 0 | X-RateLimit-Reset-Second: 1", "1s"},
	{200, "X-RateLimit-Remaining-Seconds: 0 | X-RateLimit-Reset-Seconds: 1", "1s"},
	{429, "X-Contentful-RateLimit-Reset: 3", "3s"},
	{429, "Stripe-Rate-Limited-Reason: global-rate", "1s"},
	{429, "X-GitHub-Request-Id: 1 | X-RateLimit-Remaining: 4000 | X-RateLimit-Reset: 1700003000", "1m"},

	// A window that has remaining capacity, or has already reset.
	{200, `RateLimit: "api";r=1;t=36`, "0s"},
	{200, `RateLimit: "a\";r=0;t=9, b";r=1;t=36`, "0s"},
	{200, "RateLimit: limit=10, remaining=3, reset=5", "0s"},
	{429, "RateLimit-Remaining: 3 | RateLimit-Reset: 9 | RateLimit-ResetTime: Tue, 14 Nov 2023 22:13:50 GMT", "0s"},
	{200, "x-ratelimit-remaining-tokens: -1 | x-ratelimit-reset-tokens: 60", "0s"},
	{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1372700873", "0s"},
	{200, "X-RateLimit-Reset: 60", "0s"},
	{200, "X-Shopify-Shop-Api-Call-Limit: 39/40", "0s"},

	// Unrelated to rate limits.
	{403, "X-GitHub-Request-Id: 1 | X-RateLimit-Remaining: 4999 | X-RateLimit-Reset: 1700003000", "0s"},
	{429, "Stripe-Should-Retry: true", "0s"},
	{202, "Retry-After: 30", "0s"},
	{301, "Retry-After: 30", "0s"},
	{401, "Retry-After: 30", "0s"},
	{413, "Retry-After: 30", "0s"},

	// Out of range or malformed.
	{429, "Retry-After: 999999999", maxRetryDelay.String()},
	{429, "Retry-After-Ms: 99999999999999999999999999", maxRetryDelay.String()},
	{200, `RateLimit: "api";r=0;t=99999999999999999999999999`, maxRetryDelay.String()},
	{429, "Retry-After: NaN | Retry-After: Inf | Retry-After: 1e9 | Retry-After: 0x10 | Retry-After: -5s", "0s"},
	{200, "X-RateLimit-Remaining: none | X-RateLimit-Reset: 60", "0s"},
	{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 0001-01-01T00:00:00Z | Age: 5", "0s"},
	{200, "X-Shopify-Shop-Api-Call-Limit: 0/0", "0s"},
}

func TestRetryDelay_Headers(t *testing.T) {
	for _, tc := range retryDelayHeaderCases {
		resp := &http.Response{StatusCode: tc.status, Header: parseHeaderLines(append(strings.Split(tc.lines, " | "), dateHeaderLine)...)}
		assert.Equal(t, fmt.Sprint(tc.status, " ", tc.lines), ratelimiter.RetryDelay(resp), assert.For(t).Must(time.ParseDuration(tc.want)))
	}
	assert.Equal(t, "nil response", ratelimiter.RetryDelay(nil), 0)
}

const shopifyCostJSON = `"extensions": {"cost": {"requestedQueryCost": 152, "throttleStatus": {"maximumAvailable": 1000, "currentlyAvailable": 52, "restoreRate": 50}}}`

var retryDelayBodyCases = []struct {
	status int
	body   string
	want   time.Duration
}{
	{429, `{"message": "You are being rate limited.", "retry_after": 1.25, "global": true}`, 1250 * time.Millisecond},
	{429, `{"error": "Too many requests", "retry_after_ms": 2000}`, 2 * time.Second},
	{429, `{"ok": false, "parameters": {"retry_after": 35}}`, 35 * time.Second},
	{429, `{"error": {"code": 429, "details": [{"violations": []}, {"retryDelay": "37s"}]}}`, 37 * time.Second},
	{429, `{"error": {"message": "Rate limit reached. Please try again in 1m2.5s. Visit"}}`, 62500 * time.Millisecond},
	{403, `{"message": "You have exceeded a secondary rate limit."}`, time.Minute},
	{200, `{"errors": [{"extensions": {"code": "THROTTLED"}}], ` + shopifyCostJSON + `}`, 2 * time.Second},
	{429, `{"retry_after": 1e300}`, maxRetryDelay},

	{200, `{"data": {}, ` + shopifyCostJSON + `}`, 0},
	{200, `{"errors": [{"extensions": {"code": "THROTTLED"}}]}`, 0},
	{200, `{"retry_after": 5}`, 0},
	{429, `{"error": {"message": "You exceeded your current quota.", "code": "insufficient_quota"}}`, 0},
	{403, `{"message": "Resource not accessible by integration"}`, 0},
	{429, `{"retry_after": -5}`, 0},
	{429, `{"retry_after": 5`, 0},
	{429, ``, 0},
	{200, `{"data": "` + strings.Repeat("x", 100_000) + `"}`, 0},
}

func TestRetryDelay_ParsesAndPreservesBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, tc := range retryDelayBodyCases {
			resp, name := newJSONResponse(tc.status, strings.NewReader(tc.body)), fmt.Sprintf("%d %.80s", tc.status, tc.body)
			assert.Equal(t, name, ratelimiter.RetryDelay(resp), tc.want)
			assert.Equal(t, name+", second call", ratelimiter.RetryDelay(resp), tc.want)
			assert.ErrorIs(t, iotest.TestReader(resp.Body, []byte(tc.body)), nil)
		}
	})
}

func TestRetryDelay_ParsesAndPreservesGzipBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var compressed bytes.Buffer
		w := gzip.NewWriter(&compressed)
		assert.ErrorIs(t, errors.Join(assert.ErrorOf(io.WriteString(w, `{"retry_after": 5}`)), w.Close()), nil)
		resp := newJSONResponse(429, bytes.NewReader(compressed.Bytes()), "Content-Encoding: gzip")
		assert.Equal(t, "delay", ratelimiter.RetryDelay(resp), 5*time.Second)
		assert.ErrorIs(t, iotest.TestReader(resp.Body, compressed.Bytes()), nil)
	})
}

func TestRetryDelay_StalledBodyTimesOutAndPreservesDataAndError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		time.AfterFunc(time.Hour, func() {
			_, _ = io.WriteString(w, `{"retry_`)
			w.CloseWithError(io.ErrUnexpectedEOF)
		})
		resp, start := newJSONResponse(429, r), time.Now()
		assert.Equal(t, "delay", ratelimiter.RetryDelay(resp), 0)
		assert.Equal(t, "elapsed time", time.Since(start), time.Second)
		body, err := io.ReadAll(resp.Body)
		assert.Equal(t, "body", string(body), `{"retry_`)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

func FuzzRetryDelay(f *testing.F) {
	for _, tc := range retryDelayHeaderCases {
		f.Add(tc.status, tc.lines+" | "+dateHeaderLine, "")
	}
	for _, tc := range retryDelayBodyCases {
		f.Add(tc.status, "", tc.body[:min(len(tc.body), 1000)])
	}
	f.Fuzz(func(t *testing.T, status int, lines, body string) {
		resp := newJSONResponse(status, strings.NewReader(body), strings.Split(lines, " | ")...)
		before := resp.Header.Clone()
		if delay := ratelimiter.RetryDelay(resp); delay < 0 || delay > maxRetryDelay {
			t.Errorf("got delay %v, want 0 to %v", delay, maxRetryDelay)
		}
		assert.Equal(t, "body", string(assert.For(t).Must(io.ReadAll(resp.Body))), body)
		assert.Equal(t, "headers are unchanged", reflect.DeepEqual(resp.Header, before), true)
	})
}
