package main

import (
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestService_UsesMemoryStoreByDefault(t *testing.T) {
	s := recipetest.Start(t)
	s.WaitForOutput("using the memory store")
	recipetest.Get(s.OpsURL+"/readyz").AssertStatus(t, 200)
	recipetest.AssertParallelStatuses(t, map[int]int{200: 30, 429: 10}, func(int) recipetest.Response { return recipetest.Get(s.URL) })
	signIn(s, demoEmail, s.WaitForOutput(`with the password (\w+)\n`)).AssertStatus(t, 200)
}

func TestService_HelpListsValkeyFlags(t *testing.T) {
	if out, err := recipetest.Run(t, "--help"); err != nil || !strings.Contains(out, "--valkey.url") {
		t.Errorf("got %v:\n%s", err, out)
	}
}

func TestService_ErrorNamesMissingConfigFile(t *testing.T) {
	if out := recipetest.AssertStartFails(t, "absent.json", "--service=absent.json"); !strings.Contains(out, "repository's root") {
		t.Errorf("no hint in:\n%s", out)
	}
}
