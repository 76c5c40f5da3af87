package conformance

import (
	"slices"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

func startStandalone(t *testing.T) Backend {
	server := testserver.Start(t)
	return Backend{URL: server.URL(), Servers: []*testserver.Server{server}}
}

// startStandaloneWithFakeClock starts a dedicated server, since a server that has cached the unmodified script would
// read its own clock.
func startStandaloneWithFakeClock(t *testing.T) Backend {
	server := testserver.Start(t)
	newFakeClock := func() (ratelimiter.Option, func(time.Duration)) {
		clock := testserver.NewClock(server.Client())
		return ratelimiter.WithPeer(valkeypeer.Wrap(clock)), clock.Advance
	}
	return Backend{NewFakeClock: newFakeClock, Servers: []*testserver.Server{server}}
}

func startStandaloneWithTLS(t *testing.T) Backend {
	server := testserver.StartTLS(t, limitertest.ServerACL...)
	t.Cleanup(func() { limitertest.AssertNoACLDenials(t, server.Server) })
	return Backend{URL: server.URL(), Servers: []*testserver.Server{server.Server}}
}

func startShardingProxy(t *testing.T) Backend {
	proxy := testserver.StartShardingProxy(t)
	return Backend{URL: proxy.URL(), Servers: proxy.Shards}
}

func newClusterBackend(t *testing.T, cluster *testserver.Cluster) Backend {
	limitertest.Restrict(t, slices.Concat(limitertest.ServerACL, limitertest.ClusterACL), cluster.Nodes...)
	for _, node := range cluster.Nodes {
		// A stall on a loaded machine must not mark a node as failed during the cases.
		assert.For(t).Must(node.Do("CONFIG", "SET", "cluster-node-timeout", "60000").ToString())
	}
	return Backend{URL: limitertest.AsUser(cluster.URL()), Servers: cluster.Nodes, Cluster: cluster}
}

func newSentinelBackend(t *testing.T, group *testserver.Sentinel) Backend {
	limitertest.Restrict(t, slices.Concat(limitertest.ServerACL, limitertest.PrimaryACL), group.Primary, group.Replica)
	limitertest.Restrict(t, limitertest.SentinelACL, group.Sentinels...)
	for _, sentinel := range group.Sentinels {
		// A stall on a loaded machine must not trigger a failover during the cases.
		assert.For(t).Must(sentinel.Do("SENTINEL", "SET", testserver.MasterSet, "down-after-milliseconds", "60000").ToString())
	}
	url := limitertest.AsUser(group.URL()) + "&sentinel_username=" + limitertest.User + "&sentinel_password=" + limitertest.Password
	return Backend{URL: url, Servers: []*testserver.Server{group.CurrentPrimary()}}
}
