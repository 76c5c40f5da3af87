package conformance

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// TestConformance runs the suite in memory, on a Store and on each Valkey topology. Cluster, Sentinel and TLS run under
// their minimal ACLs.
func TestConformance(t *testing.T) {
	for name, startBackend := range map[string]func(*testing.T) Backend{
		"memory":                       func(*testing.T) Backend { return Backend{URL: "memory://"} },
		"store":                        func(*testing.T) Backend { return NewStoreBackend(mapstore.New()) },
		"store with a fake clock":      func(*testing.T) Backend { return NewFakeClockStoreBackend(mapstore.New()) },
		"standalone":                   startStandalone,
		"standalone with a fake clock": startStandaloneWithFakeClock,
		"standalone with tls":          startStandaloneWithTLS,
		"sharding proxy":               startShardingProxy,
		"cluster":                      func(t *testing.T) Backend { return newClusterBackend(t, testserver.StartCluster(t, 3, 0)) },
		"cluster with tls":             func(t *testing.T) Backend { return newClusterBackend(t, testserver.StartClusterTLS(t, 3, 0)) },
		"sentinel":                     func(t *testing.T) Backend { return newSentinelBackend(t, testserver.StartSentinel(t)) },
		"sentinel with tls":            func(t *testing.T) Backend { return newSentinelBackend(t, testserver.StartSentinelTLS(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Run(t, startBackend(t))
		})
	}
}
