package ratelimiter

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"github.com/ratelimiter/ratelimiter/internal/clientip"
)

// RemoteAddrKey returns the TCP peer's address without its port. Behind a proxy that is the proxy's address, and one
// IPv6 client controls billions of addresses, so prefer [RateLimiter.ClientIPKey].
func RemoteAddrKey(r *http.Request) string {
	if host, _, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		return host
	}
	return r.RemoteAddr
}

// ClientAddr is like [ClientIPConfig.Addr], but uses the config's trusted_proxies and client_ip_header.
func (rl *RateLimiter) ClientAddr(r *http.Request) netip.Addr {
	return resolveClientAddr(rl.settings.Load().proxyConfig, r)
}

// ClientIPKey returns a KeyFunc that identifies a client by its IP address, and whose result the client cannot forge.
// If the TCP peer is a trusted proxy, it scans the forwarded header from right to left and uses the first untrusted
// address. If the addresses end before that, it uses the last trusted one.
//
// Keys have the form ip:<address>, ip:<IPv6 prefix>, or with hash_ip_keys ip:<HMAC>. Clients with no address, such as
// those on a Unix socket, share the key ip:unknown.
func (rl *RateLimiter) ClientIPKey(cfg ClientIPConfig) (func(*http.Request) string, error) {
	k, err := rl.registerClientKeys(cfg)
	if err != nil {
		return nil, err
	}
	return k.keyForRequest, nil
}

// newClientIPKeyFunc is ClientIPKey for trusted proxies that are given as strings.
func (rl *RateLimiter) newClientIPKeyFunc(trustedProxies []string) (func(*http.Request) string, error) {
	proxies, err := clientip.ParseProxies(trustedProxies)
	if err != nil {
		return nil, fmt.Errorf("ratelimiter: trusted proxy %w", err)
	}
	k, err := rl.registerClientKeys(ClientIPConfig{})
	if err != nil {
		return nil, err
	}
	k.overrides.Proxies = proxies
	return k.keyForRequest, nil
}
