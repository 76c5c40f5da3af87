package main

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestRoute_MatchesEquivalentPaths(t *testing.T) {
	s := startGateway(t, echoHeaders)
	paths := []string{"/login", "/login/", "//login", "/LOGIN", "/%6cogin", "/a/../login", "/login/code", "/login?next=1"}
	recipetest.AssertParallelStatuses(t, map[int]int{200: 10, 429: 14}, func(i int) recipetest.Response {
		return recipetest.Post(s.URL+paths[i%len(paths)], "")
	})
	recipetest.Post(s.URL+"/logins", "").AssertStatus(t, 200)
	if got := recipetest.Get(s.URL+"/login").AssertStatus(t, 200).Header.Values("X-RateLimit-Limit"); len(got) != 1 || got[0] != "300" {
		t.Errorf("X-RateLimit-Limit is %q, want only the budget's 300", got)
	}
}

func TestRoute_MatchesAmbiguousPathsAndHEAD(t *testing.T) {
	settings, limits := recipetest.CopySample(t, "gateway.json"), recipetest.CopySample(t, "gateway-limits.json")
	recipetest.ReplaceInFile(t, settings, `"POST", "path": "/login"`, `"get", "path": "/api/search"`)
	recipetest.ReplaceInFile(t, limits, `"limit": 10`, `"limit": 1`)
	s := startGateway(t, echoHeaders, "--gateway="+settings, "--http-ratelimiter="+limits)
	recipetest.Get(s.URL+"/api/search").AssertStatus(t, 200)

	for want, paths := range map[int][]string{
		429: {
			"/api/search/x%2F..%2F..%2F..", "/api/search/%2e%2e/%2e%2e", "/api/search/../..", "/a%2Fb/../api/search",
			"/api/x/../search/y%2F..%2F..", "/api%2Fsearch", "/api%5Csearch", "/./api/./search",
			"/api/search;a=1", "/api;a=1/search", "/x/..;/api/search", "/api;a=x%2Fy/search", "/api%3Bx%5Cy/search",
		},
		200: {"/", "/api", "/api/searches", "/v2/api/search", "/v2/api/search;a=1", "/api/a%2Fb/search", "/api/a..b/search", "/api/x/../y"},
	} {
		for _, path := range paths {
			if get, head := recipetest.Get(s.URL+path).Status, recipetest.Head(s.URL+path).Status; get != want || head != want {
				t.Errorf("%s: GET got %d and HEAD %d, want %d", path, get, head, want)
			}
		}
	}
	recipetest.Post(s.URL+"/api/search", "").AssertStatus(t, 200)
}

func TestRoute_ReloadsOnlyIfValid(t *testing.T) {
	settings := recipetest.CopySample(t, "gateway.json")
	s := startGateway(t, echoHeaders, "--gateway="+settings)
	recipetest.ReplaceInFile(t, settings, "/login", "/reset")
	s.Reload()
	recipetest.ReplaceInFile(t, settings, "sign_in", "absent")
	s.Reload()
	s.WaitForOutput(`config reload failed.*routes\[0\].*no quota is named`)
	recipetest.AssertParallelStatuses(t, map[int]int{200: 10, 429: 2}, func(int) recipetest.Response { return recipetest.Post(s.URL+"/reset", "") })
	recipetest.Post(s.URL+"/login", "").AssertStatus(t, 200)
}
