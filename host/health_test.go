package host

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestHealth_BlockedCheckTimesOutAndRunsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		release := make(chan struct{})
		block := func(context.Context) error { calls.Add(1); <-release; return nil }
		h := startHost(t, newTestHost(&fakeComponent{name: "a", health: block}, &fakeComponent{name: "b", health: block}, &fakeComponent{name: "c"}))
		startTime := time.Now()
		for range 10 {
			_, body := serveGet(h, "/readyz")
			assertEqual(t, body, "a: failing\nb: failing\n")
		}
		assertEqual(t, time.Since(startTime), healthTimeout)
		assertEqual(t, calls.Load(), 2)
		close(release)
		synctest.Wait()
		status, _ := serveGet(h, "/readyz")
		assertEqual(t, status, http.StatusOK)
	})
}
