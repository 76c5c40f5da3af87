package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestGateway_ReloadEnablesAndChangesBudgets(t *testing.T) {
	limits := recipetest.CopySample(t, "gateway-limits.json")
	recipetest.ReplaceInFile(t, limits, `"enabled": true`, `"enabled": false`)
	recipetest.ReplaceInFile(t, limits, `"per_address": 300`, `"per_address": 3`)
	s := startGateway(t, echoHeaders, "--http-ratelimiter="+limits, "VALKEY_URL="+testserver.Start(t).URL())
	get := func(int) recipetest.Response { return recipetest.Get(s.URL) }
	recipetest.AssertParallelStatuses(t, map[int]int{200: 10}, get)

	recipetest.ReplaceInFile(t, limits, `"enabled": false`, `"enabled": true`)
	s.Reload()
	recipetest.AssertParallelStatuses(t, map[int]int{200: 3, 429: 7}, get)

	recipetest.ReplaceInFile(t, limits, `"per_address": 3`, `"per_address": 5`)
	s.Reload()
	recipetest.AssertParallelStatuses(t, map[int]int{200: 2, 429: 8}, get)
}

func TestGateway_RejectsOpaqueRequestTarget(t *testing.T) {
	s := startGateway(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the backend got %s", r.RequestURI) })
	for _, target := range []string{"x:http://host/login", "http:login", "x:x://host/login?next=1"} {
		r := assert.For(t).Must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL, nil))
		r.URL.Opaque = target
		resp := assert.For(t).Must(http.DefaultClient.Do(r))
		assert.ErrorIs(t, resp.Body.Close(), nil)
		assert.Equal(t, target, resp.StatusCode, http.StatusBadRequest)
	}
}

func TestGateway_ShutdownDrainsInFlightRequest(t *testing.T) {
	release := make(chan struct{})
	arrived := make(chan struct{})
	s := startGateway(t, func(_ http.ResponseWriter, r *http.Request) {
		close(arrived)
		select {
		case <-release:
		case <-r.Context().Done():
		}
	})
	response := make(chan recipetest.Response, 1)
	go func() { response <- recipetest.Get(s.URL) }()
	select {
	case <-arrived:
	case got := <-response:
		t.Fatalf("the request did not reach the backend: %+v", got)
	}
	go func() { _ = s.Stop() }() // The cleanup checks the exit status.
	testserver.WaitUntil(t, recipetest.WaitTimeout, "readiness to fail", func() bool {
		return recipetest.Get(s.OpsURL+"/readyz").Status == 503
	})
	close(release)
	(<-response).AssertStatus(t, 200)
}

func TestGateway_RejectsInvalidSettings(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(echoHeaders))
	defer backend.Close()
	recipetest.AssertStartFails(t, "backend: is required")
	withPassword := strings.Replace(backend.URL, "//", "//user:not-for-logs@", 1)
	if out := recipetest.AssertStartFails(t, "no credentials", "--gateway.backend="+withPassword); strings.Contains(out, "not-for-logs") {
		t.Errorf("the password was printed:\n%s", out)
	}
	for want, edit := range map[string][2]string{
		"trusted_proxies":           {"[]", `["proxy"]`},
		"path: must start with /":   {"/login", "/api/*"},
		"pattern, query or escape":  {"/login", "/log%20in"},
		`method: "*" is not`:        {"POST", "*"},
		`method: "GET,POST" is not`: {"POST", "GET,POST"},
		`method: "PSOT" is not`:     {"POST", "PSOT"},
	} {
		settings := recipetest.CopySample(t, "gateway.json")
		recipetest.ReplaceInFile(t, settings, edit[0], edit[1])
		recipetest.AssertStartFails(t, want, "--gateway="+settings, "--gateway.backend="+backend.URL)
	}
}
