package main

import (
	"testing"
)

func TestHelp_EveryCommand(t *testing.T) {
	t.Parallel()
	runCommand(t, exitUsage).assertContains("Usage:")
	for _, arg := range []string{"help", "-h", "--help"} {
		runCommand(t, 0, arg).assertContains("Exit status:", "unblock QUOTA KEY")
	}
	for _, command := range []string{"check", "doctor", "list", "adjust", "inspect", "reset", "block", "unblock", "hash"} {
		if help := runCommand(t, 0, "help", command).assertContains("Usage: ratelimitctl " + command); help.stdout != runCommand(t, 0, command, "-h").stdout {
			t.Errorf("help %s output differs from %[1]s -h", command)
		}
	}
}

func TestRun_UsageErrorOmitsPassword(t *testing.T) {
	t.Parallel()
	const url = "valkey://ops:hunter2@"
	for wantMessage, args := range map[string][]string{
		"the first argument must be": {url},
		"expected one FILE":          {"check"},
		"json or yaml":               {"check", "--format", "toml", "f"},
		"bad flag syntax":            {"inspect", "---url=" + url, "q", "k"},
		"not defined: -secret":       {"inspect", "--secret=hunter2", "q", "k"},
		"-config: must not be empty": {"reset", "--config", "", "q", "k"},
		"arguments QUOTA and KEY":    {"reset", "login"},
		"no QUOTA":                   {"reset", "--counter", "q", "k"},
		"KEY must not be empty":      {"reset", "--hash", "q", ""},
		"--for must be":              {"block", "q", "k"},
		"1ms to 366 days":            {"block", "--for", "9000h", "q", "k"},
		"vary in length":             {"block", "--for", "1mo", "q", "k"},
		"not defined: -counter":      {"block", "--for", "1h", "--counter", "k"},
		"such as 100/1m":             {"reset", "--inline", "100/60", "k"},
		"not both":                   {"reset", "--hash", "--ip", "q", "k"},
		"one IP address":             {"reset", "--counter", "--ip", "192.0.2.1:80"},
		"IPv6Prefix":                 {"reset", "--counter", "--ip", "--ipv6-prefix", "129", "2001:db8::1"},
		"requires --ip":              {"reset", "--counter", "--ipv6-prefix", "56", "2001:db8::1"},
		secretVariable:               {"hash", "ada"},
		"no store is specified":      {"reset", "--counter", "k"},
		"own process":                {"reset", "--counter", "--url", "memory://", "k"},
	} {
		t.Run(wantMessage, func(t *testing.T) {
			runCommand(t, exitUsage, args...).assertContains(wantMessage).assertNotContains("hunter2")
		})
	}
}
