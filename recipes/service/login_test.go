package main

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestLogin_LocksAfterFiveFailuresDespiteSuccesses(t *testing.T) {
	password := rand.Text()
	s := recipetest.Start(t, "SERVICE_PASSWORD="+password)
	for range 4 {
		signIn(s, demoEmail, "wrong").AssertStatus(t, 401)
	}
	// A successful sign-in neither consumes the last attempt nor erases the failures.
	for range 3 {
		signIn(s, " User@Example.com ", password).AssertStatus(t, 200)
	}

	variants := []string{demoEmail, "USER@EXAMPLE.COM", " user@example.com\t"}
	recipetest.AssertParallelStatuses(t, map[int]int{401: 1, 429: 49}, func(i int) recipetest.Response {
		return signIn(s, variants[i%len(variants)], "wrong")
	})
	locked := signIn(s, demoEmail, password).AssertStatus(t, 429)
	if !strings.Contains(locked.Body, "30 minutes") {
		t.Errorf("want a lockout of 30 minutes, got %s", locked.Body)
	}
	signIn(s, "other@example.com", password).AssertStatus(t, 401)
}

func TestLogin_LockoutDoublesUpToOneDay(t *testing.T) {
	sample := recipetest.LoadLimits(t, "service-limits.json")
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		attempts := assert.For(t).Must(rl.Quota("login"))
		for _, hours := range []float64{0.5, 1, 2, 4, 8, 16, 24, 24} {
			limitertest.AssertDecisions(t, attempts.Allow, demoEmail, "+++++")
			lockout := assert.For(t).Must(attempts.Allow(t.Context(), demoEmail)).RetryAfter
			assert.Equal(t, "hours locked out", lockout.Hours(), hours)
			time.Sleep(lockout)
		}
	}, sample)
}

func TestLogin_LimitsAttemptsPerAddress(t *testing.T) {
	valkey := testserver.Start(t)
	s := recipetest.Start(t, "VALKEY_URL="+valkey.URL(), "SERVICE_HASH_SECRET="+rand.Text())
	recipetest.AssertParallelStatuses(t, map[int]int{401: 100, 429: 20}, func(i int) recipetest.Response {
		return signIn(s, fmt.Sprintf("user%d@example.com", i), "wrong")
	})
	if keys, err := valkey.Do("KEYS", "*:login:*").AsStrSlice(); err != nil || len(keys) != 100 {
		t.Errorf("got %d accounts' keys (%v), want 100: a denied request must store none", len(keys), err)
	}
	recipetest.AssertParallelStatuses(t, map[int]int{200: 30, 429: 1}, func(int) recipetest.Response { return recipetest.Get(s.URL) })
}

func TestLogin_InvalidFormIsNotCharged(t *testing.T) {
	s := recipetest.Start(t)
	for range 3 {
		signIn(s, demoEmail, "").AssertStatus(t, 400)
		signIn(s, " ", "wrong").AssertStatus(t, 400)
		recipetest.Post(s.URL+"/login", "email="+demoEmail+"&password=%zz").AssertStatus(t, 400)
		signIn(s, demoEmail, strings.Repeat("x", 5000)).AssertStatus(t, 413)
	}
	recipetest.AssertParallelStatuses(t, map[int]int{401: 5}, func(int) recipetest.Response { return signIn(s, demoEmail, "wrong") })
}

func TestLogin_ValkeyRequiresHashSecret(t *testing.T) {
	valkey := testserver.Start(t)
	for _, arg := range []string{
		"VALKEY_URL=" + valkey.URL(), "VALKEY_ADDR=" + valkey.Addr(), "--valkey.url=" + valkey.URL(), "-valkey.addr=" + valkey.Addr(),
	} {
		recipetest.AssertStartFails(t, "SERVICE_HASH_SECRET is not set", arg)
	}
}

func TestLogin_StoresOnlyHMACOfEmail(t *testing.T) {
	valkey, secret, password := testserver.Start(t), rand.Text(), rand.Text()
	s := recipetest.Start(t, "VALKEY_URL="+valkey.URL(), "SERVICE_HASH_SECRET="+secret, "SERVICE_PASSWORD="+password)
	signIn(s, "User@example.com", "wrong").AssertStatus(t, 401)

	hash, _ := ratelimiter.HashKey(secret, demoEmail)
	if keys, err := valkey.Do("KEYS", "*:login:*").AsStrSlice(); err != nil || len(keys) != 1 || !strings.HasSuffix(keys[0], ":"+hash) {
		t.Errorf("got keys %q (%v), want one that ends in %s", keys, err, hash)
	}
	for _, private := range []string{secret, password, "example.com"} {
		if strings.Contains(s.Output(), private) {
			t.Errorf("the output contains %q", private)
		}
	}
}
