package main

import (
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestResolveKey_AddressRequiresIPOrLiteral(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.Start(t).URL())
	for _, address := range []string{
		"203.0.113.9", " 203.0.113.9", "203.0.113.9:443", "203.0.113.0/24", "ip:203.0.113.0/24", "::ffff:203.0.113.9",
		"2001:db8::1", "[2001:db8::1]", "2001:db8::/64", "ip:2001:db8::1", "ip:2001:DB8::/64",
	} {
		for _, command := range [][]string{
			{"block", "--for=1h", "login"}, {"unblock", "login"}, {"reset", "login"}, {"inspect", "login"},
			{"adjust", "--by=1", "login"}, {"reset", "--counter"}, {"inspect", "--inline=1/1h"},
		} {
			runCommand(t, exitUsage, slices.Concat(command, app.storeFlags, []string{address})...).assertContains("--ip", "--literal")
		}
	}
	for _, key := range []string{"ip:203.0.113.9", "ip:2001:db8::/64", "ip:2001:db8::/56", "ip:unknown", "1.2.3", "203.0.113.9/login"} {
		app.runCommand(0, "inspect", "login", key)
	}
	app.runCommand(0, "block", "--for=1h", "--literal", "login", "203.0.113.9")
	app.assertReasons("login", "203.0.113.9", ratelimiter.Blocked)
	app.runCommand(0, "block", "--for=1h", "--ip", "login", "2001:db8::/64")
	app.assertReasons("login", "ip:2001:db8::/64", ratelimiter.Blocked)
	app.runCommand(exitUsage, "block", "--for=1h", "--ip", "login", "203.0.113.0/24").assertContains("one client")

	hashIPKeys := writeTempFile(t, "code.json", `{"hash_ip_keys": true}`)
	app.runCommand(exitUsage, "block", "--code", hashIPKeys, "--for=1h", "login", "ip:203.0.113.9").assertContains("--ip")
}

func TestAddressKey_MatchesClientIPKey(t *testing.T) {
	t.Setenv(secretVariable, "hunter2")
	hasher := assert.For(t).Must(ratelimiter.NewKeyHasher("hunter2"))
	for _, hashIPKeys := range []bool{false, true} {
		rl := limitertest.Open(t, "memory://", ratelimiter.WithConfig(ratelimiter.Config{HashIPKeys: &hashIPKeys}))
		keyFunc := assert.For(t).Must(rl.ClientIPKey(ratelimiter.ClientIPConfig{Hasher: hasher, IPv6Prefix: 56}))
		for _, address := range []string{"203.0.113.9", "::ffff:203.0.113.9", "2001:db8:1:2ff::3", "fe80::1%eth0", "64:ff9b::cb00:7109"} {
			want := keyFunc(&http.Request{RemoteAddr: netip.AddrPortFrom(netip.MustParseAddr(address), 1).String()})
			if got, err := addressKey(address, 56, hashIPKeys); got != want {
				t.Errorf("%s: got %q, %v; want %q", address, got, err, want)
			}
		}
	}
}

func TestHash_IsHMACSHA256(t *testing.T) {
	// RFC 4231, test case 2.
	t.Setenv(secretVariable, "Jefe")
	if got := runCommand(t, 0, "hash", "what do ya want for nothing?").stdout; got != "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843\n" {
		t.Errorf("hash printed %q, want the HMAC of RFC 4231", got)
	}
}
