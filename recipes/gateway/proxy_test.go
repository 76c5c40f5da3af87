package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestProxy_KeepsHeadersOfBackend429(t *testing.T) {
	s := startGateway(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Remaining", "0")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	if got := recipetest.Get(s.URL).AssertStatus(t, 429).Header.Values("X-RateLimit-Remaining"); len(got) != 1 || got[0] != "0" {
		t.Errorf("X-RateLimit-Remaining is %q, want only the backend's 0", got)
	}
}

func assertForwarded(t *testing.T, got recipetest.Response, address, proto string) {
	t.Helper()
	if !strings.Contains(got.Body, "X-Forwarded-For: "+address+"\r\n") ||
		!strings.Contains(got.Body, "X-Forwarded-Proto: "+proto+"\r\n") || strings.Contains(got.Body, "198.51.100.") {
		t.Errorf("want only %s over %s; the backend got:\n%s", address, proto, got.Body)
	}
}

func TestProxy_IgnoresAndStripsForgedHeaders(t *testing.T) {
	s := startGateway(t, echoHeaders)
	forged := []string{"X-Forwarded-Proto: https", "Forwarded: for=198.51.100.1"}
	for _, name := range []string{"X-Forwarded-For", "X_Forwarded_For", "X-Forwarded-Host", "X-Real-IP", "True-Client-IP", "CF-Connecting-IP"} {
		forged = append(forged, name+": 198.51.100.1")
	}
	assertForwarded(t, recipetest.Get(s.URL, forged...), "127.0.0.1", "http")
	recipetest.AssertParallelStatuses(t, map[int]int{200: 10, 429: 5}, func(i int) recipetest.Response {
		return recipetest.Post(s.URL+"/login", "", fmt.Sprint("X-Forwarded-For: 198.51.100.", i))
	})
}

func TestProxy_UsesClientAddressFromTrustedProxy(t *testing.T) {
	settings := recipetest.CopySample(t, "gateway.json")
	recipetest.ReplaceInFile(t, settings, `"trusted_proxies": []`, `"trusted_proxies": ["127.0.0.1/32"]`)
	s := startGateway(t, echoHeaders, "--gateway="+settings)
	for _, client := range []string{"203.0.113.9", "2001:db8::1"} {
		assertForwarded(t, recipetest.Get(s.URL, "X-Forwarded-For: 198.51.100.1, "+client, "X-Forwarded-Proto: https"), client, "https")
		recipetest.AssertParallelStatuses(t, map[int]int{200: 10, 429: 5}, func(i int) recipetest.Response {
			return recipetest.Post(s.URL+"/login", "", fmt.Sprintf("X-Forwarded-For: 198.51.100.%d, %s", i, client))
		})
	}
}

func TestProxy_LargeBodyAndBackendFailure(t *testing.T) {
	s := startGateway(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/crash" {
			panic(http.ErrAbortHandler)
		}
		echoHeaders(w, r)
	})
	recipetest.Post(s.URL, strings.Repeat("x", 10<<20+1)).AssertStatus(t, 413)
	recipetest.Get(s.URL+"/crash").AssertStatus(t, 502)
}
