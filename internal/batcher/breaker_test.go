package batcher_test

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

const probeInterval = 100 * time.Millisecond

func failCalls(f *fixture, key string, n int) {
	f.t.Helper()
	f.setFailing(f.Node(key), true)
	for range n {
		assert.ErrorIs(f.t, (<-f.start(key)).Err, batcher.ErrUnavailable)
	}
}

func TestBreaker_OpensAfterThreeFailures(t *testing.T) {
	withFixture(t, func(f *fixture) {
		failCalls(f, "k", 10)
		assert.Equal(f.t, "sent", len(f.sent()), 3)
		time.Sleep(10*probeInterval + probeInterval/2)
		assert.Equal(f.t, "open", f.batcher.BreakerOpen(), true)
		f.locked(func() { assert.Equal(f.t, "reconnects", f.reconnects, 11) })

		f.setFailing("", false)
		time.Sleep(probeInterval)
		assert.Equal(f.t, "failing", f.batcher.Failing(), false)
		assert.ErrorIs(f.t, (<-f.start("k")).Err, nil)
	})
}

func TestBreaker_SuccessResetsFailureCount(t *testing.T) {
	withFixture(t, func(f *fixture) {
		for range 3 {
			failCalls(f, "k", 2)
			assert.Equal(f.t, "failing", f.batcher.Failing(), true)
			assert.Equal(f.t, "open", f.batcher.BreakerOpen(), false)
			f.setFailing("", false)
			assert.ErrorIs(f.t, (<-f.start("k")).Err, nil)
		}
	})
}

func TestBreaker_SlowProbeDoesNotClose(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.setDelay(2 * timeout)
		<-f.start("k")
		time.Sleep(20 * timeout)
		assert.Equal(f.t, "open", f.batcher.BreakerOpen(), true)
		f.setDelay(0)
		time.Sleep(timeout + 2*probeInterval)
		assert.Equal(f.t, "open once the server is quick", f.batcher.BreakerOpen(), false)
	})
}

func TestBreaker_PerNode(t *testing.T) {
	withFixture(t, func(f *fixture) {
		failCalls(f, "lost/k", 5)
		assert.ErrorIs(f.t, (<-f.start("healthy/k")).Err, nil)
		assert.Equal(f.t, "open", f.batcher.BreakerOpen(), true)
		f.locked(func() { f.removed["lost"] = true })
		assert.Equal(f.t, "open once the node has no keys", f.batcher.BreakerOpen(), false)
	})
}
