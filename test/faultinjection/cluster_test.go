package faultinjection_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

const primaryCount = 3

// findHashTag returns a hash tag whose hash slot node owns.
func findHashTag(cluster *testserver.Cluster, node *testserver.Server) string {
	for i := 0; ; i++ {
		if tag := fmt.Sprintf("{%d}", i); cluster.Owner(tag) == node {
			return tag
		}
	}
}

func TestCluster_ReshardingFailsNoCall(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, primaryCount, 0)
	rl := openLimiter(t, cluster.URL(), withLongTimeout)
	tag := findHashTag(cluster, cluster.Nodes[0])
	migratingLoad, distributedLoad := startLoad(t, rl, tag), startLoad(t, rl, "")
	migratingLoad.awaitStoreResults()
	for move := 1; move <= primaryCount; move++ {
		to := cluster.Nodes[move%primaryCount]
		runCommand(t, to, "SCRIPT", "FLUSH") // as on a node that has just joined
		cluster.MoveSlot(cluster.Slot(tag), to)
		migratingLoad.awaitStoreResults()
	}
	migratingLoad.finishWithoutFailures()
	distributedLoad.finishWithoutFailures()
}

func TestCluster_NodeFailureDegradesOnlyItsKeys(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		inject, restore func(*testserver.Server)
		dataLossCount   int
	}{
		"killed":       {(*testserver.Server).Kill, (*testserver.Server).Restart, oneDataLoss},
		"unresponsive": {(*testserver.Server).Pause, (*testserver.Server).Resume, noDataLoss},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := testserver.StartCluster(t, primaryCount, 0)
			failedNode := cluster.Nodes[0]
			tag := findHashTag(cluster, failedNode)
			rl := openLimiter(t, cluster.URL(), ratelimiter.WithStoreTimeout(2*storeTimeout))
			affectedLoad, unaffectedLoad := startLoad(t, rl, tag), startLoad(t, rl, findHashTag(cluster, cluster.Nodes[1]))
			affectedLoad.awaitStoreResults()

			fault.inject(failedNode)
			affectedLoad.awaitOutage()
			// Long enough for the cluster to mark the node as failed, and for the peer to close a client that it replaced.
			time.Sleep(3 * time.Second)
			fault.restore(failedNode)
			affectedLoad.awaitRecovery(awaitWrite(t, tag, failedNode))
			affectedLoad.finish(fault.dataLossCount)
			unaffectedLoad.finishWithoutFailures()
			unaffectedLoad.assertMaxLatency(storeTimeout / 2)
		})
	}
}

func TestCluster_RecoversAfterReplicaPromotion(t *testing.T) {
	t.Parallel()
	for name, failPrimary := range map[string]func(*testserver.Server){
		"primary killed":       (*testserver.Server).Kill,
		"primary unresponsive": (*testserver.Server).Pause,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := testserver.StartCluster(t, primaryCount, 1)
			primary, replica := cluster.Nodes[0], cluster.Nodes[primaryCount]
			tag := findHashTag(cluster, primary)
			rl := openLimiter(t, cluster.URL())
			load := startLoad(t, rl, tag)
			load.awaitStoreResults()

			failPrimary(primary)
			load.awaitRecovery(awaitWrite(t, tag, replica))
			load.finish(oneDataLoss)
			if limitertest.Metric(t, rl, "storage_errors_total") == 0 {
				t.Error("storage_errors_total = 0, want at least one store error during the outage")
			}
			testserver.WaitUntil(t, waitTimeout, "the failed primary's breaker is removed", func() bool {
				return limitertest.Metric(t, rl, "breaker_open") == 0
			})
		})
	}
}

func TestCluster_DownAtStartup(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, primaryCount, 0)
	tags := make([]string, primaryCount)
	for i, node := range cluster.Nodes {
		tags[i] = findHashTag(cluster, node)
	}
	for _, node := range cluster.Nodes {
		node.Kill()
	}
	rl := openLimiter(t, cluster.URL(), ratelimiter.WithStartDegraded(true), ratelimiter.WithStoreTimeout(2*storeTimeout))
	distributedLoad := startLoad(t, rl, "")
	distributedLoad.awaitOutage()

	for _, node := range cluster.Nodes {
		node.Restart()
	}
	for i, node := range cluster.Nodes {
		awaitWrite(t, tags[i], node)
	}
	distributedLoad.awaitRecovery(time.Now())
	distributedLoad.finish(noDataLoss)

	// The limiter has also discovered the topology: an unresponsive node does not delay the keys of other nodes.
	affectedLoad, unaffectedLoad := startLoad(t, rl, tags[0]), startLoad(t, rl, tags[1])
	cluster.Nodes[0].Pause()
	affectedLoad.awaitOutage()
	unaffectedLoad.finishWithoutFailures()
	cluster.Nodes[0].Resume()
}
