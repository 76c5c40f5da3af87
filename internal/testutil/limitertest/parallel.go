package limitertest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// RunParallel runs call on n goroutines that start together, and returns how many calls returned true.
func RunParallel(n int, call func(i int) bool) int {
	var wg sync.WaitGroup
	var count atomic.Int64
	start := make(chan struct{})
	for i := range n {
		wg.Go(func() {
			if <-start; call(i) {
				count.Add(1)
			}
		})
	}
	close(start)
	wg.Wait()
	return int(count.Load())
}

// RunAsync runs call on a new goroutine, and returns a channel that receives its result. See [Await].
func RunAsync(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

// Await returns the result of a call started by [RunAsync], and fails the test after [WaitTimeout].
func Await(t *testing.T, done <-chan error) error {
	t.Helper()
	select {
	case err := <-done:
		return err
	case <-time.After(WaitTimeout):
		t.Fatalf("the call did not return within %v", WaitTimeout)
		return nil
	}
}

// CanceledContext returns a context that is already canceled.
func CanceledContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
