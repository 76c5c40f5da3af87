package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestMain(m *testing.M) { recipetest.Main(m, main) }

func TestLocal_AllowsThreeOfFiveJobs(t *testing.T) {
	want := regexp.MustCompile(`^job 1: allowed, 2 left
job 2: allowed, 1 left
job 3: allowed, 0 left
job 4: denied, retry in (1m0|5\d)s
job 5: denied, retry in (1m0|5\d)s
$`)
	if out, err := recipetest.Run(t); err != nil || !want.MatchString(out) {
		t.Errorf("got %v:\n%s", err, out)
	}
}

func TestLocal_ConfigFlagSetsPath(t *testing.T) {
	path := recipetest.CopySample(t, "local-limits.json")
	recipetest.ReplaceInFile(t, path, `"limit": 3`, `"limit": 4`)
	if out, err := recipetest.Run(t, "-config="+path); err != nil || strings.Count(out, "allowed") != 4 {
		t.Errorf("want 4 jobs allowed; got %v:\n%s", err, out)
	}
}
