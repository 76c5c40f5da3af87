package ratelimiter_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func recordWriteDenied(accept string, delay time.Duration, err error) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	ratelimiter.WriteDenied(w, newRequest("/", "Accept: "+accept), ratelimiter.Result{RetryAfter: delay}, err)
	return w
}

func TestWriteDenied_ResponseForEachOutcome(t *testing.T) {
	for _, tc := range []struct {
		delay              time.Duration
		err                error
		status             int
		retryAfter, detail string
	}{
		{0, nil, 429, "1", "1 second."},
		{time.Second + 1, nil, 429, "2", "2 seconds."},
		{121 * time.Second, nil, 429, "121", "3 minutes."},
		{24 * time.Hour, nil, 429, "86400", "24 hours."},
		{math.MaxInt64, nil, 429, "31622400", "366 days."},
		{0, fmt.Errorf("wrapped: %w", ratelimiter.ErrCostTooHigh), 429, "", "costs more"},
		{0, ratelimiter.ErrInvalidKey, 400, "", "identify"},
		{0, ratelimiter.ErrStoreUnavailable, 503, "1", "moment"},
		{0, ratelimiter.ErrOverloaded, 503, "1", "moment"},
		{time.Hour, context.Canceled, 503, "1", "moment"},
	} {
		w := recordWriteDenied("application/json", tc.delay, tc.err)
		var problem struct {
			Type, Title, Detail string
			Status              int
		}
		if err := json.Unmarshal(w.Body.Bytes(), &problem); err != nil {
			t.Fatal(err)
		}
		if w.Code != tc.status || w.Header().Get("Retry-After") != tc.retryAfter || w.Header().Get("Cache-Control") != "no-store" ||
			problem.Status != tc.status || problem.Title != http.StatusText(tc.status) ||
			!strings.Contains(problem.Detail, tc.detail) {
			t.Errorf("%+v: got %d, %v, %s", tc, w.Code, w.Header(), w.Body)
		}
	}
}

func TestWriteDenied_ContentNegotiation(t *testing.T) {
	for _, format := range []struct {
		contentType, text string
		accepts           []string
	}{
		{"application/problem+json", `"status":429`, []string{
			"application/json", "application/problem+json", "Application/JSON; charset=utf-8", "application/json, text/plain, */*",
			"text/html;q=0.5, application/json", "*/*, application/json",
		}},
		{"text/html; charset=utf-8", "<h1>Too Many Requests</h1>", []string{
			"text/html", "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,*/*;q=0.8", "application/json;q=0, text/html",
		}},
		{"text/plain; charset=utf-8", "429 Too Many Requests. Try again in 40 seconds.\n", []string{
			"", "*/*", "text/plain", "image/png", "text/html;q=0", "*/*, text/html;q=0.1", ";;,=/", strings.Repeat(",", 1<<20),
		}},
	} {
		for _, accept := range format.accepts {
			w := recordWriteDenied(accept, 40*time.Second, nil)
			if w.Header().Get("Content-Type") != format.contentType || !strings.Contains(w.Body.String(), format.text) {
				t.Errorf("%.80q: got %v, %s", accept, w.Header(), w.Body)
			}
		}
	}
}

func TestWriteDenied_ReflectsNoClientInput(t *testing.T) {
	const marker = "zqxmark"
	assertNoMarker := func(w *httptest.ResponseRecorder, status int) {
		t.Helper()
		if response := fmt.Sprint(w.Header(), w.Body); w.Code != status || strings.Contains(strings.ToLower(response), marker) {
			t.Errorf("got status %d, want %d and no marker in the response: %s", w.Code, status, response)
		}
	}
	for _, accept := range []string{"text/html;x=" + marker, "application/" + marker + "+json", marker} {
		for style := range ratelimiter.HeadersXRateLimit + 1 {
			h := wrapWithHeaders(t, style, newQuotaFormConfig(limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "q", newHourlyRule(1))), okHandler)
			newMarkedRequest := func(user string) *http.Request {
				return newRequest("http://"+marker+".test/"+marker+"?"+marker, "User: "+user, "Accept: "+accept, "RateLimit: "+marker, "X-Forwarded-For: "+marker)
			}
			assertNoMarker(serveRequest(h, newMarkedRequest(marker)), 200)
			assertNoMarker(serveRequest(h, newMarkedRequest(marker)), 429)
			assertNoMarker(serveRequest(h, newMarkedRequest(strings.Repeat(marker, 100))), 400)
		}
		assertNoMarker(recordWriteDenied(accept, 0, errors.New(marker)), 503)
	}
}

func TestWriteDenied_ProblemCodeAndViolatedPolicy(t *testing.T) {
	type problem struct {
		Type, Code string
		Violated   []string `json:"violated-policies"`
	}
	newExceededProblem := func(code, policy string) problem {
		return problem{"https://iana.org/assignments/http-problem-types#quota-exceeded", code, []string{policy}}
	}
	rl, stopped := limitertest.Open(t, "memory://"), limitertest.Open(t, "memory://")
	assert.ErrorIs(t, stopped.Shutdown(t.Context()), nil)
	newConfig := func(name string, rules ...ratelimiter.Rule) ratelimiter.MiddlewareConfig {
		return newQuotaFormConfig(limitertest.NewQuota(t, rl, name, rules...))
	}
	blocked, perMinute := newConfig("blocked", newHourlyRule(5)), ratelimiter.Rule{Limit: 1, Window: time.Minute}
	assert.ErrorIs(t, blocked.Quota.Block(t.Context(), "user1", time.Hour), nil)
	for _, tc := range []struct {
		handler http.Handler
		want    problem
	}{
		{wrapHandler(t, newInlineConfig(rl, 1, time.Hour), okHandler), newExceededProblem("over_limit", "default")},
		{wrapHandler(t, newConfig(`"café" <b>`, newHourlyRule(1)), okHandler), newExceededProblem("over_limit", `"café" <b>`)},
		{wrapHandler(t, newConfig("two-rules", newHourlyRule(9), perMinute), okHandler), newExceededProblem("over_limit", "two-rules")},
		{newDraft10Handler(t, newConfig("api", newHourlyRule(9), perMinute).Quota), newExceededProblem("over_limit", "api-2")},
		{newDraft10Handler(t, newConfig("login", ratelimiter.Rule{Limit: 1, Window: time.Hour, Lockout: 2 * time.Hour}).Quota), newExceededProblem("locked_out", "login")},
		{wrapHandler(t, blocked, okHandler), newExceededProblem("blocked", "blocked")},
		{
			wrapHandler(t, newChargesConfig(ratelimiter.Charge{Quota: newConfig("small", newHourlyRule(1)).Quota, Key: "k", N: 2}), okHandler),
			newExceededProblem("cost_too_high", "small"),
		},
		{wrapHandler(t, newChargesConfig(ratelimiter.Charge{Quota: blocked.Quota, N: 1}), okHandler), problem{Type: "about:blank", Code: "invalid_key"}},
		{wrapHandler(t, newChargesConfig(ratelimiter.Charge{Quota: blocked.Quota, Key: "k"}), okHandler), problem{Type: "about:blank", Code: "bad_charges"}},
		{wrapHandler(t, newInlineConfig(stopped, 1, time.Hour), okHandler), problem{Type: "about:blank", Code: "unavailable"}},
	} {
		r := newRequest("/", "User: user1", "Accept: application/json")
		serveRequest(tc.handler, r)
		var got problem
		assert.ErrorIs(t, json.Unmarshal(serveRequest(tc.handler, r).Body.Bytes(), &got), nil)
		assert.Equal(t, "problem", fmt.Sprintf("%q", got), fmt.Sprintf("%q", tc.want))
	}
}
