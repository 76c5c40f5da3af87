package faultinjection_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// runCallers runs call on n goroutines that start together, and returns the outcome and the time span of each call.
func runCallers(n int, call func(i int) (ratelimiter.Result, error)) ([]outcome, []span) {
	outcomes, spans := make([]outcome, n), make([]span, n)
	var ready, done sync.WaitGroup
	ready.Add(n)
	for i := range n {
		done.Go(func() {
			ready.Done()
			ready.Wait()
			spans[i] = measure(func() { outcomes[i].Result, outcomes[i].err = call(i) })
		})
	}
	done.Wait()
	return outcomes, spans
}

func measureLiveHeap() int64 {
	runtime.GC()
	runtime.GC() // empties each sync.Pool
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestUnresponsiveServer_BoundsLatencyAndMemory(t *testing.T) {
	const callers = 5000
	server := testserver.Start(t)
	rl := openLimiter(t, server.URL())
	quota := newQuota(t, rl, "concurrent", limit, failClosed)
	awaitStore(t, rl)
	monitor := startStallMonitor(t)
	ctx := context.Background()
	runCallerBatch := func(maxLatency time.Duration) {
		outcomes, spans := runCallers(callers, func(i int) (ratelimiter.Result, error) {
			switch key := fmt.Sprint(i); i % 4 {
			case 0:
				return rl.Allow(ctx, key, limit, window)
			case 1:
				return quota.Allow(ctx, key)
			case 2:
				return rl.Peek(ctx, key)
			default:
				return ratelimiter.Result{}, rl.Reset(ctx, key)
			}
		})
		monitor.assertMaxDuration(t, "a call", maxLatency, spans...)
		for _, o := range outcomes {
			if o.Allowed || !errors.Is(o.err, ratelimiter.ErrStoreUnavailable) {
				t.Fatalf("a call = %+v, %v; want ErrStoreUnavailable", o.Result, o.err)
			}
		}
	}

	goroutines := runtime.NumGoroutine()
	server.Pause()
	runCallerBatch(storeTimeout)
	heap := measureLiveHeap()
	for range 5 {
		runCallerBatch(storeTimeout / 10)
	}
	// The remaining goroutines and memory are one node queue's abandoned in-flight batches, a few probes, and the
	// buffers of a connection that is being dialed.
	testserver.WaitUntil(t, time.Second, "the goroutine count returns to its baseline", func() bool { return runtime.NumGoroutine() < goroutines+maxInFlightBatches+25 })
	if heapGrowth := measureLiveHeap() - heap; heapGrowth > 4<<20 {
		t.Errorf("the heap grew by %d bytes over %d more calls, want at most 4 MiB", heapGrowth, 5*callers)
	}

	server.Resume()
	monitor.assertMaxDuration(t, "recovery", recoveryLimit, measure(func() { awaitStore(t, rl) }))
}
