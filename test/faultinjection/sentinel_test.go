package faultinjection_test

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestSentinel_RecoversAfterFailover(t *testing.T) {
	t.Parallel()
	for name, inject := range map[string]func(*testserver.Sentinel){
		"planned":              func(g *testserver.Sentinel) { g.Failover() },
		"primary killed":       func(g *testserver.Sentinel) { g.Primary.Kill() },
		"primary unresponsive": func(g *testserver.Sentinel) { g.Primary.Pause() },
		"primary killed with the first sentinel": func(g *testserver.Sentinel) {
			g.Sentinels[0].Kill()
			g.Primary.Kill()
		},
		"primary unresponsive with the first sentinel": func(g *testserver.Sentinel) {
			g.Sentinels[0].Pause()
			g.Primary.Pause()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group := testserver.StartSentinel(t)
			rl := openLimiter(t, group.URL())
			load := startLoad(t, rl, "")
			load.awaitStoreResults()

			inject(group)
			testserver.WaitUntil(t, waitTimeout, "the sentinels report the replica as the primary", func() bool {
				return group.CurrentPrimary() == group.Replica
			})
			load.awaitRecovery(awaitWrite(t, "promoted", group.Replica))
			testserver.WaitUntil(t, waitTimeout, "calls reach the new primary", func() bool {
				const key = "after"
				_, err := rl.Allow(t.Context(), key, limit, window)
				count, _ := group.Replica.Do("GET", rl.Key(key)).AsInt64()
				return err == nil && count > 0
			})
			load.finish(oneDataLoss)
		})
	}
}
