package main

import (
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestInspectAndReset_LockedOutKey(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.Start(t).URL())
	app.assertReasons("login", "ada", allowed, allowed, ratelimiter.LockedOut)

	app.runCommand(0, "inspect", "login", "ada").assertContains(`"prod:shop"`, "passes  in ", "sliding_log 2 per 15m0s").assertNoNotes()
	got := decodeJSON[struct {
		Passes bool  `json:"passes"`
		Retry  int64 `json:"retry_after_ms"`
		Rules  []struct {
			Window          string
			Used, Remaining int64
			Locked          int64 `json:"locked_for_ms"`
		}
	}](app.runCommand(0, "inspect", "login", "ada", "--json"))
	if len(got.Rules) != 2 {
		t.Fatalf("got %d rules, want 2", len(got.Rules))
	}
	if log, day := got.Rules[0], got.Rules[1]; got.Passes || !isWithinMinuteBelow(got.Retry, 30*time.Minute) ||
		log.Used != 2 || log.Remaining != 0 || !isWithinMinuteBelow(log.Locked, 30*time.Minute) ||
		day.Window != "24h0m0s" || day.Used != 2 || day.Remaining != 8 || day.Locked != 0 {
		t.Errorf("got %+v, want 2 used under each rule, and a 30m lockout under the first", got)
	}

	app.runCommand(0, "unblock", "login", "ada").assertContains("reset clears its usage and lockout")
	app.runCommand(0, "reset", "login", "adda").assertContains("no usage was found")
	app.assertReasons("login", "ada", ratelimiter.LockedOut)
	app.runCommand(0, "reset", "login", "ada").assertContains("passes  now").assertNoNotes()
	app.assertReasons("login", "ada", allowed, allowed)
}

func TestBlock_RemovedByUnblockButNotReset(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"standalone": func(t *testing.T) string { return testserver.Start(t).URL() },
		"cluster":    func(t *testing.T) string { return testserver.StartCluster(t, 3, 0).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := startApp(t, url(t))
			if got := decodeJSON[quotaReport](app.runCommand(0, "block", "--json", "--for", "1w", "login", "user9")); !isWithinMinuteBelow(got.BlockedForMS, 168*time.Hour) {
				t.Errorf("got %+v, want a block of one week", got)
			}
			app.runCommand(0, "reset", "login", "user9").assertContains("still blocked", "blocked  for ")
			app.assertReasons("login", "user9", ratelimiter.Blocked)
			app.runCommand(0, "unblock", "login", "user9").assertContains("passes  now").assertNoNotes()
			app.assertReasons("login", "user9", allowed)
			app.runCommand(0, "block", "--for", "1h", "shadowed", "user9").assertContains("mode shadow, so it denies nothing")
		})
	}
}

func TestBlock_StoredWhileQuotaModeIsOff(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.Start(t).URL())
	disabledConfig := writeTempFile(t, "off.json", strings.Replace(appConfigJSON, `"login": {`, `"login": {"mode": "off", `, 1))
	app.runCommand(0, "block", "--config", disabledConfig, "--for", "1h", "login", "user9").assertContains("blocked  for ", "mode off, so it denies nothing")
	app.assertReasons("login", "user9", ratelimiter.Blocked)
}

func TestKeyCommand_UsesKeyUnchangedAndPrintsItEscaped(t *testing.T) {
	app := startApp(t, testserver.Start(t).URL())
	const key = "--json\x1b[2J\n\xff"
	app.runCommand(0, "block", "--for", "1h", "--", "login", key).assertContains(`"--json\x1b[2J\n\xff"`).assertNotContains("\x1b")
	app.assertReasons("login", key, ratelimiter.Blocked)
	app.runCommand(0, "inspect", "--counter", "--", key).assertContains(`"--json\x1b[2J\n\xff"`).assertNotContains("\x1b")
	app.runCommand(exitUsage, "reset", "login", strings.Repeat("k", 257)).assertContains("max_key_length")

	t.Setenv(secretVariable, "hunter2")
	hashedKey := assert.For(t).Must(ratelimiter.HashKey("hunter2", "ada@example.com"))
	app.runCommand(0, "block", "--for", "1h", "--hash", "login", "ada@example.com").assertContains(hashedKey).assertNotContains("hunter2", "ada@")
	app.assertReasons("login", hashedKey, ratelimiter.Blocked)
}
