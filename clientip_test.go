package ratelimiter_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func TestClientIPKey_AddressSelection(t *testing.T) {
	const cloudFront = "CloudFront-Viewer-Address"
	rl := limitertest.Open(t, "memory://")
	for _, tc := range []struct {
		header     string
		ipv6Prefix int
		request    *http.Request
		want       string
	}{
		{"", 0, newPeerRequest(proxyAddr, xffPrefix+"198.51.100.1", xffPrefix+"203.0.113.9, 10.0.0.2"), "203.0.113.9"},
		{"", 0, newPeerRequest("192.0.2.5:1", xffPrefix+"198.51.100.1", xffPrefix+"203.0.113.9, 10.0.0.2"), "192.0.2.5"},
		{"", 0, newPeerRequest(proxyAddr, xffPrefix+"203.0.113.9", xffPrefix+"10.0.0.2"), "203.0.113.9"},
		{"", 0, newPeerRequest(proxyAddr, xffPrefix+"10.0.0.3, 203.0.113.9"), "203.0.113.9"},
		{"", 0, newPeerRequest(proxyAddr, xffPrefix+"203.0.113.9:5001"), "203.0.113.9"},
		{"", 0, newPeerRequest(proxyAddr, xffPrefix+"203.0.113.9:5002"), "203.0.113.9"},
		{"", 0, newPeerRequest("[::ffff:10.0.0.1]:1", xffPrefix+"203.0.113.9, ::ffff:10.0.0.2"), "203.0.113.9"},
		{"", 0, newPeerRequest("[fd00::1%eth0]:1", xffPrefix+"203.0.113.9"), "203.0.113.9"},

		// If no untrusted address precedes the trusted hops, the key is the last trusted hop.
		{"", 0, newPeerRequest(proxyAddr), "10.0.0.1"},
		{"", 0, newPeerRequest(proxyAddr, xffPrefix), "10.0.0.1"},
		{"", 0, newPeerRequest(proxyAddr, xffPrefix+"203.0.113.9, unknown"), "10.0.0.1"},
		{"", 0, newPeerRequest(proxyAddr, xffPrefix+"203.0.113.9, unknown, 10.0.0.2"), "10.0.0.2"},
		{"", 0, newPeerRequest(proxyAddr, xffPrefix+"10.0.0.3, 10.0.0.2"), "10.0.0.3"},
		{"", 0, newPeerRequest("@", xffPrefix+"203.0.113.9"), "unknown"},

		// Only the configured header is read.
		{"", 0, newPeerRequest(proxyAddr, "Forwarded: for=198.51.100.1", "X-Real-IP: 198.51.100.1"), "10.0.0.1"},
		{"x-real-ip", 0, newPeerRequest(proxyAddr, xffPrefix+"198.51.100.1", "X-Real-IP: 198.51.100.2", "X-Real-IP: 203.0.113.9"), "203.0.113.9"},
		{"forwarded", 0, newPeerRequest(proxyAddr, xffPrefix+"198.51.100.1", `Forwarded: for="198.51.100.2, for=203.0.113.9, for=10.0.0.2`), "203.0.113.9"},
		{"Forwarded", 0, newPeerRequest(proxyAddr, `Forwarded: for="[2001:db8::1]:80";host="x,for=198.51.100.1"`), "2001:db8::/64"},

		// CloudFront's value always ends in a port. In other headers, the last group is a port only if it cannot be part of the address.
		{cloudFront, 0, newPeerRequest(proxyAddr, cloudFront+": 2001:db8:1:2:a:b:c:d:51234"), "2001:db8:1:2::/64"},
		{cloudFront, 0, newPeerRequest(proxyAddr, cloudFront+": 2001:db8::a:b:c:d:443"), "2001:db8::/64"},
		{cloudFront, 128, newPeerRequest(proxyAddr, cloudFront+": 2001:db8::1:443"), "2001:db8::1"},
		{cloudFront, 128, newPeerRequest(proxyAddr, cloudFront+": 2001:db8:::443"), "2001:db8::"},
		{cloudFront, 128, newPeerRequest(proxyAddr, cloudFront+": [2001:db8::1]:443"), "2001:db8::1"},
		{cloudFront, 0, newPeerRequest(proxyAddr, cloudFront+": 203.0.113.9:443"), "203.0.113.9"},
		{cloudFront, 0, newPeerRequest(proxyAddr, cloudFront+": ::ffff:203.0.113.9:443"), "203.0.113.9"},
		{cloudFront, 0, newPeerRequest(proxyAddr, cloudFront+": :::443"), "10.0.0.1"},
		{"", 128, newPeerRequest(proxyAddr, xffPrefix+"2001:db8:1:2:a:b:c:d:443"), "2001:db8:1:2:a:b:c:d"},
		{"", 128, newPeerRequest(proxyAddr, xffPrefix+"2001:db8::1:51234"), "2001:db8::1"},
		{"", 128, newPeerRequest(proxyAddr, xffPrefix+"2001:db8::1:443"), "2001:db8::1:443"},

		{"", 0, newPeerRequest("[2001:db8::1]:1"), "2001:db8::/64"},
		{"", 0, newPeerRequest("[2001:db8::2]:1"), "2001:db8::/64"},
		{"", 0, newPeerRequest("[2001:db8:0:1::1]:1"), "2001:db8:0:1::/64"},
		{"", 56, newPeerRequest("[2001:db8:0:1::1]:1"), "2001:db8::/56"},
		{"", 128, newPeerRequest(proxyAddr, xffPrefix+"2001:db8::1%chosen"), "2001:db8::1"},
		{"", 0, newPeerRequest("192.0.2.1:1"), "192.0.2.1"},
		{"", 0, newPeerRequest("[::ffff:192.0.2.1]:1"), "192.0.2.1"},
		{"", 0, newPeerRequest("[::ffff:192.0.2.2]:1"), "192.0.2.2"},
		{"", 0, newPeerRequest("[64:ff9b::192.0.2.1]:1"), "192.0.2.1"},
		{"", 0, newPeerRequest("[64:ff9b:1::192.0.2.1]:1"), "192.0.2.1"},
		{"", 0, newPeerRequest("[64:ff9b:1:0:c0:2:100:0]:1"), "64:ff9b:1:0:c0:2:100:0"},
	} {
		key := assert.For(t).Must(rl.ClientIPKey(ratelimiter.ClientIPConfig{TrustedProxies: trustedProxies, Header: tc.header, IPv6Prefix: tc.ipv6Prefix}))
		if got := key(tc.request); got != "ip:"+tc.want {
			t.Errorf("from %s with %v: got %s, want ip:%s", tc.request.RemoteAddr, tc.request.Header, got, tc.want)
		}
	}
}

func TestClientIPKey_InvalidConfig(t *testing.T) {
	rl := limitertest.Open(t, "memory://")
	for field, cfg := range map[string]ratelimiter.ClientIPConfig{
		"IPv6Prefix":        {IPv6Prefix: 129},
		"Header":            {Header: "X-Real-IP, Forwarded"},
		"TrustedProxies[0]": {TrustedProxies: []netip.Prefix{{}}},
	} {
		if _, err := rl.ClientIPKey(cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("got error %v, want one that names %s", err, field)
		}
	}
	for _, entry := range []string{"", "proxy.internal", "10.0.0.0/33", "10.0.0.0/8,10.1.0.0/16"} {
		if _, err := rl.LimitByIP(1, time.Hour, entry); err == nil || !strings.Contains(err.Error(), "CIDR") {
			t.Errorf("trusted proxy %q: got error %v, want one containing CIDR", entry, err)
		}
	}
}

func TestClientIPKey_WarnsOnceForUntrustedPrivatePeer(t *testing.T) {
	const forwardedFor = xffPrefix + "203.0.113.9"
	var logs bytes.Buffer
	rl := limitertest.Open(t, "memory://", ratelimiter.WithLogger(slog.New(slog.NewTextHandler(&logs, &slog.HandlerOptions{Level: slog.LevelWarn}))))
	key := assert.For(t).Must(rl.ClientIPKey(ratelimiter.ClientIPConfig{TrustedProxies: trustedProxies}))
	for _, tc := range []struct {
		request  *http.Request
		warnings int
	}{
		{newPeerRequest("10.0.0.1:1", forwardedFor), 0}, {newPeerRequest("192.0.2.5:1", forwardedFor), 0}, {newPeerRequest("192.168.0.1:1"), 0},
		{newPeerRequest("192.168.0.1:1", forwardedFor), 1}, {newPeerRequest("127.0.0.1:1", forwardedFor), 1},
	} {
		if key(tc.request); strings.Count(logs.String(), "trusted proxy") != tc.warnings || strings.Contains(logs.String(), "203.0") {
			t.Errorf("after %s, want %d warnings: %s", tc.request.RemoteAddr, tc.warnings, &logs)
		}
	}
}

func TestClientIPKey_InvalidEntryUsesLastTrustedHopAndWarnsOnce(t *testing.T) {
	for header, entries := range map[string][]string{
		"X-Forwarded-For": {"unix:", "::", "[::]:80", "0.0.0.0", "::ffff:0.0.0.0", "224.0.0.1", "unknown", "-", "(null)", "localhost", ""},
		"Forwarded":       {"for=unknown", "for=_hidden", `for="[::]"`, "proto=https"},
	} {
		for _, entry := range entries {
			var logs limitertest.LogRecorder
			rl := limitertest.Open(t, "memory://", ratelimiter.WithLogger(logs.Logger()))
			key := assert.For(t).Must(rl.ClientIPKey(ratelimiter.ClientIPConfig{TrustedProxies: trustedProxies, Header: header}))
			for range 3 {
				assert.Equal(t, entry, key(newPeerRequest(proxyAddr, header+": 198.51.100.1, "+entry)), "ip:10.0.0.1")
			}
			assert.Equal(t, entry+": warning count", logs.Count("no client's address"), 1)
		}
	}
}

func TestClientIPKey_NoWarningForClientSuppliedEntry(t *testing.T) {
	var logs limitertest.LogRecorder
	rl := limitertest.Open(t, "memory://", ratelimiter.WithLogger(logs.Logger()))
	key := assert.For(t).Must(rl.ClientIPKey(ratelimiter.ClientIPConfig{TrustedProxies: trustedProxies}))
	before := logs.String()
	assert.Equal(t, "key", key(newPeerRequest(proxyAddr, xffPrefix+"unix:, 203.0.113.9")), "ip:203.0.113.9")
	assert.Equal(t, "logs after an invalid entry from the client", logs.String(), before)

	// The same entry from the proxy is logged, which shows that the recorder captures this warning.
	key(newPeerRequest(proxyAddr, xffPrefix+"203.0.113.9, unix:"))
	assert.Equal(t, "warning count after an invalid entry from the proxy", logs.Count("level=WARN"), 1)
}

func TestClientIPKey_AllocatesOnlyTheKey(t *testing.T) {
	key := assert.For(t).Must(limitertest.Open(t, "memory://").ClientIPKey(ratelimiter.ClientIPConfig{TrustedProxies: trustedProxies}))
	for name, r := range map[string]*http.Request{
		"IPv4":         newPeerRequest("192.0.2.1:1"),
		"IPv6":         newPeerRequest("[2001:db8:aaaa:bbbb::1]:1"),
		"two proxies":  newPeerRequest(proxyAddr, xffPrefix+"203.0.113.9, 10.0.0.2"),
		"1 MiB header": newPeerRequest(proxyAddr, xffPrefix+strings.Repeat("1.1.1.1,", 1<<17)+"203.0.113.9"),
	} {
		assert.Equal(t, name, testing.AllocsPerRun(100, func() { key(r) }), 1)
	}
}

func TestClientIPConfigAddr_ReturnsFullAddress(t *testing.T) {
	cfg := ratelimiter.ClientIPConfig{TrustedProxies: trustedProxies}
	for want, r := range map[string]*http.Request{
		"2001:db8::1": newPeerRequest(proxyAddr, xffPrefix+"198.51.100.1, 2001:db8::1"),
		"203.0.113.9": newPeerRequest(proxyAddr, xffPrefix+"::ffff:203.0.113.9"),
		"192.0.2.5":   newPeerRequest("192.0.2.5:1", xffPrefix+"10.0.0.7"),
		"invalid IP":  newPeerRequest("@", xffPrefix+"10.0.0.7"),
	} {
		assert.Equal(t, "address", cfg.Addr(r).String(), want)
	}
	cfg.Header = "two names"
	assert.Equal(t, "invalid config", cfg.Addr(newPeerRequest(proxyAddr)), netip.Addr{})
}

func TestRemoteAddrKey_StripsPort(t *testing.T) {
	for peer, want := range map[string]string{"192.0.2.1:80": "192.0.2.1", "[2001:db8::1]:80": "2001:db8::1", "192.0.2.1": "192.0.2.1", "@": "@"} {
		if got := ratelimiter.RemoteAddrKey(newPeerRequest(peer, "X-Forwarded-For: 203.0.113.9")); got != want {
			t.Errorf("%s: got %s, want %s", peer, got, want)
		}
	}
}

func TestJoinKey_DistinctPartsGiveDistinctKeys(t *testing.T) {
	texts := []string{"", "a", "c", "a:b", "b:c", ":", `\`, `\:`, `a\`, `\\`}
	lists, seen := [][]string{nil}, map[string][]string{}
	for i := 0; i < len(lists); i++ {
		parts := lists[i]
		key := ratelimiter.JoinKey(parts...)
		if other, exists := seen[key]; exists {
			t.Errorf("parts %q and %q have the same key %q", parts, other, key)
		}
		if seen[key] = parts; len(parts) < 3 {
			for _, text := range texts {
				lists = append(lists, append([]string{text}, parts...))
			}
		}
	}
}

func TestClientIPKey_UnsetFieldsFollowReloadedConfig(t *testing.T) {
	rl := limitertest.Open(t, "memory://")
	newKeyFunc := func(cfg ratelimiter.ClientIPConfig) func(*http.Request) string {
		return assert.For(t).Must(rl.ClientIPKey(cfg))
	}
	defaultKey := newKeyFunc(ratelimiter.ClientIPConfig{})
	customHeaderKey := newKeyFunc(ratelimiter.ClientIPConfig{Header: "X-Forwarded-For"})
	customProxiesKey := newKeyFunc(ratelimiter.ClientIPConfig{TrustedProxies: trustedProxies[1:]})
	r := newPeerRequest(proxyAddr, xffPrefix+"203.0.113.1", "X-Real-IP: 203.0.113.2")
	assert.Equal(t, "default config", defaultKey(r), "ip:10.0.0.1")

	reloadConfig(t, rl, ratelimiter.Config{TrustedProxies: []string{"10.0.0.0/8"}})
	assert.Equal(t, "trusted_proxies set", defaultKey(r), "ip:203.0.113.1")

	reloadConfig(t, rl, ratelimiter.Config{TrustedProxies: []string{" 10.0.0.1 "}, ClientIPHeader: " x-real-ip"})
	assert.Equal(t, "client_ip_header set", defaultKey(r), "ip:203.0.113.2")
	assert.Equal(t, "ClientAddr", rl.ClientAddr(r).String(), "203.0.113.2")
	assert.Equal(t, "Header overrides the config", customHeaderKey(r), "ip:203.0.113.1")
	assert.Equal(t, "TrustedProxies overrides the config", customProxiesKey(r), "ip:10.0.0.1")

	assert.ErrorContains(t, rl.OnConfigReload("", &ratelimiter.Config{TrustedProxies: []string{"lb.internal"}, ClientIPHeader: "X-Real-IP:"}),
		"trusted_proxies", "lb.internal", "client_ip_header")
	assert.Equal(t, "after a rejected reload", defaultKey(r), "ip:203.0.113.2")

	reloadConfig(t, rl, ratelimiter.Config{})
	assert.Equal(t, "settings removed", defaultKey(r), "ip:10.0.0.1")
}

func TestClientAddr_TrustedProxiesLayerPrecedence(t *testing.T) {
	for _, tc := range []struct{ file, envValue, want string }{
		{`{"key_prefix": "x"}`, "", "203.0.113.9"},
		{`{"trusted_proxies": []}`, "", "10.0.0.1"},
		{`{"trusted_proxies": ["unix", "192.168.0.0/16"]}`, "", "10.0.0.1"},
		{`{"trusted_proxies": ["unix"]}`, "192.168.0.0/16, 10.0.0.1", "203.0.113.9"},
	} {
		t.Run(tc.file, func(t *testing.T) {
			if tc.envValue != "" {
				t.Setenv("CLIENTS_TRUSTED_PROXIES", tc.envValue)
			}
			rl := limitertest.Open(t, "memory://",
				ratelimiter.WithConfig(ratelimiter.Config{TrustedProxies: []string{"10.0.0.0/8"}}),
				ratelimiter.WithConfigSource("clients", string(limitertest.NewConfigFile(t, tc.file))))
			assert.Equal(t, "client", rl.ClientAddr(newPeerRequest(proxyAddr, xffPrefix+"203.0.113.9")).String(), tc.want)
		})
	}
}

func TestClientIPKey_UnixEntryTrustsOnlyUnixSocketPeers(t *testing.T) {
	for source, newMiddleware := range map[string]func(*ratelimiter.RateLimiter) (func(http.Handler) http.Handler, error){
		"argument": func(rl *ratelimiter.RateLimiter) (func(http.Handler) http.Handler, error) {
			return rl.LimitByIP(1, time.Hour, "unix")
		},
		"config": func(rl *ratelimiter.RateLimiter) (func(http.Handler) http.Handler, error) {
			reloadConfig(t, rl, ratelimiter.Config{TrustedProxies: []string{"unix"}})
			return rl.LimitByIP(1, time.Hour)
		},
	} {
		h := assert.For(t).Must(newMiddleware(limitertest.Open(t, "memory://")))(okHandler)
		send := startUnixServer(t, h)
		assert.Equal(t, source+": first client", send("203.0.113.1"), 200)
		assert.Equal(t, source+": second client", send("203.0.113.2"), 200)
		assert.Equal(t, source+": first client with a forged entry", send("198.51.100.1, 203.0.113.1"), 429)
		for _, peer := range []string{"127.0.0.1:1", "pipe"} {
			assertStatuses(t, h, newPeerRequest(peer, xffPrefix+"203.0.113.3"), 200)
			assertStatuses(t, h, newPeerRequest(peer, xffPrefix+"203.0.113.4"), 429)
		}
	}
}

// startUnixServer serves h on a Unix socket. The returned function sends a request as a proxy would, and returns its status.
func startUnixServer(t *testing.T, h http.Handler) func(forwardedFor string) int {
	t.Chdir(t.TempDir()) // the length of a socket path is limited
	server := &httptest.Server{Listener: assert.For(t).Must(net.Listen("unix", "app.sock")), Config: &http.Server{Handler: h}}
	server.Start()
	t.Cleanup(server.Close)
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", "app.sock")
	}}
	return func(forwardedFor string) int {
		r := assert.For(t).Must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://app.test", nil))
		r.Header.Set("X-Forwarded-For", forwardedFor)
		resp := assert.For(t).Must(transport.RoundTrip(r))
		defer resp.Body.Close()
		return resp.StatusCode
	}
}

func TestNewRPCKeyFunc_MatchesClientIPKey(t *testing.T) {
	rl := limitertest.Open(t, "memory://")
	metadata := func(_ context.Context, name string) []string {
		return map[string][]string{"x-real-ip": {"2001:db8::1"}}[name]
	}
	key := assert.For(t).Must(hooks.Get(rl).NewRPCKeyFunc(ratelimiter.ClientIPConfig{TrustedProxies: trustedProxies}, metadata))
	assert.Equal(t, "header absent", key(t.Context(), proxyAddr), "ip:10.0.0.1")
	reloadConfig(t, rl, ratelimiter.Config{ClientIPHeader: "X-Real-IP"})
	assert.Equal(t, "trusted peer", key(t.Context(), proxyAddr), "ip:2001:db8::/64")
	assert.Equal(t, "untrusted peer", key(t.Context(), "192.0.2.5:1"), "ip:192.0.2.5")
	assert.ErrorContains(t, assert.ErrorOf(hooks.Get(rl).NewRPCKeyFunc(ratelimiter.ClientIPConfig{IPv6Prefix: 129}, metadata)), "IPv6Prefix")
}

func TestClientIPKey_HashesIfHashIPKeysEnabled(t *testing.T) {
	rl, hasher := limitertest.Open(t, "memory://"), assert.For(t).Must(ratelimiter.NewKeyHasher("secret"))
	key := assert.For(t).Must(rl.ClientIPKey(ratelimiter.ClientIPConfig{Hasher: hasher}))
	reloadConfig(t, rl, ratelimiter.Config{HashIPKeys: new(true)})
	for peer, client := range map[string]string{"192.0.2.1:1": "192.0.2.1", "[2001:db8::1]:1": "2001:db8::/64"} {
		if got := key(newPeerRequest(peer)); got != "ip:"+hasher.Hash(client) {
			t.Errorf("%s: got key %s, want the hash of %s", peer, got, client)
		}
	}
	if _, err := rl.ClientIPKey(ratelimiter.ClientIPConfig{}); err == nil || !strings.Contains(err.Error(), "Hasher") {
		t.Errorf("ClientIPKey without a Hasher: got error %v, want one that names Hasher", err)
	}

	reloadConfig(t, rl, ratelimiter.Config{})
	if got := key(newPeerRequest("192.0.2.1:1")); got != "ip:192.0.2.1" {
		t.Errorf("hash_ip_keys disabled: got key %s, want ip:192.0.2.1", got)
	}
	assert.For(t).Must(rl.ClientIPKey(ratelimiter.ClientIPConfig{}))
	if err := rl.OnConfigReload("", &ratelimiter.Config{HashIPKeys: new(true)}); err == nil || rl.HashIPKeys() {
		t.Errorf("enabling hash_ip_keys while a KeyFunc has no Hasher: got error %v, want a rejected reload", err)
	}
}

func TestClientIPKey_HasherDefaultsToWithKeyHasher(t *testing.T) {
	shared, custom := assert.For(t).Must(ratelimiter.NewKeyHasher("shared")), assert.For(t).Must(ratelimiter.NewKeyHasher("own"))
	rl := limitertest.Open(t, "memory://", ratelimiter.WithKeyHasher(shared), ratelimiter.WithConfig(ratelimiter.Config{HashIPKeys: new(true)}))
	key := assert.For(t).Must(rl.ClientIPKey(ratelimiter.ClientIPConfig{Hasher: custom}))
	assert.Equal(t, "key with ClientIPConfig.Hasher", key(newPeerRequest("192.0.2.1:1")), "ip:"+custom.Hash("192.0.2.1"))

	h := assert.For(t).Must(rl.LimitByIP(1, time.Hour))(okHandler)
	assertStatuses(t, h, newPeerRequest("192.0.2.1:1"), 200, 429)
	assert.ErrorIs(t, rl.Reset(t.Context(), "ip:"+shared.Hash("192.0.2.1")), nil)
	assertStatuses(t, h, newPeerRequest("192.0.2.1:1"), 200, 429)
}

func TestClientIPKey_TogglingHashIPKeysChangesKeysAndWarns(t *testing.T) {
	var logs limitertest.LogRecorder
	rl := limitertest.Open(t, "memory://", ratelimiter.WithLogger(logs.Logger()), ratelimiter.WithKeyHasher(assert.For(t).Must(ratelimiter.NewKeyHasher("secret"))))
	h := assert.For(t).Must(rl.LimitByIP(1, time.Hour))(okHandler)
	assertStatuses(t, h, newPeerRequest("192.0.2.1:1"), 200, 429)

	reloadConfig(t, rl, ratelimiter.Config{HashIPKeys: new(true)})
	assert.Equal(t, "warning count after enabling", logs.Count("hash_ip_keys has changed"), 1)
	assertStatuses(t, h, newPeerRequest("192.0.2.1:1"), 200, 429)

	reloadConfig(t, rl, ratelimiter.Config{HashIPKeys: new(true), ClientIPHeader: "Forwarded"})
	assert.Equal(t, "warning count after an unrelated change", logs.Count("hash_ip_keys has changed"), 1)

	reloadConfig(t, rl, ratelimiter.Config{})
	assert.Equal(t, "warning count after disabling", logs.Count("hash_ip_keys has changed"), 2)
	assertStatuses(t, h, newPeerRequest("192.0.2.1:1"), 429) // the counter of the unhashed key still exists
}
