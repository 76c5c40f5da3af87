package clientip_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/clientip"
)

// syntaxByRFC7239 maps a test's rfc7239 flag to a Syntax.
var syntaxByRFC7239 = map[bool]clientip.Syntax{false: clientip.List, true: clientip.RFC7239}

// collectHops returns up to maxHops valid addresses, from right to left.
func collectHops(maxHops int, rfc7239 bool, lines ...string) []netip.Addr {
	var hops []netip.Addr
	for addr := range clientip.Hops(lines, syntaxByRFC7239[rfc7239]) {
		if !addr.IsValid() || len(hops) == maxHops {
			break
		}
		hops = append(hops, addr)
	}
	return hops
}

func TestHops_ListAndForwardedSyntax(t *testing.T) {
	for _, tc := range []struct {
		rfc7239 bool
		lines   []string
		want    string
	}{
		{false, nil, "[]"},
		{false, []string{""}, "[]"},
		{false, []string{"192.0.2.1", "192.0.2.2 ,\t192.0.2.3"}, "[192.0.2.3 192.0.2.2 192.0.2.1]"},
		{false, []string{"192.0.2.1, unknown, 192.0.2.3"}, "[192.0.2.3]"},
		{false, []string{"192.0.2.1,,192.0.2.3"}, "[192.0.2.3]"},
		{false, []string{"192.0.2.1", "", "192.0.2.3"}, "[192.0.2.3]"},
		{false, []string{"192.0.2.1, fe80::1%" + strings.Repeat("z", 200)}, "[]"},
		{false, []string{"for=192.0.2.1"}, "[]"},
		{true, []string{"192.0.2.1"}, "[]"},
		{true, []string{`for=192.0.2.1, For="[2001:db8::1]:4711";proto=https`}, "[2001:db8::1 192.0.2.1]"},
		{true, []string{"for=192.0.2.1", `by=192.0.2.9; for="192.0.2.2:_port"`}, "[192.0.2.2 192.0.2.1]"},
		{true, []string{"for=192.0.2.1, for=_hidden, for=192.0.2.3"}, "[192.0.2.3]"},
		{true, []string{"for=192.0.2.1, proto=https"}, "[]"},
		{true, []string{"for=192.0.2.1;for=192.0.2.2"}, "[]"},
		{true, []string{`for=192.0.2.1;host=x"`}, "[]"},
		{true, []string{`for="[fe80::1%` + strings.Repeat("z", 200) + `]"`}, "[]"},
		{true, []string{`for=192.0.2.1;host="` + strings.Repeat("h", 1<<20) + `"`}, "[192.0.2.1]"},
	} {
		if got := fmt.Sprint(collectHops(10, tc.rfc7239, tc.lines...)); got != tc.want {
			t.Errorf("%.80q: got %s, want %s", tc.lines, got, tc.want)
		}
	}
}

func TestParseAddr_ValidAndInvalidInput(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1":              "192.0.2.1",
		"192.0.2.1:80":           "192.0.2.1",
		"::ffff:192.0.2.1":       "192.0.2.1",
		"[::ffff:192.0.2.1]:80":  "192.0.2.1",
		"2001:DB8::1:80":         "2001:db8::1:80",
		"[2001:db8::1]":          "2001:db8::1",
		"[2001:db8::1]:_hidden":  "2001:db8::1",
		"fe80::1%anything at al": "fe80::1",
	} {
		if got, ok := clientip.ParseAddr(text); !ok || got.String() != want {
			t.Errorf("%q: got %v, %v; want %s", text, got, ok, want)
		}
	}
	for _, text := range []string{"", "@", "unknown", "example.com:80", "192.0.2.01", "192.0.2.1:", "192.0.2.1:x", "[::1", "[::1]x", ":80"} {
		if got, ok := clientip.ParseAddr(text); ok || got.IsValid() {
			t.Errorf("%q: got %v, want an invalid address", text, got)
		}
	}
}

// Bit flags in the fuzz input that select the proxies' output format.
const (
	withPort = 1 << iota
	hostFirst
	escapeAll
	separateLines
	noSpace
)

// formatProxyEntries returns the X-Forwarded-For entry and the Forwarded element that a proxy appends for peer.
func formatProxyEntries(peer netip.Addr, host string, style uint8) (entry, element string) {
	entry, node := peer.String(), peer.String()
	if style&withPort != 0 {
		entry = netip.AddrPortFrom(peer, 4711).String()
		node = `"` + entry + `"`
	} else if peer.Is6() {
		node = `"[` + entry + `]"`
	}

	var quoted []byte
	for _, c := range []byte(host) {
		if c == '"' || c == '\\' || style&escapeAll != 0 {
			quoted = append(quoted, '\\')
		}
		quoted = append(quoted, c)
	}
	if style&hostFirst != 0 {
		return entry, `host="` + string(quoted) + `";for=` + node
	}
	return entry, "for=" + node + `;proto=https;host="` + string(quoted) + `"`
}

// FuzzHops_ProxyEntriesPrecedeClientInput simulates two proxies that append to an arbitrary client header and forward
// the client's Host. Hops must yield their entries first.
func FuzzHops_ProxyEntriesPrecedeClientInput(f *testing.F) {
	texts := []string{
		"", "198.51.100.1", "198.51.100.1,", ",,,", "for=198.51.100.1", `for="`, `for=198.51.100.1;host="`, `"`, `\`, `\"`, `x=`, `="`,
		`",for=198.51.100.1;x="`, `;for=198.51.100.1`, "[::1", "fe80::1%", "\x00\xff", strings.Repeat("9", 200),
	}
	for i, clientHeader := range texts {
		for j, host := range texts {
			f.Add(clientHeader, host, []byte{203, 0, 113, 9}, uint8(i+j))
		}
		f.Add(clientHeader, clientHeader, netip.MustParseAddr("2001:db8::1").AsSlice(), uint8(i))
		f.Add(clientHeader, clientHeader, netip.MustParseAddr("::ffff:203.0.113.9").AsSlice(), uint8(i))
	}
	f.Fuzz(func(t *testing.T, clientHeader, host string, address []byte, style uint8) {
		client, ok := netip.AddrFromSlice(address)
		canBePeer := ok && !client.Unmap().IsMulticast() && !client.Unmap().IsUnspecified()
		if !canBePeer {
			client = netip.MustParseAddr("203.0.113.9")
		}
		edge := netip.MustParseAddr("10.0.0.2")
		list, elements := []string{clientHeader}, []string{clientHeader}
		for _, peer := range []netip.Addr{client, edge} {
			entry, element := formatProxyEntries(peer, host, style)
			list, elements = append(list, entry), append(elements, element)
		}

		want := []netip.Addr{edge, client.Unmap()}
		for rfc7239, lines := range map[bool][]string{false: list, true: elements} {
			switch {
			case style&separateLines != 0:
			case style&noSpace != 0:
				lines = []string{strings.Join(lines, ",")}
			default:
				lines = []string{strings.Join(lines, ", ")}
			}
			// Parsing beyond the proxies' entries, into the client's input, must also be safe.
			hops := collectHops(100, rfc7239, lines...)
			if len(hops) < 2 || !slices.Equal(hops[:2], want) {
				t.Fatalf("%q: got %v, want %v first", lines, hops, want)
			}
			for _, addr := range hops {
				if !addr.IsValid() || addr.Zone() != "" || addr.Is4In6() {
					t.Fatalf("%q: got %v, want a valid address that has no zone and is not IPv4-mapped", lines, addr)
				}
			}
		}
	})
}

// twoHopSuffixes holds the last two entries of a header in each syntax, keyed by the rfc7239 flag.
var twoHopSuffixes = map[bool]string{false: ", 203.0.113.9, 10.0.0.2", true: ", for=203.0.113.9;proto=https, for=10.0.0.2"}

func readSecondHop(lines []string, rfc7239 bool) (client netip.Addr) {
	n := 0
	for client = range clientip.Hops(lines, syntaxByRFC7239[rfc7239]) {
		n++
		if n == 2 {
			break
		}
	}
	return client
}

func BenchmarkHops(b *testing.B) {
	for _, rfc7239 := range []bool{false, true} {
		for _, size := range []int{0, 1 << 20} {
			lines := []string{strings.Repeat(twoHopSuffixes[rfc7239], 1+size/len(twoHopSuffixes[rfc7239]))}
			b.Run(fmt.Sprintf("rfc7239=%v/forged=%d", rfc7239, size), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					readSecondHop(lines, rfc7239)
				}
			})
		}
	}
}
