// Package recipetest runs a recipe as a user would: as a separate process, from the repository's root, with real
// signals. The process is the test binary, which then calls the recipe's main, so each recipe is linked only once.
// Servers listen on free loopback ports.
package recipetest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// WaitTimeout is the timeout of every request and wait. It is long because test machines are often overloaded.
const WaitTimeout = 30 * time.Second

const (
	repositoryRoot = "../.."
	// runMainEnv is the environment variable that makes the test binary call the recipe's main.
	runMainEnv = "RECIPETEST_RUN_MAIN"
)

// Main implements a recipe's TestMain. In a process that this package started, it calls recipeMain. Otherwise it runs
// the tests.
func Main(m *testing.M, recipeMain func()) {
	if os.Getenv(runMainEnv) == "1" {
		recipeMain()
		return
	}
	m.Run()
}

// newCommand returns a command that runs the recipe. Each of args is a flag if it starts with -, and otherwise an
// environment variable, as NAME=value. The caller's environment is not inherited, since its VALKEY_URL could name a
// production server.
func newCommand(ctx context.Context, t *testing.T, args []string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(ctx, assert.For(t).Must(os.Executable()))
	cmd.Dir = repositoryRoot
	cmd.Env = []string{
		runMainEnv + "=1",
		"HTTP_RATELIMITER_STORE_TIMEOUT_SEC=10", // An overloaded machine must not be mistaken for a store outage.
		"GORACE=atexit_sleep_ms=0",
		"GOCOVERDIR=" + os.Getenv("GOCOVERDIR"), // Under go test -cover, the process prints a warning without it.
	}
	for _, arg := range args {
		if strings.HasPrefix(arg, "-") {
			cmd.Args = append(cmd.Args, arg)
		} else {
			cmd.Env = append(cmd.Env, arg)
		}
	}
	return cmd
}

// Run runs the recipe until it exits, and returns its combined output. Each of args is a flag (--name=value) or an
// environment variable (NAME=value).
func Run(t *testing.T, args ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), WaitTimeout)
	defer cancel()
	out, err := newCommand(ctx, t, args).CombinedOutput()
	return string(out), err
}

// CopySample copies the file config/<name> to a temporary directory, and returns the copy's path.
func CopySample(t *testing.T, name string) string {
	t.Helper()
	return CopyFile(t, filepath.Join(repositoryRoot, "config", name))
}

// CopyFile copies the file at original to a temporary directory, and returns the copy's path.
func CopyFile(t *testing.T, original string) string {
	t.Helper()
	content, err := os.ReadFile(original)
	mustSucceed(t, err)
	path := filepath.Join(t.TempDir(), filepath.Base(original))
	mustSucceed(t, os.WriteFile(path, content, 0o600))
	return path
}

// ReplaceInFile replaces the first occurrence of old. It fails the test if the file does not contain old.
func ReplaceInFile(t *testing.T, path, old, replacement string) {
	t.Helper()
	content, err := os.ReadFile(path)
	mustSucceed(t, err)
	if !strings.Contains(string(content), old) {
		t.Fatalf("%s does not contain %q", path, old)
	}
	mustSucceed(t, os.WriteFile(path, []byte(strings.Replace(string(content), old, replacement, 1)), 0o600))
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
