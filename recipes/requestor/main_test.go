package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestMain(m *testing.M) { recipetest.Main(m, main) }

func TestSync_UsesFakeUpstreamByDefault(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for Retry-After on the real clock")
	}
	t.Parallel()
	started := time.Now()
	s := recipetest.Start(t)
	s.WaitForOutput(`(?s)"page":3,"status":200.*"page":1,"status":200`)
	if elapsed := time.Since(started); elapsed < 2*time.Second {
		t.Errorf("the second sync began after %v, want 2s or more", elapsed)
	}
	s.WaitForOutput(`(?s)"page":2,"status":429.*"page":2,"status":200`)
	recipetest.Post(s.URL+"/webhook", strings.Repeat("x", 65<<10)).AssertStatus(t, 413)
}

func TestWebhook_IsLimitedAndFailsClosed(t *testing.T) {
	t.Parallel()
	valkey := testserver.Start(t)
	s := recipetest.Start(t, "VALKEY_URL="+valkey.URL())
	postEvent := func(int) recipetest.Response { return recipetest.Post(s.URL+"/webhook", "event") }
	postEvent(0).AssertStatus(t, 204)

	valkey.Kill()
	recipetest.AssertParallelStatuses(t, map[int]int{503: 5}, postEvent)
	s.WaitForOutput("sync failed")

	valkey.Restart()
	testserver.WaitUntil(t, recipetest.WaitTimeout, "the webhook to accept requests", func() bool { return postEvent(0).Status == 204 })
	recipetest.AssertParallelStatuses(t, map[int]int{204: 9, 429: 6}, postEvent)
}

// pendingRequest is a request to the vendor that blocks until the test sends its response status.
type pendingRequest struct {
	arrived time.Time
	status  chan<- int
}

func TestSync_One429PausesBothReplicas(t *testing.T) {
	t.Parallel()
	const pause = 2 * time.Second
	requests := map[string]chan pendingRequest{"a": make(chan pendingRequest, 1), "b": make(chan pendingRequest, 1)}
	mux := http.NewServeMux()
	mux.HandleFunc("/{worker}/{page}", func(w http.ResponseWriter, r *http.Request) {
		status := make(chan int, 1)
		requests[r.PathValue("worker")] <- pendingRequest{time.Now(), status}
		select {
		case code := <-status:
			if code == http.StatusTooManyRequests {
				w.Header().Set("Retry-After", "2")
			}
			w.WriteHeader(code)
		case <-r.Context().Done():
		}
	})
	vendor := httptest.NewServer(mux)
	t.Cleanup(vendor.Close)
	nextRequest := func(worker string) (c pendingRequest) {
		select {
		case c = <-requests[worker]:
		case <-time.After(recipetest.WaitTimeout):
			t.Fatalf("no request from worker %s", worker)
		}
		return c
	}

	valkey := "VALKEY_URL=" + testserver.Start(t).URL()
	a := recipetest.Start(t, valkey, "--requestor.vendor="+vendor.URL+"/a")
	recipetest.Start(t, valkey, "--requestor.vendor="+vendor.URL+"/b")

	// Worker b gets its response only after a has received the 429, so its next request cannot already be in flight.
	fromA, fromB := nextRequest("a"), nextRequest("b")
	rejectedAt := time.Now()
	fromA.status <- http.StatusTooManyRequests
	a.WaitForOutput(`"status":429`)
	fromB.status <- http.StatusOK

	for worker := range requests {
		// The store's clock has millisecond resolution.
		if waited := nextRequest(worker).arrived.Sub(rejectedAt); waited < pause-time.Millisecond {
			t.Errorf("worker %s sent its next request after %v, want %v or more", worker, waited, pause)
		}
	}
}

func TestRequestor_RejectsInvalidSettings(t *testing.T) {
	recipetest.AssertStartFails(t, "sync_every: must be from", "--requestor.sync_every=0s")
	recipetest.AssertStartFails(t, "must be an http:// or https:// URL", "--requestor.vendor=not-a-url")
}
