package main

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

const connectionErrorMessage = "cannot connect to Valkey"

func TestStoreConfig_InvalidSettingsAreConfigErrors(t *testing.T) {
	t.Parallel()
	for wantMessage, args := range map[string][]string{
		"url is malformed":     {"--url", "valkey://:hunter2%@"},
		`unknown key "server"`: {"--valkey-config", writeTempFile(t, "valkey.json", `{"server": "a"}`)},
		"got a URL":            {"--valkey-config", "valkey://:hunter2@"},
	} {
		t.Run(wantMessage, func(t *testing.T) {
			runCommand(t, exitConfig, append([]string{"reset", "--counter", "k"}, args...)...).assertContains(wantMessage).assertNotContains("hunter2", connectionErrorMessage)
		})
	}
}

func TestStoreConfig_Precedence(t *testing.T) {
	appServer, otherServer := testserver.Start(t), testserver.Start(t)
	app := startAppWithEnv(t, appServer.URL())
	app.assertReasons("login", "ada", allowed)
	writePeerConfig := func(url, prefix string) string {
		return writeTempFile(t, "valkey.yaml", "url: "+url+"\nkey_prefix: "+prefix)
	}

	app.runCommand(0, "inspect", "--valkey-config", writePeerConfig(otherServer.URL(), "test"), "login", "ada").assertNoNotes()
	t.Setenv("VALKEY_URL", otherServer.URL())
	t.Setenv("VALKEY_KEY_PREFIX", "test")
	app.runCommand(0, "inspect", "login", "ada").assertContains("no usage was found", `"test:shop"`)
	app.runCommand(0, "inspect", "--url", appServer.URL(), "--valkey-prefix", "prod", "login", "ada").assertNoNotes()
	t.Setenv("VALKEY_URL", "")
	t.Setenv("VALKEY_KEY_PREFIX", "")
	app.runCommand(0, "inspect", "--valkey-config", writePeerConfig(appServer.URL(), "prod"), "login", "ada").assertNoNotes()
}

func TestOpenLimiter_NeverFallsBack(t *testing.T) {
	server := testserver.Start(t)
	app := startAppWithEnv(t, server.URL())
	t.Setenv("VALKEY_DEGRADED_MODE", "true")
	assertEveryCommandFails := func(wantStatus int, wantMessage string) {
		t.Helper()
		for _, args := range [][]string{
			{"inspect", "login", "k"}, {"inspect", "shadowed", "k"}, {"inspect", "--counter", "k"},
			{"reset", "login", "k"}, {"reset", "--counter", "k"}, {"unblock", "login", "k"},
			{"block", "--for=1h", "login", "k"}, {"block", "--for=1h", "budgets.per_subject", "k"},
		} {
			app.runCommand(wantStatus, args[0], args[1:]...).assertContains(wantMessage).assertNotContains("hunter2")
		}
	}
	setACL := func(rules ...string) {
		if err := server.Do(append([]string{"ACL", "SETUSER", "ops"}, rules...)...).Error(); err != nil {
			t.Fatal(err)
		}
	}

	t.Setenv("HTTP_RATELIMITER_FORCE_MEMORY", "true")
	assertEveryCommandFails(exitConfig, "force_memory is on")
	t.Setenv("HTTP_RATELIMITER_FORCE_MEMORY", "")

	t.Setenv("VALKEY_URL", "valkey://ops:hunter2@"+server.Addr())
	setACL("on", ">another", "+@all")
	assertEveryCommandFails(exitStore, "WRONGPASS")
	setACL(">hunter2", "-@scripting")
	assertEveryCommandFails(exitStore, "NOPERM")
	server.Kill()
	assertEveryCommandFails(exitStore, connectionErrorMessage)
	t.Setenv("VALKEY_URL", "valkey://ops:hunter2%@"+server.Addr())
	assertEveryCommandFails(exitConfig, "url")
}

func TestStoreConfig_URLVariable(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.db")
	db := openDB(t, "sqlite", path)
	rl := limitertest.Open(t, "", ratelimiter.WithStore(assert.For(t).Must(sqlstore.SQLite(db, defaultTable))))
	assert.For(t).Must(rl.Allow(t.Context(), "job", 5, time.Hour))

	t.Setenv(urlVariable, "sqlite:"+path)
	runCommand(t, 0, "inspect", "--counter", "job").assertContains("count   1")
	runCommand(t, exitConfig, "inspect", "--url", "sqlite:"+path+".absent", "--counter", "job").assertContains("limits.db.absent")
}
