package main

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

func TestDatabase_EveryCommand(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (string, *sql.DB, *sqlstore.Store){
		"SQLite": func(t *testing.T) (string, *sql.DB, *sqlstore.Store) {
			path := filepath.Join(t.TempDir(), "100% of the #1 limits.db")
			db := openDB(t, "sqlite", path)
			return "sqlite:" + path, db, assert.For(t).Must(sqlstore.SQLite(db, "Limits"))
		},
		"PostgreSQL": func(t *testing.T) (string, *sql.DB, *sqlstore.Store) {
			url := testserver.StartPostgres(t).URL()
			db := openDB(t, "pgx", url)
			return url, db, assert.For(t).Must(sqlstore.Postgres(db, "Limits"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, db, store := start(t)
			configPath := writeTempFile(t, "app.json", appConfigJSON)
			rl := limitertest.Open(t, "", ratelimiter.WithStore(store), ratelimiter.WithConfigSource(ratelimiter.ComponentName, configPath))
			app := testApp{rl, t, configPath, []string{"--url", url}}
			app.assertReasons("login", "ada", allowed, allowed, ratelimiter.LockedOut)

			const table = "--table=Limits"
			app.runCommand(0, "inspect", table, "login", "ada").assertContains("passes  in ").assertNoNotes()
			app.runCommand(0, "block", table, "--for=1h", "login", "eve")
			app.assertReasons("login", "eve", ratelimiter.Blocked)
			assertListedKeys(app.runCommand(0, "list", table, "--json", "--locked", "login"), "ada", "eve")
			app.runCommand(0, "reset", table, "login", "ada")
			app.runCommand(0, "unblock", table, "login", "eve")
			app.runCommand(0, "adjust", table, "--by=1", "login", "eve")
			app.assertReasons("login", "ada", allowed)
			app.assertReasons("login", "eve", allowed, ratelimiter.LockedOut)
			app.runCommand(0, "doctor", table).assertContains(`ok    table       "Limits" can be read and written`, "ok    round trip")

			app.runCommand(exitConfig, "reset", "login", "ada").assertContains(`no table "rate_limits"`, "--table")
			app.runCommand(exitWarnings, "doctor").assertContains("WARN  table")
			assert.ErrorContains(t, assert.ErrorOf(db.Exec("SELECT 1 FROM rate_limits")), "rate_limits")
			assert.For(t).Must(db.Exec("CREATE TABLE sessions (id text, expires bigint)"))
			app.runCommand(exitConfig, "list", "--table=sessions", "login").assertContains("does not have a limiter's columns")
			app.runCommand(exitUsage, "list", "--table=a;b", "login").assertContains("bad table name")
			app.runCommand(exitUsage, "list", "--valkey-prefix=prod", "login").assertContains("do not apply")
		})
	}
}

func TestDatabase_InvalidSQLitePathCreatesNoFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	runCommand(t, exitConfig, "reset", "--counter", "--url", "sqlite:"+dir+"/limts.db", "k").assertContains("cannot open the SQLite file", "limts.db")
	runCommand(t, exitConfig, "doctor", "--url", "sqlite://"+dir).assertContains("is a directory")
	assert.Equal(t, "file count", len(assert.For(t).Must(os.ReadDir(dir))), 0)
	runCommand(t, exitStore, "doctor", "--url", "sqlite:"+writeTempFile(t, "app.json", appConfigJSON)).assertContains("FAIL", "not a database", "specify the path")
}

func TestDatabase_OutputOmitsPostgresPassword(t *testing.T) {
	t.Parallel()
	// The test needs only a reserved port that refuses connections, and Valkey starts faster than PostgreSQL.
	server := testserver.Start(t)
	urlSuffix := "@" + server.Addr() + "/postgres"
	server.Kill()
	for url, status := range map[string]int{
		"postgres://ops:hunter2" + urlSuffix:                           exitStore,
		"postgres://ops" + urlSuffix + "?password=hunter2":             exitStore,
		"postgres://ops:hunter2%" + urlSuffix:                          exitConfig,
		"postgres://ops:1/hunter2" + urlSuffix:                         exitConfig,
		"postgres://ops:1/a=hunter2" + urlSuffix:                       exitConfig,
		"postgres://ops:a@hunter2" + urlSuffix:                         exitConfig,
		"postgres://ops:a@b?hunter2" + urlSuffix:                       exitConfig,
		"postgres://ops:hunter2" + urlSuffix + "?sslmode=no":           exitConfig,
		"postgres://ops" + urlSuffix + "?password=a@hunter2&sslmode=x": exitConfig,
	} {
		runCommand(t, status, "doctor", "--url", url).assertNotContains("hunter2")
		result := runCommand(t, status, "reset", "--counter", "--url", url, "k")
		result.assertNotContains("hunter2")
		if strings.Contains(url, "sslmode") {
			result.assertContains("sslmode")
		}
	}
}
