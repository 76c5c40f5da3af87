package main

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestMain(m *testing.M) { recipetest.Main(m, main) }

const (
	freeKey     = "X-API-Key: demo-free"
	proKey      = "X-API-Key: demo-pro"
	contractKey = "X-API-Key: demo-contract"
)

// assertUsage checks the response of /usage, and returns the renewal time in it.
func assertUsage(t *testing.T, s *recipetest.Server, key, want string) time.Time {
	t.Helper()
	used, renews, _ := strings.Cut(recipetest.Get(s.URL+"/usage", key).AssertStatus(t, 200).Body, " calls used this month; renews at ")
	assert.Equal(t, "usage", used, want)
	return assert.For(t).Must(time.Parse(time.RFC3339, strings.TrimSpace(renews)))
}

func TestPaidAPI_UpgradeAfterFreeQuotaIsExhausted(t *testing.T) {
	s := recipetest.Start(t)
	recipetest.Get(s.URL+"/data", "X-API-Key: unknown").AssertStatus(t, 401)
	recipetest.AssertParallelStatuses(t, map[int]int{200: 5, 429: 3}, func(int) recipetest.Response { return recipetest.Get(s.URL+"/data", freeKey) })
	renews := assertUsage(t, s, freeKey, "5 of 5")
	assert.Equal(t, "renews", renews.Format("2 15:04"), "1 00:00")
	seconds := assert.For(t).Must(strconv.Atoi(recipetest.Get(s.URL+"/data", freeKey).AssertStatus(t, 429).Header.Get("Retry-After")))
	assert.Equal(t, "Retry-After", time.Now().Add(time.Duration(seconds)*time.Second).Round(time.Minute).UTC(), renews)

	recipetest.Post(s.URL+"/upgrade", "", freeKey).AssertStatus(t, 200)
	recipetest.Get(s.URL+"/data", freeKey).AssertStatus(t, 200)
	assertUsage(t, s, freeKey, "6 of 100000")
	assertUsage(t, s, proKey, "0 of 100000")
}

func TestPaidAPI_ContractLimitAndBillingDayAcrossReplicas(t *testing.T) {
	valkey := "VALKEY_URL=" + testserver.Start(t).URL()
	first, second := recipetest.Start(t, valkey), recipetest.Start(t, valkey)
	assert.Equal(t, "limit", recipetest.Get(first.URL+"/data", contractKey).AssertStatus(t, 200).Header.Get("X-RateLimit-Limit"), "2500000")
	renews := assertUsage(t, second, contractKey, "1 of 2500000")
	assert.Equal(t, "renews", renews.In(assert.For(t).Must(time.LoadLocation("Europe/Berlin"))).Format("2 15:04"), "17 10:00")
}

func TestPaidAPI_PlanReloadPreservesUsage(t *testing.T) {
	path := recipetest.CopySample(t, "paidapi-limits.json")
	s := recipetest.Start(t, "--http-ratelimiter="+path)
	recipetest.Get(s.URL+"/data", proKey).AssertStatus(t, 200)
	recipetest.ReplaceInFile(t, path, `"limit": 100000,`, `"limit": 200000,`)
	s.Reload()
	assertUsage(t, s, proKey, "1 of 200000")
}
