package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestMain(m *testing.M) { recipetest.Main(m, main) }

// echoHeaders responds with the request's headers as the body.
func echoHeaders(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("X-RateLimit-Limit", "7777")
	_ = r.Header.Write(w)
}

func startGateway(t *testing.T, backend http.HandlerFunc, args ...string) *recipetest.Server {
	t.Helper()
	server := httptest.NewServer(backend)
	t.Cleanup(server.Close)
	return recipetest.Start(t, append(args, "--gateway.backend="+server.URL)...)
}
