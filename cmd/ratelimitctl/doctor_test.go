package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestDoctor_ClockSkew(t *testing.T) {
	t.Parallel()
	url := testserver.Start(t).URL()
	runDoctorWithClockSkew(t, url, time.Hour).assertContains("WARN  clock", "behind the local clock")
	runDoctorWithClockSkew(t, url, -time.Hour).assertContains("WARN  clock", "ahead of the local clock")
}

func TestDoctor_RoundTripNearOrAboveTimeout(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		replyDelay, storeTimeout time.Duration
		wantStatus               int
		wantOutput               []string
	}{
		"a quarter of the timeout": {100 * time.Millisecond, 400 * time.Millisecond, exitWarnings, []string{"WARN  round trip", "raise store_timeout_sec"}},
		"twice the timeout":        {10 * time.Millisecond, 5 * time.Millisecond, exitStore, []string{"FAIL  round trip", "every call times out"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testserver.StartProxy(t, testserver.Start(t).Addr())
			proxy.DelayReplies(c.replyDelay)
			configPath := writeTempFile(t, "app.json", fmt.Sprintf(`{"store_timeout_sec": %v}`, c.storeTimeout.Seconds()))
			runCommand(t, c.wantStatus, "doctor", "--url", proxy.URL(), "--config", configPath).assertContains(c.wantOutput...)
		})
	}
}

func TestDoctor_ForceMemory(t *testing.T) {
	t.Setenv("HTTP_RATELIMITER_FORCE_MEMORY", "true")
	runDoctorCommand(t, exitWarnings, testserver.Start(t).URL()).assertContains("WARN  settings    force_memory")
}
