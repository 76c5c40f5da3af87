package conformance

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// serverCases inspect or modify the state of a Valkey server.
var serverCases = caseTable{
	"Allow stores a counter as one integer under Key": func(t *testing.T, f *fixture) {
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 2), "k", "++-")
		key := f.rl.Key("k")
		assert.Equal(t, "key", key, f.prefix+":k")
		stored := f.listStoredKeys()
		if len(stored) != 1 || stored[key] == nil {
			t.Fatalf("stored keys: got %q, want only %q", slices.Collect(maps.Keys(stored)), key)
		}
		assert.Equal(t, "value", assert.For(t).Must(runCommand(t, stored[key], "GET", key).ToString()), "3")
	},
	"a key recovers after PERSIST removes its TTL": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 1))
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 1), "k", "+-")
		limitertest.AssertDecisions(t, q.Allow, "k", "+-")
		stored := f.listStoredKeys()
		assert.Equal(t, "stored keys", len(stored), 2)
		for key, node := range stored {
			assert.Equal(t, "TTLs removed", assert.For(t).Must(runCommand(t, node, "PERSIST", key).AsInt64()), 1)
		}
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 1), "k", "+-")
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
	},
	"SCRIPT FLUSH neither fails nor repeats a call": func(t *testing.T, f *fixture) {
		for _, attempt := range []limitertest.Attempt{limitertest.Counter(f.rl, 5), limitertest.NewQuota(t, f.rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 5)).Allow} {
			limitertest.AssertDecisions(t, attempt, "k", "+")
			for _, node := range f.Servers {
				assert.For(t).Must(runCommand(t, node, "SCRIPT", "FLUSH").ToString())
			}
			assert.Equal(t, "count", assert.For(t).Must(attempt(t.Context(), "k")).Count, 2)
		}
	},
}

func newClusterCases(cluster *testserver.Cluster) caseTable {
	return caseTable{
		"keys are distributed evenly over the nodes": func(t *testing.T, f *fixture) {
			q := limitertest.NewQuota(t, f.rl, "{q}", limitertest.Hourly(ratelimiter.TokenBucket, 1))
			assert.Equal(t, "allowed", limitertest.RunParallel(600, func(i int) bool {
				key := fmt.Sprint("user:", i)
				return assert.For(t).Must(q.Allow(t.Context(), key)).Allowed && assert.For(t).Must(f.rl.Allow(t.Context(), key, 1, time.Hour)).Allowed
			}), 600)
			keyCounts := map[*testserver.Server]int{}
			for _, node := range f.listStoredKeys() {
				keyCounts[node]++
			}
			for _, node := range f.Servers {
				if n := keyCounts[node]; n < 340 || n > 460 {
					t.Errorf("keys on node %s: got %d of 1200, want 340 to 460", node.Addr(), n)
				}
			}
		},
		"a key in a migrating hash slot is counted": func(t *testing.T, f *fixture) {
			key := f.rl.Key("k")
			slot, source := fmt.Sprint(cluster.Slot(key)), cluster.Owner(key)
			target := f.Servers[(slices.Index(f.Servers, source)+1)%len(f.Servers)]
			assert.For(t).Must(runCommand(t, target, "CLUSTER", "SETSLOT", slot, "IMPORTING", assert.For(t).Must(runCommand(t, source, "CLUSTER", "MYID").ToString())).ToString())
			assert.For(t).Must(runCommand(t, source, "CLUSTER", "SETSLOT", slot, "MIGRATING", assert.For(t).Must(runCommand(t, target, "CLUSTER", "MYID").ToString())).ToString())
			limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 2), "k", "++-")
			assert.ErrorIs(t, f.rl.Reset(t.Context(), "k"), nil)
			assert.For(t).Must(runCommand(t, source, "CLUSTER", "SETSLOT", slot, "STABLE").ToString())
			assert.For(t).Must(runCommand(t, target, "CLUSTER", "SETSLOT", slot, "STABLE").ToString())
		},
	}
}
