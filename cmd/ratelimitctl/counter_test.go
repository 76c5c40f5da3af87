package main

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestCounter_InspectAndReset(t *testing.T) {
	t.Parallel()
	app := startApp(t, testserver.Start(t).URL())
	if _, err := app.Allow(t.Context(), "job", 5, time.Hour); err != nil {
		t.Fatal(err)
	}
	if got := decodeJSON[counterReport](app.runCommand(0, "inspect", "--json", "--counter", "job")); got.Count != 1 || !isWithinMinuteBelow(got.ResetInMS, time.Hour) {
		t.Errorf("got %+v, want count 1 and a reset in 1h", got)
	}
	app.runCommand(0, "reset", "--counter", "job").assertNoNotes()
	if res, err := app.Peek(t.Context(), "job"); err != nil || res.Count != 0 {
		t.Errorf("Peek after reset: got %+v, %v; want count 0", res, err)
	}

	middleware := assert.For(t).Must(app.LimitByIP(1, time.Hour))
	assertStatuses(t, middleware, "192.0.2.1:1", 200, 429)
	app.runCommand(0, "inspect", "--counter", "--ip", "192.0.2.1").assertContains("count   0", "--inline")
	app.runCommand(0, "inspect", "--inline", "1/1h", "--ip", "192.0.2.1").assertContains("count   2", "resets  in ")
	app.runCommand(0, "reset", "--inline", "1/60m", "ip:192.0.2.1")
	assertStatuses(t, middleware, "192.0.2.1:1", 200)
}
