package ratelimiter

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/internal/clientip"
)

// ClientIPConfig configures [RateLimiter.ClientIPKey]. The zero value uses the limiter's config, which by default
// trusts no proxy.
type ClientIPConfig struct {
	// TrustedProxies are the networks from which Header is trusted. If it is empty, the config's trusted_proxies
	// apply.
	TrustedProxies []netip.Prefix
	// Header names the header that contains the client's address: X-Forwarded-For, Forwarded, or one with a single
	// address, such as X-Real-IP. The default is the config's client_ip_header, or else X-Forwarded-For.
	Header string
	// IPv6Prefix is the length in bits of the prefix that identifies an IPv6 client. The default is 64.
	IPv6Prefix int
	// Hasher hashes addresses while hash_ip_keys is true, and is then required. The default is the hasher from
	// [WithKeyHasher].
	Hasher *KeyHasher
}

// Addr returns the client's full address, for use with an allowlist. If the client has no address or cfg is invalid,
// it returns the zero Addr, which no network contains.
//
// Addr uses only cfg's own fields, because it has no limiter. If the proxies are listed in the limiter's config, use
// [RateLimiter.ClientAddr]: Addr would return the proxy's address.
func (cfg ClientIPConfig) Addr(r *http.Request) netip.Addr {
	cfg.Header = cmp.Or(strings.TrimSpace(cfg.Header), clientip.DefaultHeader)
	proxyConfig, err := cfg.parseProxyConfig()
	if err != nil {
		return netip.Addr{}
	}
	return resolveClientAddr(proxyConfig, r)
}

func resolveClientAddr(proxyConfig clientip.ProxyConfig, r *http.Request) netip.Addr {
	addr, _ := proxyConfig.Client(r.RemoteAddr, r.Header[proxyConfig.Header.Name])
	return addr
}

// parseProxyConfig validates and converts TrustedProxies and Header. A field that cfg does not set is empty in the
// result.
func (cfg ClientIPConfig) parseProxyConfig() (proxyConfig clientip.ProxyConfig, err error) {
	proxyConfig = clientip.ProxyConfig{Proxies: &clientip.Proxies{}, Header: &clientip.Header{}}
	for i, network := range cfg.TrustedProxies {
		added := proxyConfig.Proxies.Add(network)
		if !added {
			return proxyConfig, fmt.Errorf("TrustedProxies[%d] is not a valid network", i)
		}
	}
	if name := strings.TrimSpace(cfg.Header); name != "" {
		proxyConfig.Header, err = clientip.ParseHeader(name)
		if err != nil {
			return proxyConfig, fmt.Errorf("Header %w", err) //nolint:staticcheck // Header is a field name
		}
	}
	return proxyConfig, nil
}

// clientKeys builds keys from one ClientIPConfig and the limiter's current settings.
type clientKeys struct {
	core       *core
	overrides  clientip.ProxyConfig // an empty field inherits from the settings
	ipv6Prefix int
	hasher     *KeyHasher
	warned     [len(proxyWarnings)]atomic.Bool
}

var proxyWarnings = [...]string{
	clientip.UntrustedProxy: "a private peer that is not a trusted proxy sent a forwarded header; if it is your proxy, all its clients share one limit",
	clientip.NoAddress:      "a trusted proxy sent an entry that is no client's address; all such clients share that proxy's limit",
}

func newClientKeys(c *core, cfg ClientIPConfig) (*clientKeys, error) {
	k := &clientKeys{core: c, hasher: cfg.Hasher, ipv6Prefix: cmp.Or(cfg.IPv6Prefix, clientip.DefaultIPv6Prefix)}
	err := checkRange(int64(k.ipv6Prefix), 1, 128)
	if err != nil {
		return nil, fmt.Errorf("ratelimiter: ClientIPConfig: IPv6Prefix %w", err)
	}
	k.overrides, err = cfg.parseProxyConfig()
	if err != nil {
		return nil, fmt.Errorf("ratelimiter: ClientIPConfig: %w", err)
	}
	return k, nil
}

func (k *clientKeys) currentProxyConfig() clientip.ProxyConfig {
	proxyConfig := k.core.settings.Load().proxyConfig
	if !k.overrides.Proxies.IsEmpty() {
		proxyConfig.Proxies = k.overrides.Proxies
	}
	if k.overrides.Header.Name != "" {
		proxyConfig.Header = k.overrides.Header
	}
	return proxyConfig
}

func (k *clientKeys) keyForRequest(r *http.Request) string {
	proxyConfig := k.currentProxyConfig()
	return k.buildKey(proxyConfig, r.RemoteAddr, r.Header[proxyConfig.Header.Name])
}

func (k *clientKeys) buildKey(proxyConfig clientip.ProxyConfig, peer string, headerValues []string) string {
	addr, problem := proxyConfig.Client(peer, headerValues)
	if problem != clientip.NoProblem {
		k.warnOnce(problem, proxyConfig.Header.Name)
	}
	const prefix = clientip.KeyPrefix
	key := clientip.AppendName(append(make([]byte, 0, 64), prefix...), addr, k.ipv6Prefix)
	if k.hasher != nil && *k.core.settings.Load().config.HashIPKeys {
		return prefix + k.hasher.Hash(string(key[len(prefix):]))
	}
	return string(key)
}

// warnOnce logs the first occurrence of problem. It never logs the header's value, which the client may control.
func (k *clientKeys) warnOnce(problem clientip.ConfigProblem, header string) {
	e := k.core.engine.Load()
	if e == nil || k.warned[problem].Load() {
		return
	}
	first := k.warned[problem].CompareAndSwap(false, true)
	if first {
		e.Log().Warn(proxyWarnings[problem], "header", header)
	}
}
