package faultinjection_test

import (
	"net"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestStandalone_PolicyAppliesUntilRecovery(t *testing.T) {
	t.Parallel()
	type action = func(*testing.T, *testserver.Server)
	command := func(args ...string) action {
		return func(t *testing.T, s *testserver.Server) { runCommand(t, s, args...) }
	}
	pause := func(_ *testing.T, s *testserver.Server) { s.Pause() }
	resume := func(_ *testing.T, s *testserver.Server) { s.Resume() }
	restart := func(_ *testing.T, s *testserver.Server) { s.Restart() }

	for _, fault := range []struct {
		name            string
		inject, restore action
		minDuration     time.Duration
		dataLossCount   int
	}{
		{name: "killed", inject: func(_ *testing.T, s *testserver.Server) { s.Kill() }, restore: restart, dataLossCount: oneDataLoss},
		{name: "unresponsive", inject: pause, restore: resume},
		{name: "unresponsive until the client disconnects", inject: pause, restore: resume, minDuration: 5 * time.Second},
		{name: "unresponsive and then restarted", inject: pause, restore: restart, dataLossCount: oneDataLoss},
		{name: "too few replicas", inject: command("CONFIG", "SET", "min-replicas-to-write", "1"), restore: command("CONFIG", "SET", "min-replicas-to-write", "0")},
		{name: "writes paused", inject: command("CLIENT", "PAUSE", "60000", "WRITE"), restore: command("CLIENT", "UNPAUSE")},
	} {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Start(t)
			rl := openLimiter(t, server.URL())
			load := startLoad(t, rl, "")
			load.awaitStoreResults()

			fault.inject(t, server)
			load.awaitOutage()
			time.Sleep(fault.minDuration)
			if limitertest.Metric(t, rl, "breaker_open") != 1 {
				t.Error("breaker_open != 1 during the outage")
			}
			fault.restore(t, server)
			load.awaitRecovery(time.Now())
			load.finish(fault.dataLossCount)
		})
	}
}

func TestStandalone_OutOfMemoryDegradesOnlyNewKeys(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := openLimiter(t, server.URL(), withLongTimeout)
	load := startLoad(t, rl, "")
	load.awaitStoreResults()

	runCommand(t, server, "CONFIG", "SET", "maxmemory", "1")
	load.awaitConsecutive("the policy decides new keys", func(o outcome) bool { return o.hasPersistentKey() || o.Degraded })
	if limitertest.Metric(t, rl, "breaker_open") != 0 {
		t.Error("breaker_open != 0, although the server replies")
	}
	runCommand(t, server, "CONFIG", "SET", "maxmemory", "0")
	load.awaitRecovery(time.Now())
	load.finish(noDataLoss)
	for _, o := range load.outcomes() {
		if o.hasPersistentKey() && o.failed() {
			t.Fatalf("%s: got %+v, %v; want a result from the store for an existing key", o.key, o.Result, o.err)
		}
	}
}

func TestStandalone_DownAtStartup(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	server.Kill()
	rl := openLimiter(t, server.URL(), ratelimiter.WithStartDegraded(true))
	load := startLoad(t, rl, "")
	load.awaitOutage()
	requireNoError(t, rl.Health(t.Context()))

	server.Restart()
	load.awaitRecovery(time.Now())
	load.finish(noDataLoss)
}

func TestStandalone_ScriptFlushFailsNoCall(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := openLimiter(t, server.URL(), withLongTimeout)
	quota := newQuota(t, rl, "unbatched", 100, failClosed)
	load := startLoad(t, rl, "")
	for want := int64(1); want <= 20; want++ {
		if res, err := rl.Allow(t.Context(), "unbatched", 100, window); err != nil || res.Count != want {
			t.Fatalf("Allow = %+v, %v; want a count of %d", res, err, want)
		}
		if res, err := quota.Allow(t.Context(), "unbatched"); err != nil || res.Count != want {
			t.Fatalf("the quota's Allow = %+v, %v; want a count of %d", res, err, want)
		}
		runCommand(t, server, "SCRIPT", "FLUSH")
		time.Sleep(callInterval)
	}
	load.awaitStoreResults()
	load.finishWithoutFailures()
}

// Simulates a failover behind one DNS name: open connections reach a replica, which still replies to PING.
func TestStandalone_ReconnectsAfterPrimaryDemotion(t *testing.T) {
	t.Parallel()
	oldPrimary, newPrimary := testserver.Start(t), testserver.Start(t)
	startReplication(t, newPrimary, oldPrimary)
	proxy := testserver.StartProxy(t, oldPrimary.Addr())
	rl := openLimiter(t, proxy.URL())
	load := startLoad(t, rl, "")
	load.awaitStoreResults()

	runCommand(t, newPrimary, "REPLICAOF", "NO", "ONE")
	startReplication(t, oldPrimary, newPrimary)
	load.awaitOutage()
	runCommand(t, oldPrimary, "PING")
	if limitertest.Metric(t, rl, "breaker_open") != 1 {
		t.Error("breaker_open != 1 while the server is a replica")
	}
	proxy.Retarget(newPrimary.Addr())
	load.awaitRecovery(time.Now())
	load.finish(oneDataLoss)
}

// The proxy is retargeted just after the peer starts to dial the unresponsive server, long before that dial times out.
func TestStandalone_ReconnectsAfterPrimaryHangs(t *testing.T) {
	t.Parallel()
	oldPrimary, newPrimary := testserver.Start(t), testserver.Start(t)
	proxy := testserver.StartProxy(t, oldPrimary.Addr())
	load := startLoad(t, openLimiter(t, proxy.URL()+"?dial_timeout=5s"), "")
	load.awaitStoreResults()

	oldPrimary.Pause()
	load.awaitOutage()
	time.Sleep(storeTimeout)
	proxy.Retarget(newPrimary.Addr())
	load.awaitRecovery(time.Now())
	load.finish(oneDataLoss)
}

func startReplication(t *testing.T, replica, primary *testserver.Server) {
	t.Helper()
	host, port, err := net.SplitHostPort(primary.Addr())
	requireNoError(t, err)
	runCommand(t, replica, "REPLICAOF", host, port)
	awaitReplication(t, replica)
}
