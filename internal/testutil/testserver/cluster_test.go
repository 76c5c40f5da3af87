package testserver

import (
	"context"
	"sync"
	"testing"
)

func TestCluster_MigratesSlotsUnderLoadAndPromotesReplica(t *testing.T) {
	t.Parallel()
	t.Run("plaintext", func(t *testing.T) { testSlotMigrationAndPromotion(t, StartCluster(t, 3, 1)) })
	t.Run("tls", func(t *testing.T) { testSlotMigrationAndPromotion(t, StartClusterTLS(t, 3, 1)) })
}

func testSlotMigrationAndPromotion(t *testing.T, c *Cluster) {
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	want, err := incr(ctx, c.Client())
	requireNoError(t, err)
	load.Go(func() {
		for ctx.Err() == nil {
			want++
			if n, err := incr(context.Background(), c.Client()); n != want {
				t.Errorf("INCR = %d, %v; want %d", n, err, want)
				return
			}
		}
	})
	for _, to := range []*Server{c.Nodes[2], c.Nodes[1], c.Nodes[0]} {
		c.MoveSlot(c.Slot("k"), to)
		if c.Owner("k") != to || to.doString("GET", "k") == "" {
			t.Fatalf("the key did not move to %s", to.Addr())
		}
	}
	stop()
	load.Wait()

	c.Nodes[0].Kill()
	waitForState(t, "the replica is promoted", func() bool { return c.Owner("k") == c.Nodes[3] })
	c.Nodes[0].Restart()
	waitForState(t, "the old primary replicates the new one", c.Nodes[0].isReplicating)
}
