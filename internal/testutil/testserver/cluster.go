package testserver

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/valkey-io/valkey-go"
)

const (
	slotCount = 16384
	// busPortOffset is the offset from a node's client port to its cluster bus port. Redis 6 has no setting for it.
	busPortOffset = 10000
)

// Cluster is a cluster that detects a failed node in about two seconds, and continues to serve the other nodes' keys.
type Cluster struct {
	// Nodes lists the initial primaries, in hash slot order, then their replicas: Nodes[i] replicates
	// Nodes[i%primaries].
	Nodes []*Server

	group
	client valkey.Client
}

// StartCluster starts a cluster with evenly distributed hash slots, and waits until all nodes agree on the topology.
func StartCluster(tb testing.TB, primaries, replicasPerPrimary int) *Cluster {
	tb.Helper()
	return startCluster(group{tb: tb}, primaries, replicasPerPrimary)
}

// StartClusterTLS is StartCluster with mutual TLS between the nodes, and for clients of the cluster's URL. A node's
// own Addr and URL refer to a separate plaintext port.
func StartClusterTLS(tb testing.TB, primaries, replicasPerPrimary int) *Cluster {
	tb.Helper()
	return startCluster(group{tb, newCertificates(tb)}, primaries, replicasPerPrimary)
}

func startCluster(g group, primaries, replicasPerPrimary int) *Cluster {
	tb := g.tb
	tb.Helper()
	c := &Cluster{group: g}
	for i := range primaries * (1 + replicasPerPrimary) {
		port := reserveClusterPort(tb)
		node := g.startMember(port, []string{
			"cluster-enabled yes",
			"cluster-node-timeout 1500",
			"cluster-require-full-coverage no",
			"cluster-replica-validity-factor 0",
			"cluster-allow-replica-migration no",
			"repl-ping-replica-period 1",
		})
		node.mustDo("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		if i < primaries {
			node.addSlots(i*slotCount/primaries, (i+1)*slotCount/primaries)
		}
		for _, existing := range c.Nodes {
			existing.mustDo("CLUSTER", "MEET", loopback, strconv.Itoa(port))
		}
		c.Nodes = append(c.Nodes, node)
	}
	for i, replica := range c.Nodes[primaries:] {
		id := c.Nodes[i%primaries].nodeID()
		waitForState(tb, "the replica discovers its primary", func() bool {
			return replica.Do("CLUSTER", "REPLICATE", id).Error() == nil
		})
	}
	for i, node := range c.Nodes {
		waitForState(tb, "all nodes agree on the topology", func() bool {
			info, nodes := node.doString("CLUSTER", "INFO"), node.doString("CLUSTER", "NODES")
			return strings.Contains(info, "cluster_state:ok") &&
				strings.Contains(info, fmt.Sprint("cluster_slots_ok:", slotCount)) &&
				strings.Count(nodes, "master ") == primaries &&
				strings.Count(nodes, "slave ") == primaries*replicasPerPrimary &&
				(i < primaries || node.isReplicating())
		})
	}

	client, err := valkey.NewClient(newAdminOption(listAddresses(c.Nodes)...))
	requireNoError(tb, err)
	tb.Cleanup(client.Close)
	c.client = client
	return c
}

// URL returns a URL that lists every node.
func (c *Cluster) URL() string { return c.seedURL(c.Nodes) }

// Client returns a cluster client with all permissions, which is closed at cleanup.
func (c *Cluster) Client() valkey.Client { return c.client }

// Slot returns the hash slot of key.
func (c *Cluster) Slot(key string) int {
	command := c.client.B().Get().Key(key).Build()
	return int(command.Slot())
}

// Owner returns the primary that serves key, according to the first node that is neither killed nor paused.
func (c *Cluster) Owner(key string) *Server {
	c.tb.Helper()
	return c.slotOwner(c.Slot(key))
}

func (c *Cluster) slotOwner(slot int) *Server {
	c.tb.Helper()
	ranges, err := findRunning(c.tb, c.Nodes).Do("CLUSTER", "SLOTS").ToArray()
	requireNoError(c.tb, err)
	for _, r := range ranges {
		// Each range is [first slot, last slot, [host, port, ...], replicas...].
		fields, _ := r.ToArray()
		first, _ := fields[0].AsInt64()
		last, _ := fields[1].AsInt64()
		if int(first) <= slot && slot <= int(last) {
			primary, _ := fields[2].ToArray()
			port, _ := primary[1].AsInt64()
			return findByPort(c.tb, c.Nodes, int(port))
		}
	}
	c.tb.Fatalf("testserver: hash slot %d has no owner", slot)
	return nil
}

// MoveSlot migrates a hash slot and its keys to another primary, one key at a time, so that clients under load receive
// both ASK and MOVED. It does nothing if that primary already owns the hash slot.
func (c *Cluster) MoveSlot(slot int, to *Server) {
	c.tb.Helper()
	from := c.slotOwner(slot)
	if from == to {
		return
	}
	number, toID := strconv.Itoa(slot), to.nodeID()
	to.mustDo("CLUSTER", "SETSLOT", number, "IMPORTING", from.nodeID())
	from.mustDo("CLUSTER", "SETSLOT", number, "MIGRATING", toID)
	for {
		keys, err := from.Do("CLUSTER", "GETKEYSINSLOT", number, "100").AsStrSlice()
		requireNoError(c.tb, err)
		if len(keys) == 0 {
			break
		}
		for _, key := range keys {
			from.mustDo("MIGRATE", loopback, strconv.Itoa(to.groupPort), key, "0", "5000")
		}
	}
	to.mustDo("CLUSTER", "SETSLOT", number, "NODE", toID)
	from.mustDo("CLUSTER", "SETSLOT", number, "NODE", toID)
	waitForState(c.tb, "the cluster reports the new owner of the hash slot", func() bool { return c.slotOwner(slot) == to })
}

func (s *Server) nodeID() string { return s.doString("CLUSTER", "MYID") }

// addSlots assigns the hash slots in [first, end) to the node. Redis 6 has no ADDSLOTSRANGE.
func (s *Server) addSlots(first, end int) {
	s.tb.Helper()
	command := []string{"CLUSTER", "ADDSLOTS"}
	for slot := first; slot < end; slot++ {
		command = append(command, strconv.Itoa(slot))
	}
	s.mustDo(command...)
}
