package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestList_SortsByUsage(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.Start(t).URL())
	app.runCommand(0, "list", "api").assertContains("no key is in use").assertNotContains("USED")
	api := assert.For(t).Must(app.Quota("api"))
	for i := range 250 {
		if _, err := api.AllowN(t.Context(), fmt.Sprint("c", i), int64(i*7%250+1)); err != nil {
			t.Fatal(err)
		}
	}
	assertListedKeys(app.runCommand(0, "list", "--json", "--top", "3", "api").assertContains("top 3 of 250"), "c107", "c214", "c71")
	app.runCommand(0, "list", "--top=1", "api").assertContains("USED", " 250  ", " 750  ", `"c107"`)
	for flag, want := range map[string]int{"--json": defaultTop, "--all": 250} {
		if got := len(parseListedKeys(app.runCommand(0, "list", "--json", flag, "api"))); got != want {
			t.Errorf("%s: %d keys, want %d", flag, got, want)
		}
	}
	app.runCommand(exitUsage, "list", "--all", "--top", "100", "api").assertContains("not both")
	app.runCommand(exitUsage, "list", "--top", "0", "api").assertContains("--top must be from 1")
	app.runCommand(exitConfig, "list", "apu").assertContains("has no rules")
}

func TestList_ContinuesAfterUnreadableKey(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	app := startApp(t, server.URL())
	app.assertReasons("login", "ada", allowed, allowed, ratelimiter.LockedOut)
	app.assertReasons("login", "bob", allowed)
	app.runCommand(0, "block", "--for", "1h", "login", "eve")
	assert.ErrorIs(t, server.Do("RPUSH", "prod:shop#quota:login:corrupt", "x").Error(), nil)
	assertListedKeys(app.runCommand(0, "list", "--json", "--locked", "login").assertContains(`"corrupt" cannot be read`), "ada", "eve")
}

func TestList_EscapesControlCharacters(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.Start(t).URL())
	const key = "a\x1b[2J\u009b2J\u202e\x7f\r\n\U000e0041"
	app.assertReasons("login", key, allowed)
	app.assertReasons("login", "\xff", allowed)
	for _, args := range [][]string{{"list", "login"}, {"list", "--json", "login"}, {"inspect", "--json", "login", key}, {"inspect", "login", key}} {
		app.runCommand(0, args[0], args[1:]...).assertNotContains("\x1b", "\u009b", "\u202e", "\x7f", "\r", "\U000e0041", "\xff")
	}
	assertListedKeys(app.runCommand(0, "list", "--json", "login").assertContains(`"key_base64":"/w=="`), key, "\ufffd")
}

func TestList_RejectedThroughProxy(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.StartShardingProxy(t).URL())
	app.assertReasons("login", "ada", allowed)
	app.runCommand(exitStore, "list", "login").assertContains("through a proxy")
}

func TestList_LockedIncludesEveryPlan(t *testing.T) {
	t.Parallel()
	url := testserver.Start(t).URL()
	config := writeTempFile(t, "plans.yaml", `
quotas:
  login:
    on_store_error: fail_closed
    rules: [{limit: 1, window: 1h, lockout: 1h}]
    plans:
      same: [{limit: 1, window: 1h, lockout: 2h}]
      daily: [{limit: 1, window: 1d, lockout: 1d}]
    assign: {assigned: daily}
`)
	login := assert.For(t).Must(limitertest.Open(t, url, ratelimiter.WithConfigSource("limits", config)).Quota("login"))
	daily := assert.For(t).Must(login.Plan("daily"))
	limitertest.AssertDecisions(t, login.Allow, "assigned", "+-")
	limitertest.AssertDecisions(t, login.Allow, "base", "+-")
	limitertest.AssertDecisions(t, assert.For(t).Must(login.Plan("same")).Allow, "same", "+-")
	limitertest.AssertDecisions(t, daily.Allow, "daily", "+-")
	limitertest.AssertDecisions(t, daily.Allow, "not-locked", "+")
	assert.ErrorIs(t, login.Block(t.Context(), "blocked", time.Hour), nil)

	args := []string{"list", "--url", url, "--config", config, "--locked", "login"}
	runCommand(t, 0, args...).assertContains(`"daily" on "daily"`)
	keys := parseListedKeys(runCommand(t, 0, append(args, "--all", "--json")...))
	slices.Sort(keys)
	assert.Equal(t, "keys", fmt.Sprint(keys), "[assigned base blocked daily same]")
}

func TestList_AllErasesProgressBeforeRows(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.Start(t).Addr())
	app := startApp(t, proxy.URL())
	app.assertReasons("login", "ada", allowed, allowed, ratelimiter.LockedOut)
	proxy.DelayReplies(progressInterval)

	var terminal strings.Builder
	c := console{stdout: &terminal, stderr: &terminal, stderrIsTerminal: true, stdoutIsTerminal: true}
	assert.Equal(t, "exit status", run(t.Context(), app.buildArgs("list", "--all", "--locked", "login"), c), 0)
	commandResult{t: t, stdout: terminal.String()}.assertContains("\rreading: 0 keys", "\r\x1b[K      USED", "\"ada\"\n")
}
