package testserver

import (
	"fmt"
	"strconv"
	"testing"
)

// MasterSet is the name under which the sentinels monitor the primary.
const MasterSet = "main"

// Sentinel is a primary, a replica and three sentinels, which replace a failed primary in about two seconds.
type Sentinel struct {
	// Primary and Replica are named for their initial roles. CurrentPrimary reflects failovers.
	Primary, Replica *Server
	Sentinels        []*Server

	group
}

// StartSentinel starts the group and waits until it is able to fail over.
func StartSentinel(tb testing.TB) *Sentinel {
	tb.Helper()
	return startSentinel(group{tb: tb})
}

// StartSentinelTLS is StartSentinel with mutual TLS between the members, and for clients of the group's URL. A
// member's own Addr and URL refer to a separate plaintext port.
func StartSentinelTLS(tb testing.TB) *Sentinel {
	tb.Helper()
	return startSentinel(group{tb, newCertificates(tb)})
}

func startSentinel(g group) *Sentinel {
	tb := g.tb
	tb.Helper()
	s := &Sentinel{group: g, Primary: g.startMember(reservePort(tb), nil)}
	s.Replica = g.startMember(reservePort(tb), []string{fmt.Sprintf("replicaof %s %d", loopback, s.Primary.groupPort)})
	waitForState(tb, "the replica syncs", s.Replica.isReplicating)

	ports := []int{reservePort(tb), reservePort(tb), reservePort(tb)}
	for _, port := range ports {
		sentinel := g.startMember(port, s.settings(port, ports), "--sentinel")
		if !isRedis6(tb) {
			// A stall on a busy machine would otherwise suspend failovers for 30 s.
			sentinel.mustDo("SENTINEL", "DEBUG", "tilt-trigger", "60000", "info-period", "500", "publish-period", "200")
		}
		s.Sentinels = append(s.Sentinels, sentinel)
	}
	for _, sentinel := range s.Sentinels {
		waitForState(tb, "the sentinel reports the replica and a quorum", func() bool {
			replicas, _ := sentinel.Do("SENTINEL", "REPLICAS", MasterSet).ToArray()
			if len(replicas) != 1 {
				return false
			}
			replica, _ := replicas[0].AsStrMap()
			return replica["master-link-status"] == "ok" && sentinel.Do("SENTINEL", "CKQUORUM", MasterSet).Error() == nil
		})
	}
	return s
}

// settings returns the config of the sentinel on port. It lists the whole group, which saves seconds of discovery.
func (s *Sentinel) settings(port int, ports []int) []string {
	settings := []string{
		fmt.Sprintf("sentinel myid %040d", port),
		fmt.Sprintf("sentinel monitor %s %s %d 2", MasterSet, loopback, s.Primary.groupPort),
		fmt.Sprintf("sentinel down-after-milliseconds %s 1000", MasterSet),
		fmt.Sprintf("sentinel failover-timeout %s 2000", MasterSet),
		fmt.Sprintf("sentinel known-replica %s %s %d", MasterSet, loopback, s.Replica.groupPort),
	}
	for _, other := range ports {
		if other != port {
			settings = append(settings, fmt.Sprintf("sentinel known-sentinel %s %s %d %040d", MasterSet, loopback, other, other))
		}
	}
	return settings
}

// URL returns a URL that lists every sentinel and the master set.
func (s *Sentinel) URL() string { return s.seedURL(s.Sentinels, "master_set="+MasterSet) }

// CurrentPrimary returns the primary, according to the first sentinel that is neither killed nor paused.
func (s *Sentinel) CurrentPrimary() *Server {
	s.tb.Helper()
	hostPort, err := findRunning(s.tb, s.Sentinels).Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", MasterSet).AsStrSlice()
	requireNoError(s.tb, err)
	port, err := strconv.Atoi(hostPort[1])
	requireNoError(s.tb, err)
	return findByPort(s.tb, []*Server{s.Primary, s.Replica}, port)
}

// Failover makes the sentinels promote the replica while the primary is running, and returns the new primary.
func (s *Sentinel) Failover() *Server {
	s.tb.Helper()
	old := s.CurrentPrimary()
	waitForState(s.tb, "the sentinels fail over", func() bool {
		if s.CurrentPrimary() != old {
			return true
		}
		// The command is rejected while a failover is in progress, and until the replica is eligible.
		findRunning(s.tb, s.Sentinels).Do("SENTINEL", "FAILOVER", MasterSet)
		return false
	})
	return s.CurrentPrimary()
}
