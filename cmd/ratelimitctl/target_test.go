package main

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestCheckQuota_QuotaDefinedInCodeRequiresCodeFlag(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.Start(t).URL())
	if _, err := app.NewQuota("coded", ratelimiter.QuotaConfig{
		Rules: []ratelimiter.Rule{{Limit: 1, Window: time.Hour}}, OnStoreError: ratelimiter.StorageFailClosed,
	}); err != nil {
		t.Fatal(err)
	}
	app.assertReasons("coded", "k", allowed, ratelimiter.OverLimit)
	app.runCommand(exitConfig, "reset", "coded", "k").assertContains("--code", `"budgets.per_subject"`, `"login" "shadowed"`)
	app.runCommand(0, "reset", "--code", writeTempFile(t, "code.yaml", "quotas: {coded: {rules: [{limit: 1, window: 1h}]}}"), "coded", "k").assertNoNotes()
	app.assertReasons("coded", "k", allowed)
}
