package batcher_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// runStream starts n calls that each fill a batch, one per interval, and waits for all of them.
func runStream(f *fixture, n int, interval time.Duration) (outcomes []outcome) {
	f.t.Helper()
	var calls []<-chan outcome
	for i := range n {
		calls = append(calls, f.startFull(fmt.Sprint(i)))
		time.Sleep(interval)
	}
	for _, done := range calls {
		o := <-done
		if o.elapsed > timeout {
			f.t.Fatalf("a call took %v", o.elapsed)
		}
		outcomes = append(outcomes, o)
	}
	return outcomes
}

func countErrors(outcomes []outcome, target error) (n int) {
	for _, o := range outcomes {
		if errors.Is(o.Err, target) {
			n++
		}
	}
	return n
}

func TestWatchdog_UnresponsiveServerOpensBreaker(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.setDelay(unresponsiveDelay)
		first := <-f.start("k")
		assert.ErrorIs(f.t, first.Err, batcher.ErrUnavailable)
		assert.Equal(f.t, "in doubt", first.InDoubt, true)
		if first.elapsed > timeout || first.elapsed < timeout*7/8 {
			f.t.Errorf("the call took %v", first.elapsed)
		}
		next := <-f.start("k")
		assert.ErrorIs(f.t, next.Err, batcher.ErrUnavailable)
		assert.Equal(f.t, "the next call waited or was sent", next.elapsed > 0 || next.InDoubt || f.count("k") > 1, false)
	})
}

func TestWatchdog_BacklogOnUnresponsiveServer(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.setDelay(unresponsiveDelay)
		assert.Equal(f.t, "unavailable", countErrors(runStream(f, 600, time.Millisecond), batcher.ErrUnavailable), 600)
		if inFlight := len(f.sent()); inFlight > maxInFlight {
			f.t.Errorf("%d batches were sent", inFlight)
		}
	})
}

func TestWatchdog_BacklogOnResponsiveServer(t *testing.T) {
	for _, roundTrip := range []time.Duration{10 * time.Millisecond, timeout / 4, timeout * 4 / 5} {
		withFixture(t, func(f *fixture) {
			f.setDelay(roundTrip)
			outcomes := runStream(f, 3000, time.Millisecond)
			replied, overloaded := countErrors(outcomes, nil), countErrors(outcomes, batcher.ErrOverloaded)
			wasted := len(f.sent()) - replied
			if replied < 100 || overloaded == 0 || replied+overloaded != len(outcomes) || wasted > maxInFlight {
				f.t.Errorf("at %v: %d replied, %d overloaded, and %d sent for nothing", roundTrip, replied, overloaded, wasted)
			}
			assert.Equal(f.t, "failing", f.batcher.Failing(), false)
			f.locked(func() { assert.Equal(f.t, "too many batches in flight", f.peakInFlight > maxInFlight, false) })
		})
	}
}

func TestWatchdog_SlowLinkWithSteadyLoad(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.setDelay(timeout * 4 / 5)
		assert.Equal(f.t, "replied", countErrors(runStream(f, 300, 20*time.Millisecond), nil), 300)
	})
}

func TestWatchdog_OneLostReplyIsNotOutage(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.setDelay(unresponsiveDelay)
		lost := f.start("lost")
		f.setDelay(shortRTT)
		assert.Equal(f.t, "replied", countErrors(runStream(f, 100, 10*time.Millisecond), nil), 100)
		assert.ErrorIs(f.t, (<-lost).Err, batcher.ErrOverloaded)
		assert.Equal(f.t, "breaker open", f.batcher.BreakerOpen(), false)
	})
}

func TestWatchdog_FullQueueRejectsImmediately(t *testing.T) {
	withFixture(t, func(f *fixture) {
		const maxQueue = 2048
		f.setDelay(shortRTT)
		for i := range baseInFlight + maxQueue {
			f.startFull(fmt.Sprint(i))
		}
		o := <-f.startFull("one more")
		assert.ErrorIs(f.t, o.Err, batcher.ErrOverloaded)
		assert.Equal(f.t, "time", o.elapsed, 0)
	})
}
