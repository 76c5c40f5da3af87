package main

import (
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestAdjust_WithPlan(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.Start(t).URL())
	app.runCommand(0, "adjust", "--by", "1200", "api", "initech").assertContains("calendar 1000 per month in Europe/Paris  1200  0", "set --plan", "prefetch")
	app.assertReasons("api", "initech", ratelimiter.OverLimit)
	if got := decodeJSON[quotaReport](app.runCommand(0, "inspect", "--json", "--plan", "pro", "api", "initech")); got.Plan != "pro" ||
		len(got.Rules) != 1 || got.Rules[0].Remaining != 3800 || got.Rules[0].ResetInMS == 0 {
		t.Errorf("got %+v, want plan pro with 3800 remaining and a reset time", got)
	}
	app.runCommand(0, "adjust", "--by", "-201", "api", "initech").assertContains(" 999 ")
	app.assertReasons("api", "initech", allowed, ratelimiter.OverLimit)

	app.runCommand(0, "adjust", "--by", "010", "--plan", "free", "api", "Acme.example").assertContains(`plan    "pro"`, " 4990 ", "overrides --plan")
	app.runCommand(0, "list", "api").assertContains(`"Acme.example" on "pro"`)
	app.runCommand(exitConfig, "inspect", "--plan", "gold", "api", "k").assertContains("gold", "pro")
	app.runCommand(exitUsage, "adjust", "api", "k").assertContains("--by must be non-zero")
	app.runCommand(exitUsage, "adjust", "--by", "1.5", "api", "k").assertContains("decimal integer")
}

func TestInspect_ConcurrencyQuota(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.Start(t).URL())
	exports := assert.For(t).Must(app.Quota("exports"))
	reservation := limitertest.Reserve(t, exports, "k", 2)
	app.runCommand(0, "inspect", "exports", "k").assertContains("concurrency 2 at once  2 ", "when a permit is released")
	app.runCommand(exitUsage, "adjust", "--by", "1", "exports", "k").assertContains("permits cannot be adjusted")
	if err := reservation.Cancel(t.Context()); err != nil {
		t.Fatal(err)
	}
	app.runCommand(0, "inspect", "exports", "k").assertContains("passes  now")
}
