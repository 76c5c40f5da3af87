// Package clientip determines the client address of a proxied request, and formats it as a key. It parses a header
// from right to left, because everything to the left of a proxy's entry is untrusted client input, and never reads
// beyond the last entry that the caller consumes.
package clientip

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
)

// maxEntryLength is an upper bound on the length of an address, including its port, zone and whitespace.
const maxEntryLength = 128

// Syntax is the format of the addresses in a header.
type Syntax uint8

const (
	// List is a comma-separated list of one or more addresses, as in X-Forwarded-For.
	List Syntax = iota
	// RFC7239 is the syntax of the Forwarded header.
	RFC7239
	// WithPort is a List whose entries always end in a port, with no brackets around
	// IPv6, as in CloudFront-Viewer-Address. So 2001:db8::1:443 is 2001:db8::1.
	WithPort
)

// Hops yields the addresses in a header's lines from right to left, so the nearest proxy's entry is first. For an
// entry that is not a valid client address, such as "unix:" or "::", it yields the zero Addr and stops.
func Hops(lines []string, syntax Syntax) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, line := range slices.Backward(lines) {
			for more := true; more; {
				var entry string
				if syntax == RFC7239 {
					line, entry, more = cutElement(line)
				} else {
					line, entry, more = cutAddress(line)
				}
				addr := parseEntry(entry, syntax)
				if !yield(addr) || !addr.IsValid() {
					return
				}
			}
		}
	}
}

// parseEntry parses one entry. It returns the zero Addr if entry is not a valid source address.
func parseEntry(entry string, syntax Syntax) netip.Addr {
	// Some proxies append a port to an IPv6 address without brackets. Unless syntax is WithPort, the last group is
	// treated as a port only if the entire entry is not a valid address.
	preferred, fallback := entry, entry
	if i := strings.LastIndexByte(entry, ':'); i >= 0 && isPort(entry[i:]) {
		fallback = entry[:i]
	}
	if syntax == WithPort {
		preferred, fallback = fallback, preferred
	}
	addr, ok := ParseAddr(preferred)
	if !ok {
		addr, _ = ParseAddr(fallback)
	}
	if addr.IsUnspecified() || addr.IsMulticast() {
		return netip.Addr{}
	}
	return addr
}

// cutAddress splits the last entry from a comma-separated list. entry is empty if it exceeds maxEntryLength.
func cutAddress(line string) (rest, entry string, more bool) {
	start := max(len(line)-maxEntryLength, 0)
	if i := strings.LastIndexByte(line[start:], ','); i >= 0 {
		return line[:start+i], trimWhitespace(line[start+i+1:]), true
	}
	if start > 0 {
		return "", "", false
	}
	return "", trimWhitespace(line), false
}

// cutElement splits the last element from a Forwarded line. node is the value of the element's "for" parameter, or
// empty unless there is exactly one. For "for=a, for=b;proto=https" it returns "for=a" and "b".
func cutElement(line string) (rest, node string, more bool) {
	forCount := 0
	for {
		index, balanced := findLastSeparator(line)
		if !balanced {
			return "", "", false
		}
		name, value, _ := strings.Cut(trimWhitespace(line[index+1:]), "=")
		if strings.EqualFold(name, "for") {
			node = strings.TrimSuffix(strings.TrimPrefix(value, `"`), `"`)
			forCount++
		}
		elementContinues := index >= 0 && line[index] == ';'
		line = line[:max(index, 0)]
		if elementContinues {
			continue
		}
		if forCount != 1 || len(node) > maxEntryLength {
			return "", "", false
		}
		return line, node, index >= 0
	}
}

// findLastSeparator returns the index of the last comma or semicolon, or -1. It skips quoted strings, because a quoted
// host is client input of any length. balanced is false if the line begins inside a quoted string.
func findLastSeparator(line string) (index int, balanced bool) {
	quoted := false
	for i := len(line) - 1; i >= 0; i-- {
		switch {
		case line[i] == '"':
			// The opening quote follows "=", so it cannot be an escaped quote.
			isOpeningQuote := quoted && i > 0 && line[i-1] == '='
			quoted = !isOpeningQuote
		case !quoted && (line[i] == ';' || line[i] == ','):
			return i, true
		}
	}
	return -1, !quoted
}

func trimWhitespace(s string) string { return strings.Trim(s, " \t") }

// ParseAddr parses an address with an optional port, and removes any zone. It converts an IPv4-mapped IPv6 address to
// IPv4.
func ParseAddr(text string) (netip.Addr, bool) {
	if rest, bracketed := strings.CutPrefix(text, "["); bracketed {
		host, port, closed := strings.Cut(rest, "]")
		if !closed || port != "" && !isPort(port) {
			return netip.Addr{}, false
		}
		text = host
	} else if i := strings.IndexByte(text, ':'); i >= 0 && isPort(text[i:]) {
		text = text[:i]
	}
	addr, err := netip.ParseAddr(text)
	return addr.WithZone("").Unmap(), err == nil
}

// isPort reports whether text is a colon followed by digits, or by an RFC 7239 obfuscated port.
func isPort(text string) bool {
	if len(text) < 2 || text[0] != ':' {
		return false
	}
	if text[1] == '_' {
		return !strings.Contains(text[1:], ":")
	}
	for _, c := range []byte(text[1:]) {
		if c < '0' || c > '9' {
			return false
		}
	}
	return true
}
