package valkeypeer

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestSentinel_FollowsFailover(t *testing.T) {
	t.Parallel()
	s := testserver.StartSentinel(t)
	assertError(t, New(WithURL(s.Sentinels[0].URL())).Init(t.Context(), nil), "set master_set")
	assertError(t, New(WithURL(s.Sentinels[0].URL()+"?master_set=typo")).Init(t.Context(), nil), "No such master")

	for _, sentinel := range s.Sentinels {
		mustSucceed(t, sentinel.Do("ACL", "SETUSER", "watcher", "on", ">watching", "&*", "+@all").Error())
	}
	url := s.URL() + "&sentinel_username=watcher&sentinel_password="
	assertError(t, New(WithURL(url+secret)).Init(t.Context(), nil), "WRONGPASS")
	p := startPeer(t, WithURL(url+"watching"))
	assertMultiKeyScripts(t, "under Sentinel", p, true)
	mustSucceed(t, incr(p, "k"))

	s.Primary.Kill()
	testserver.WaitUntil(t, waitTimeout, "writes reach the new primary", func() bool { return incr(p, "after") == nil })
	if readCounter(t, s.Replica, "after") != 1 {
		t.Fatal("the write is not on the promoted replica")
	}
}

func TestCluster_RedialDoesNotAffectLiveNodes(t *testing.T) {
	t.Parallel()
	for name, injectFault := range map[string]func(*testserver.Server){
		"killed": (*testserver.Server).Kill, "paused": (*testserver.Server).Pause,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testserver.StartCluster(t, 3, 0)
			live := c.Owner("k")
			if live == c.Nodes[0] {
				t.Fatal("the key must not belong to the first seed, which the test stops")
			}
			p := startPeer(t, WithURL(c.URL()+"&client_name=peer"))
			stop := startLoad(t, p, "k")
			injectFault(c.Nodes[0])

			startTime, maxConnections := time.Now(), 0
			testserver.WaitUntil(t, waitTimeout, "the client is replaced 8 times", func() bool {
				p.Redial()
				maxConnections = max(maxConnections, countConnections(t, live))
				return p.reconnects.Load() >= 8
			})
			// One client is current, one is being checked, and the others are draining; one more allows for a delayed
			// close.
			if elapsed := time.Since(startTime); elapsed < 7*dialInterval || maxConnections > int(drainTime/dialInterval)+3 {
				t.Errorf("8 redials took %v, with up to %d connections to a node", elapsed, maxConnections)
			}
			mustSucceed(t, p.Health(t.Context()))
			waitForConnections(t, live, 1)
			if calls := stop(); readCounter(t, live, "k") != calls {
				t.Errorf("%d calls counted as %d", calls, readCounter(t, live, "k"))
			}
			mustSucceed(t, p.Shutdown(t.Context()))
			waitForConnections(t, live, 0)
		})
	}
}

func TestCluster_RequiresTopologyPermissions(t *testing.T) {
	t.Parallel()
	node := testserver.StartCluster(t, 1, 0).Nodes[0]
	mustSucceed(t, node.Do("ACL", "SETUSER", "app", "on", ">"+secret, "+ping").Error())
	url := WithURL("valkey://app:" + secret + "@" + node.Addr())
	assertError(t, New(url).Init(t.Context(), nil), "+cluster|slots")
	mustSucceed(t, node.Do("ACL", "SETUSER", "app", "+cluster|slots", "+cluster|shards").Error())
	startPeer(t, url)
}
