package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestMain(m *testing.M) { recipetest.Main(m, main) }

func TestGuide_LockoutReloadAndOutage(t *testing.T) {
	valkey, limits := testserver.Start(t), recipetest.CopyFile(t, "limits.json")
	app := recipetest.StartWithoutHost(t, "LIMITER_URL="+valkey.URL(), "-limits="+limits)
	signIn := func(email, password string) recipetest.Response {
		return recipetest.Post(app.URL+"/login", "email="+email+"&password="+password)
	}
	for _, variant := range []string{"user@example.com", "User@Example.com", "+user@example.com"} {
		signIn("user@example.com", "open-sesame").AssertStatus(t, http.StatusOK)
		signIn(variant, "guess").AssertStatus(t, http.StatusUnauthorized)
	}
	signIn("user@example.com", "open-sesame").AssertStatus(t, http.StatusTooManyRequests)

	recipetest.ReplaceInFile(t, limits, `"limit": 3`, `"limit": 4`)
	app.WaitForOutput(`the reload changed settings.*keys=quotas.login`)

	valkey.Kill()
	signIn("user@example.com", "open-sesame").AssertStatus(t, http.StatusTooManyRequests)
	signIn("other@example.com", "open-sesame").AssertStatus(t, http.StatusOK)
	valkey.Restart()
	testserver.WaitUntil(t, recipetest.WaitTimeout, "the lockout is restored", func() bool {
		signIn("user@example.com", "open-sesame").AssertStatus(t, http.StatusTooManyRequests)
		return strings.Contains(recipetest.Get(app.URL+"/metrics").Body, `restored_total{component="http-ratelimiter"} 1`)
	})
}
