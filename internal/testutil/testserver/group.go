package testserver

import (
	"slices"
	"strings"
	"testing"
)

// group holds the state that is common to a cluster and a Sentinel group.
type group struct {
	tb    testing.TB
	certs *certificates // nil without TLS
}

// startMember starts a server that listens on port for clients and other members. With TLS, Do and Client use a
// separate plaintext port.
func (g group) startMember(port int, settings []string, args ...string) *Server {
	g.tb.Helper()
	if g.certs == nil {
		return startServer(g.tb, port, settings, args...)
	}
	settings = slices.Concat(g.certs.settings(port), []string{"tls-replication yes", "tls-cluster yes"}, settings)
	member := startServer(g.tb, reservePort(g.tb), settings, args...)
	member.groupPort = port
	return member
}

// seedURL returns the first server's URL, with parameters followed by an addr parameter for each other server.
func (g group) seedURL(servers []*Server, parameters ...string) string {
	for _, s := range servers[1:] {
		parameters = append(parameters, "addr="+formatAddress(s.groupPort))
	}
	scheme := "valkey://"
	if g.certs != nil {
		scheme = "valkeys://"
		parameters = append(parameters, g.certs.query())
	}
	return strings.TrimSuffix(scheme+formatAddress(servers[0].groupPort)+"?"+strings.Join(parameters, "&"), "?")
}

func findRunning(tb testing.TB, servers []*Server) *Server {
	tb.Helper()
	i := slices.IndexFunc(servers, (*Server).isRunning)
	if i < 0 {
		tb.Fatal("testserver: every server is killed or paused")
	}
	return servers[i]
}

func findByPort(tb testing.TB, servers []*Server, port int) *Server {
	tb.Helper()
	i := slices.IndexFunc(servers, func(s *Server) bool { return s.port == port || s.groupPort == port })
	if i < 0 {
		tb.Fatalf("testserver: no server has port %d", port)
	}
	return servers[i]
}

func listAddresses(servers []*Server) []string {
	addrs := make([]string, len(servers))
	for i, s := range servers {
		addrs[i] = s.Addr()
	}
	return addrs
}
