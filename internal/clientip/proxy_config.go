package clientip

import (
	"fmt"
	"net/netip"
	"net/textproto"
	"regexp"
	"strings"
)

// DefaultHeader is the client address header that nearly every proxy sets.
const DefaultHeader = "X-Forwarded-For"

// ProxyConfig specifies the trusted proxies, and the header in which they send the client's address. Its fields are
// pointers because it is copied for each request.
type ProxyConfig struct {
	Proxies *Proxies
	Header  *Header
}

// ConfigProblem indicates a proxy misconfiguration that makes all of the proxy's clients share one address.
type ConfigProblem uint8

const (
	// NoProblem means that no misconfiguration was detected.
	NoProblem ConfigProblem = iota
	// UntrustedProxy means that the header came from a private peer that is not trusted.
	UntrustedProxy
	// NoAddress means that a trusted proxy's entry is not a valid client address.
	NoAddress
)

var carrierGradeNAT = netip.MustParsePrefix("100.64.0.0/10")

// Client returns the first untrusted address, starting at the connection's peer and continuing from right to left
// through lines, the values of c.Header. If the valid addresses are all trusted, it returns the last one. A peer with
// no IP address, as on a Unix socket, is the zero Addr.
func (c ProxyConfig) Client(peer string, lines []string) (netip.Addr, ConfigProblem) {
	var client netip.Addr
	onUnixSocket := peer == "" || peer[0] == '@' || peer[0] == '/'
	if !onUnixSocket {
		client, _ = ParseAddr(peer)
	}
	if len(lines) == 0 {
		return client, NoProblem
	}
	trusted := c.Proxies.contains(client) || onUnixSocket && c.Proxies.unix
	if !trusted && isPublic(client) {
		return client, NoProblem
	}
	if !trusted {
		return client, UntrustedProxy
	}
	for hop := range Hops(lines, c.Header.syntax) {
		if !hop.IsValid() {
			return client, NoAddress
		}
		client = hop
		if !c.Proxies.contains(client) {
			break
		}
	}
	return client, NoProblem
}

func isPublic(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !carrierGradeNAT.Contains(addr)
}

// Proxies is a set of trusted peers. The zero value is empty.
type Proxies struct {
	networks []netip.Prefix
	unix     bool
}

// ParseProxies parses CIDRs, single addresses, and "unix" for peers on a Unix socket. The returned *Proxies is never
// nil.
func ParseProxies(entries []string) (*Proxies, error) {
	p := &Proxies{}
	for _, entry := range entries {
		text := strings.TrimSpace(entry)
		if strings.EqualFold(strings.TrimSuffix(text, ":"), "unix") { // nginx writes "unix:"
			p.unix = true
			continue
		}
		network, _ := netip.ParsePrefix(text) // a parse error yields an invalid prefix, which Add rejects
		if addr, err := netip.ParseAddr(text); err == nil {
			network = netip.PrefixFrom(addr, addr.BitLen())
		}
		added := p.Add(network)
		if !added {
			return p, fmt.Errorf(`%.60q is not a CIDR such as 10.0.0.0/8, an IP address, or "unix"`, entry)
		}
	}
	return p, nil
}

// Add adds network to the set if it is valid, and reports whether it is.
func (p *Proxies) Add(network netip.Prefix) bool {
	if network.Addr().Is4In6() {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	if network.IsValid() {
		p.networks = append(p.networks, network)
	}
	return network.IsValid()
}

// IsEmpty reports whether no peer is trusted.
func (p *Proxies) IsEmpty() bool { return len(p.networks) == 0 && !p.unix }

func (p *Proxies) contains(addr netip.Addr) bool {
	for _, network := range p.networks {
		if network.Contains(addr) {
			return true
		}
	}
	return false
}

// Header identifies the header in which proxies send the client's address.
type Header struct {
	Name      string // in the canonical form of net/http
	LowerName string // in lower case, for gRPC metadata
	syntax    Syntax
}

var headerNamePattern = regexp.MustCompile("^[0-9A-Za-z!#$%&'*+.^_`|~-]+$")

// ParseHeader parses a case-insensitive header name. The returned *Header is never nil.
func ParseHeader(name string) (*Header, error) {
	if !headerNamePattern.MatchString(name) {
		return &Header{}, fmt.Errorf("must be a single HTTP header name, got %.60q", name)
	}
	h := &Header{Name: textproto.CanonicalMIMEHeaderKey(name), LowerName: strings.ToLower(name)}
	switch h.LowerName {
	case "forwarded":
		h.syntax = RFC7239
	case "cloudfront-viewer-address":
		h.syntax = WithPort
	}
	return h, nil
}
