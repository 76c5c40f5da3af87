package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// TestMain unsets the environment variables that would connect the command to a developer's own server.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "VALKEY_") || strings.HasPrefix(name, "HTTP_RATELIMITER_") || strings.HasPrefix(name, "RATELIMITCTL_") || strings.HasPrefix(name, "PG") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

// commandResult is the output of one run of the command.
type commandResult struct {
	t              *testing.T
	stdout, stderr string
}

// runCommand runs the command and asserts its exit status. Except for doctor, a failed command must not write to stdout.
func runCommand(t *testing.T, wantStatus int, args ...string) commandResult {
	t.Helper()
	var stdout, stderr strings.Builder
	status := run(t.Context(), args, console{stdout: &stdout, stderr: &stderr})
	if status != wantStatus {
		t.Fatalf("%q: exit status %d, want %d\nstdout: %s\nstderr: %s", args, status, wantStatus, &stdout, &stderr)
	}
	if status != 0 && stdout.Len() > 0 && (len(args) == 0 || args[0] != "doctor") {
		t.Fatalf("%q: exit status %d with stdout %q, want empty stdout", args, status, &stdout)
	}
	return commandResult{t, stdout.String(), stderr.String()}
}

// assertContains asserts that each text is in stdout or stderr.
func (r commandResult) assertContains(texts ...string) commandResult {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.t.Errorf("output does not contain %q:\n%s%s", text, r.stdout, r.stderr)
		}
	}
	return r
}

// assertNotContains asserts that no text is in stdout or stderr.
func (r commandResult) assertNotContains(texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.stdout+r.stderr, text) {
			r.t.Errorf("output contains %q:\n%s%s", text, r.stdout, r.stderr)
		}
	}
}

// assertNoNotes asserts that stderr is empty.
func (r commandResult) assertNoNotes() {
	r.t.Helper()
	assert.Equal(r.t, "stderr", r.stderr, "")
}

func decodeJSON[T any](r commandResult) (value T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &value); err != nil {
		r.t.Fatalf("invalid JSON: %v:\n%s", err, r.stdout)
	}
	return value
}

// parseListedKeys returns the keys in the output of list --json.
func parseListedKeys(r commandResult) (keys []string) {
	r.t.Helper()
	for line := range strings.Lines(r.stdout) {
		keys = append(keys, decodeJSON[quotaReport](commandResult{t: r.t, stdout: line}).Key)
	}
	return keys
}

func assertListedKeys(r commandResult, want ...string) {
	r.t.Helper()
	if got := parseListedKeys(r); !slices.Equal(got, want) {
		r.t.Errorf("listed keys: got %q, want %q", got, want)
	}
}

// isWithinMinuteBelow reports whether want-1m < millis <= want.
func isWithinMinuteBelow(millis int64, want time.Duration) bool {
	return millis <= want.Milliseconds() && millis > (want-time.Minute).Milliseconds()
}

func writeTempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func openDB(t *testing.T, driver, source string) *sql.DB {
	t.Helper()
	db := assert.For(t).Must(sql.Open(driver, source))
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// appConfigJSON enables every setting that could hide a store outage from the command.
const appConfigJSON = `{
  "key_prefix": "shop", "start_degraded": true, "use_memory_fallback": true, "store_timeout_sec": 10,
  "memory_map_full_policy": "allow", "wait_missing_ttl_policy": "proceed",
  "quotas": {
    "login": {"on_store_error": "memory_fallback", "rules": [
      {"algorithm": "sliding_log", "limit": 2, "window": "15m", "lockout": "30m", "max_lockout": "8h"}, {"limit": 10, "window": "24h"}]},
    "shadowed": {"on_store_error": "fail_open", "mode": "shadow", "rules": [{"limit": 1, "window": "1h"}]},
    "api": {"on_store_error": "fail_closed", "prefetch": 5, "assign": {"Acme.example": "pro"},
      "rules": [{"algorithm": "calendar", "limit": 1000, "period": "month", "zone": "Europe/Paris"}],
      "plans": {"pro": [{"algorithm": "calendar", "limit": 5000, "period": "month", "anchor": "2026-01-31T00:00:00+01:00"}],
        "free": [{"algorithm": "token_bucket", "limit": 5, "window": "1s"}]}},
    "exports": {"on_store_error": "fail_closed", "rules": [{"algorithm": "concurrency", "limit": 2, "window": "1m"}]},
    "coded": {"mode": "enforce"}
  },
  "budgets": {"enabled": true, "window": "1h", "per_address": 1, "on_store_error": "fail_open"}
}`

// testApp is a running app that uses appConfigJSON.
type testApp struct {
	*ratelimiter.RateLimiter
	t          *testing.T
	configPath string
	// storeFlags select the app's store. They are empty if environment variables select it.
	storeFlags []string
}

// startApp starts an app on the Valkey server at url, with the peer key prefix "prod".
func startApp(t *testing.T, url string) testApp {
	t.Helper()
	configPath := writeTempFile(t, "app.json", appConfigJSON)
	rl := ratelimiter.New(ratelimiter.WithConfigSource(ratelimiter.ComponentName, configPath))
	h := host.New(host.Options{
		Components: []host.Component{valkeypeer.New(valkeypeer.WithURL(url), valkeypeer.WithKeyPrefix("prod")), rl},
		Logs:       host.LogSettings{Logger: discardLogger},
	})
	if err := h.Init(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Shutdown(context.Background()) })
	return testApp{rl, t, configPath, []string{"--url", url, "--valkey-prefix", "prod"}}
}

// startAppWithEnv is startApp with the store in the VALKEY_ environment variables. The test cannot be parallel.
func startAppWithEnv(t *testing.T, url string) testApp {
	t.Helper()
	t.Setenv("VALKEY_URL", url)
	t.Setenv("VALKEY_KEY_PREFIX", "prod")
	app := startApp(t, url)
	app.storeFlags = nil
	return app
}

// buildArgs returns the command line that runs command with the app's config file and store.
func (a testApp) buildArgs(command string, args ...string) []string {
	return slices.Concat([]string{command, "--config", a.configPath}, a.storeFlags, args)
}

func (a testApp) runCommand(wantStatus int, command string, args ...string) commandResult {
	a.t.Helper()
	return runCommand(a.t, wantStatus, a.buildArgs(command, args...)...)
}

// allowed is the Reason of an allowed call.
const allowed ratelimiter.Reason = 0

// assertReasons calls Allow on the named quota once for each element of want, and asserts the result's Reason.
func (a testApp) assertReasons(quotaName, key string, want ...ratelimiter.Reason) {
	a.t.Helper()
	quota := assert.For(a.t).Must(a.Quota(quotaName))
	for i, reason := range want {
		if res, err := quota.Allow(a.t.Context(), key); err != nil || res.Degraded || res.Reason != reason {
			a.t.Fatalf("call %d: got %+v, %v; want reason %q", i, res, err, reason)
		}
	}
}

// assertStatuses sends one request from remoteAddr through middleware for each element of want, and asserts its status.
func assertStatuses(t *testing.T, middleware func(http.Handler) http.Handler, remoteAddr string, want ...int) {
	t.Helper()
	for i, status := range want {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = remoteAddr
		middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
		if w.Code != status {
			t.Fatalf("request %d: status %d, want %d", i, w.Code, status)
		}
	}
}

// runDoctorCommand runs doctor on url, with a store timeout that a loaded test machine does not reach.
func runDoctorCommand(t *testing.T, wantStatus int, url string) commandResult {
	t.Helper()
	return runCommand(t, wantStatus, "doctor", "--url", url, "--config", writeTempFile(t, "app.json", `{"store_timeout_sec": 20}`))
}

// runDoctorWithClockSkew runs doctor on url with a local clock that is ahead by skew, and asserts a warning status.
func runDoctorWithClockSkew(t *testing.T, url string, skew time.Duration) commandResult {
	t.Helper()
	var stdout strings.Builder
	app := assert.For(t).Must(appConfig{open: true}.configure(t.Context()))
	d := diagnostics{out: &stdout, app: app, now: func() time.Time { return time.Now().Add(skew) }}
	err := d.run(t.Context(), storeConfig{url: url})
	if exit, ok := errors.AsType[exitError](err); !ok || exit.status != exitWarnings {
		t.Errorf("doctor returned %v, want exit status %d:\n%s", err, exitWarnings, &stdout)
	}
	assert.ErrorContains(t, err, "reported a warning")
	return commandResult{t: t, stdout: stdout.String()}
}
