package clientip

import (
	"net/netip"
)

const (
	// KeyPrefix is the prefix of a client's key. It is followed by the output of AppendName or, with hash_ip_keys, by
	// the KeyHasher's hash of that output.
	KeyPrefix = "ip:"
	// DefaultIPv6Prefix is the default length, in bits, of the prefix that identifies an IPv6 client.
	DefaultIPv6Prefix = 64
)

var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	nat64Local = netip.MustParsePrefix("64:ff9b:1::/48")
)

// AppendName appends the client identifier for addr to dst: 203.0.113.9, 2001:db8::/64, or "unknown" for the zero
// Addr. addr must come from ParseAddr or ProxyConfig.Client, and ipv6Prefix must be from 1 to 128.
func AppendName(dst []byte, addr netip.Addr, ipv6Prefix int) []byte {
	if !addr.IsValid() {
		return append(dst, "unknown"...)
	}
	if addr.Is4() {
		return addr.AppendTo(dst)
	}
	b := addr.As16()
	isLocalNAT64 := nat64Local.Contains(addr)
	// A local-use NAT64 address with a /96 prefix has zero bytes followed by the IPv4 address, as in
	// 64:ff9b:1::203.0.113.9.
	hasSlash96Layout := [4]byte(b[8:12]) == [4]byte{} && b[12] != 0
	endsInIPv4 := nat64.Contains(addr) || isLocalNAT64 && hasSlash96Layout
	switch {
	case endsInIPv4:
		return netip.AddrFrom4([4]byte(b[12:])).AppendTo(dst)
	case isLocalNAT64 || ipv6Prefix == 128:
		// The offset of the IPv4 address in a local-use NAT64 address is unknown, so masking could merge distinct
		// clients.
		return addr.AppendTo(dst)
	}
	return netip.PrefixFrom(addr, ipv6Prefix).Masked().AppendTo(dst)
}
