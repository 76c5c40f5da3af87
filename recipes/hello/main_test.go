package main

import (
	"net/http"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestMain(m *testing.M) { recipetest.Main(m, main) }

func TestHello_ReplicasShareLimit(t *testing.T) {
	shared := "LIMITER_URL=" + testserver.Start(t).URL()
	first, second := recipetest.StartWithoutHost(t, shared), recipetest.StartWithoutHost(t, shared)
	for _, url := range []string{first.URL, second.URL, first.URL} {
		recipetest.Get(url).AssertStatus(t, http.StatusOK)
	}
	recipetest.Get(second.URL).AssertStatus(t, http.StatusTooManyRequests)
}
