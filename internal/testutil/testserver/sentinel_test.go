package testserver

import (
	"testing"
)

func TestSentinel_FailoverAndFailback(t *testing.T) {
	t.Parallel()
	t.Run("plaintext", func(t *testing.T) { testFailoverAndFailback(t, StartSentinel(t)) })
	t.Run("tls", func(t *testing.T) { testFailoverAndFailback(t, StartSentinelTLS(t)) })
}

func testFailoverAndFailback(t *testing.T, s *Sentinel) {
	s.Primary.Kill()
	waitForState(t, "the replica is promoted", func() bool { return s.CurrentPrimary() == s.Replica })
	s.Replica.mustDo("SET", "k", "v")
	s.Primary.Restart()
	waitForState(t, "the old primary replicates the new one", s.Primary.isReplicating)
	if s.Failover() != s.Primary {
		t.Fatal("Failover did not promote the first primary")
	}
	s.Sentinels[0].Restart()
}
