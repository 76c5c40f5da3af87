package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestMain(m *testing.M) { recipetest.Main(m, main) }

// assertLockoutPersists runs each step as a new process. storeArgs select the database.
func assertLockoutPersists(t *testing.T, storeArgs ...string) {
	t.Helper()
	for _, step := range []struct{ flags, want string }{
		{"", "tries left: 2"},
		{"", "tries left: 1"},
		{"", "tries left: 0"},
		{"", "locked out for 30m0s"},
		{"", "locked out for (30|29)m"},
		{"-account=other@example.com", "tries left: 2"},
		{"-unlock", "^$"},
		{"", "tries left: 2"},
	} {
		out, err := recipetest.Run(t, append(strings.Fields(step.flags), storeArgs...)...)
		if err != nil || !regexp.MustCompile(step.want).MatchString(out) {
			t.Fatalf("want %q; got %v:\n%s", step.want, err, out)
		}
	}
}

func TestSQL_LockoutPersistsInSQLite(t *testing.T) {
	assertLockoutPersists(t, "-file="+filepath.Join(t.TempDir(), "limits.db"))
}

func TestSQL_DatabaseURLSelectsPostgres(t *testing.T) {
	server, file := testserver.StartPostgres(t), filepath.Join(t.TempDir(), "limits.db")
	assertLockoutPersists(t, "DATABASE_URL="+server.URL(), "-file="+file)
	assert.ErrorIs(t, assert.ErrorOf(os.Stat(file)), os.ErrNotExist)

	server.Kill()
	out, err := recipetest.Run(t, "DATABASE_URL="+server.URL())
	if err == nil || !strings.Contains(out, "connection refused") {
		t.Errorf("with the database down, got %v:\n%s", err, out)
	}
}
