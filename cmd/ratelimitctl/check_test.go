package main

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

const validJSON = `{
  "wait_missing_ttl_policy": "proceed",
  "use_memory_fallback": true,
  "memory_map_full_policy": "deny",
  "quotas": {
    "login": {
      "on_store_error": "memory_fallback",
      "rules": [{"algorithm": "sliding_log", "limit": 5, "window": "15m", "lockout": "30m"}]
    }
  }
}
`

const validYAML = `wait_missing_ttl_policy: proceed
use_memory_fallback: true
memory_map_full_policy: deny
quotas:
  login:
    on_store_error: memory_fallback
    rules:
      - algorithm: sliding_log
        limit: 5
        window: 15m
        lockout: 30m
`

const effectiveConfigJSON = `{
  "key_prefix": "rl", "metrics_enabled": true, "use_memory_fallback": true, "force_memory": false, "start_degraded": false,
  "memory_max_entries": 10000, "memory_fallback_limit": 0, "memory_fallback_window_sec": 0, "memory_map_full_policy": "deny",
  "wait_missing_ttl_policy": "proceed", "hash_ip_keys": false, "max_key_length": 256, "wait_jitter_max_sec": 1,
  "store_timeout_sec": 0.5,
  "quotas": {"login": {"on_store_error": "memory_fallback",
    "rules": [{"algorithm": "sliding_log", "limit": 5, "window": "15m0s", "lockout": "30m0s"}]}},
  "budgets": {"enabled": false, "window": "1m0s", "per_subject": 600, "per_address": 300, "process": 0}
}`

func (r commandResult) assertEffectiveConfig() {
	r.t.Helper()
	var want any
	if err := json.Unmarshal([]byte(effectiveConfigJSON), &want); err != nil {
		r.t.Fatal(err)
	}
	if !reflect.DeepEqual(decodeJSON[any](r), want) || r.stderr != "" {
		r.t.Errorf("got %s%s\nwant %s", r.stdout, r.stderr, effectiveConfigJSON)
	}
}

func TestCheck_OutputIsValidConfig(t *testing.T) {
	t.Parallel()
	first := runCommand(t, 0, "check", writeTempFile(t, "c.json", validJSON))
	first.assertEffectiveConfig()
	runCommand(t, 0, "check", writeTempFile(t, "again.json", first.stdout)).assertEffectiveConfig()
	runCommand(t, 0, "check", writeTempFile(t, "c.conf", validYAML), "--format", "yaml").assertEffectiveConfig()
}

func TestCheck_DependsOnAppFlags(t *testing.T) {
	t.Parallel()
	empty := writeTempFile(t, "c.json", `{}`)
	runCommand(t, exitConfig, "check", empty).assertContains(empty, "wait_missing_ttl_policy", "--open")
	runCommand(t, 0, "check", "--open", empty).assertContains(`"memory_max_entries": 1000000`, `"use_memory_fallback": true`)
	runCommand(t, 0, "check", "--code", writeTempFile(t, "code.yaml", "wait_missing_ttl_policy: error"), empty).
		assertContains(`"wait_missing_ttl_policy": "error"`, `"use_memory_fallback": false`)

	noFallback := writeTempFile(t, "c.json", `{"use_memory_fallback": false}`)
	runCommand(t, 0, "check", "--open", noFallback)
	runCommand(t, exitConfig, "check", "--open", "--memory", noFallback).assertContains("use_memory_fallback").assertNotContains("--open")
	runCommand(t, exitConfig, "check", empty+".absent").assertContains("no such file")
}

func TestCheck_ReadsEnvironmentOnlyWithEnvPrefix(t *testing.T) {
	file := writeTempFile(t, "c.json", validJSON)
	t.Setenv("HTTP_RATELIMITER_KEY_PREFIX", "from_env")
	runCommand(t, 0, "check", file).assertEffectiveConfig()
	runCommand(t, 0, "check", "--env-prefix", "HTTP_RATELIMITER", file).assertContains(`"key_prefix": "from_env"`)
}

func TestCheck_NotesUnenforcedSettings(t *testing.T) {
	t.Parallel()
	r := runCommand(t, 0, "check", "--open", writeTempFile(t, "c.json", `{"force_memory": true, "quotas": {"api": {"mode": "shadow"}}}`))
	r.assertContains(`NewQuota call must supply the missing settings of quota "api": rules`, "mode shadow", "force_memory is on")
	runCommand(t, 0, "check", writeTempFile(t, "again.json", r.stdout))
}

func newReplacer(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }

func TestCheck_EncodingAndSyntaxVariants(t *testing.T) {
	t.Parallel()
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string {
			encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(newReplacer("\n", "\r\n")(s))
			assert.ErrorIs(t, err, nil)
			return encoded
		}
	}
	// An edit without wantMessage must produce the original settings. An edit is skipped for a format whose file it
	// does not change.
	for name, c := range map[string]struct {
		edit        func(string) string
		wantMessage []string
	}{
		"byte-order mark":  {edit: func(s string) string { return "\ufeff" + s }},
		"UTF-16LE":         {edit: utf16(unicode.LittleEndian)},
		"UTF-16BE":         {edit: utf16(unicode.BigEndian)},
		"CRLF":             {edit: newReplacer("\n", "\r\n")},
		"no final newline": {edit: strings.TrimSpace},
		"upper case": {edit: func(s string) string {
			return newReplacer("LOGIN", "login", "0M", "0m", "5M", "5m", "TRUE", "true")(strings.ToUpper(s))
		}},
		"trailing spaces":            {edit: newReplacer("\n", " \t\n")},
		"spaces in quotes":           {edit: newReplacer(`"deny"`, `" deny "`, `"15m"`, `"15m "`, `"limit"`, `"limit "`, ": deny", `: "deny "`)},
		"quoted scalars":             {edit: newReplacer(`": 5`, `": "5"`, "t: 5", "t: '5'", "true", `"true"`)},
		"integer with decimal point": {edit: newReplacer(": 5", ": 5.0")},
		"comments":                   {edit: newReplacer("true,", "true, // why\n/* and\nmore */", "true\n", "true # why\n# and more\n")},
		"trailing commas":            {edit: newReplacer(`"30m"}]`, `"30m",},],`)},
		"document marker":            {edit: newReplacer("wait_missing_ttl_policy: ", "---\nwait_missing_ttl_policy: ")},
		"misspelled key":             {newReplacer("use_memory_fallback", "use_memory_falback"), []string{`unknown key "use_memory_falback"`, "use_memory_fallback, wait_"}},
		"misspelled rule key":        {newReplacer("limit", "limt"), []string{"quotas.login.rules[0]", `"limt"`, "algorithm, anchor, burst, limit, lockout, max_lockout, period, window, zone"}},
		"misspelled value":           {newReplacer("sliding_log", "sliding-log"), []string{"rules[0].algorithm", "sliding_log, token_bucket"}},
		"duplicate key":              {newReplacer(`"limit": 5`, `"limit": 5, "Limit": 50`, "limit: 5", "limit: 5\n        Limit: 50"), []string{"limit: duplicate key"}},
		"no unit":                    {newReplacer(`"15m"`, "900", "15m", "900"), []string{"rules[0].window", "a duration with a unit"}},
		"capital M":                  {newReplacer("15m", "15M"), []string{"rules[0].window", `"15m"`}},
		"months":                     {newReplacer("15m", "1mo"), []string{"rules[0].window", "calendar"}},
		"grouped digits":             {newReplacer(": 5", `: "1,000"`), []string{"rules[0].limit", "decimal digits"}},
		"fraction":                   {newReplacer(": 5", ": 5.5"), []string{"rules[0].limit", "fraction"}},
		"yes":                        {newReplacer("true", `"yes"`), []string{"use_memory_fallback", "true or false"}},
		"curly quotes":               {newReplacer(`"deny"`, "“deny”"), []string{"line 4", "double quotes"}},
		"hash comment":               {newReplacer("true,", "true, # why"), []string{"line 3", "a comment starts with //"}},
		"tab indent":                 {newReplacer("\n  login:", "\n\tlogin:"), []string{"line 5", "spaces, not tabs"}},
		"no-break space":             {newReplacer("policy: proceed", "policy:\u00a0proceed"), []string{"line 2", "a plain space"}},
		"missing comma":              {newReplacer("true,", "true"), []string{"line 4", "invalid JSON"}},
		"Latin-1":                    {newReplacer("login", "entr\xe9e"), []string{"UTF-8"}},
		"empty file":                 {func(string) string { return "\r\n" }, []string{"empty"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			applied := false
			for file, original := range map[string]string{"c.json": validJSON, "c.yaml": validYAML} {
				edited := c.edit(original)
				if edited == original {
					continue
				}
				if applied = true; c.wantMessage == nil {
					runCommand(t, 0, "check", writeTempFile(t, file, edited)).assertEffectiveConfig()
				} else {
					runCommand(t, exitConfig, "check", writeTempFile(t, file, edited)).assertContains(file).assertContains(c.wantMessage...)
				}
			}
			if !applied {
				t.Error("edit changed neither the JSON nor the YAML file")
			}
		})
	}
}

func TestCheck_EveryRuleKindRoundTrips(t *testing.T) {
	t.Parallel()
	first := runCommand(t, 0, "check", writeTempFile(t, "app.json", appConfigJSON)).assertContains(
		`"max_lockout": "8h0m0s"`, `"period": "month"`, `"zone": "Europe/Paris"`, `"anchor": "2026-01-31T00:00:00+01:00"`,
		`"window": "1s"`, `"Acme.example": "pro"`, `"prefetch": 5`, `"concurrency"`)
	first.assertNotContains(`"0s"`)
	if again := runCommand(t, 0, "check", writeTempFile(t, "printed.json", first.stdout)); again.stdout != first.stdout {
		t.Errorf("check of its own output printed a different config:\n%s", again.stdout)
	}
}
