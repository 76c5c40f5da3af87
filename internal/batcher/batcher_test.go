package batcher_test

import (
	"context"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// synctest fails a test that leaks a goroutine, so every test here also checks that Close leaks none.

func TestClose_DrainsCallsAndRejectsNewOnes(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.setDelay(shortRTT)
		f.fillInFlight()
		queued := f.start("k")
		f.batcher.Close(context.Background())
		assert.ErrorIs(f.t, (<-queued).Err, nil)
		assert.ErrorIs(f.t, (<-f.start("k")).Err, batcher.ErrClosed)
		assert.ErrorIs(f.t, (<-f.start("new node/k")).Err, batcher.ErrClosed)
	})
}

func TestClose_ContextEnds(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.setDelay(unresponsiveDelay)
		f.fillInFlight()
		queued := f.start("k")
		ctx, cancel := context.WithTimeout(context.Background(), shortRTT)
		defer cancel()
		f.batcher.Close(ctx)
		o := <-queued
		assert.Equal(f.t, "failed", o.Err != nil, true)
		assert.Equal(f.t, "time", o.elapsed, shortRTT)
	})
}

func TestClose_UnresponsiveServer(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.setDelay(unresponsiveDelay)
		inFlight, start := f.start("k"), time.Now()
		f.batcher.Close(context.Background())
		assert.Equal(f.t, "exceeded the timeout", time.Since(start) > timeout, false)
		assert.ErrorIs(f.t, (<-inFlight).Err, batcher.ErrUnavailable)
	})
}

func TestClose_IdleQueueDoesNotWait(t *testing.T) {
	withFixture(t, func(f *fixture) {
		<-f.start("k")
		start := time.Now()
		f.batcher.Close(context.Background())
		assert.Equal(f.t, "elapsed", time.Since(start), 0)
	})
}
