package engine_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func (f *fixture) wait(ctx context.Context, q *engine.Quota) error {
	return f.Wait(ctx, func(req *engine.Request) error {
		q.InitRequest(req, algo.Acquire, "k", 1)
		return nil
	}, nil)
}

func TestWait_ServesInArrivalOrder(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q, start := f.newQuota(engine.FailClosed, hourlyRule(1)), time.Now()
		var elapsed [3]time.Duration
		var wg sync.WaitGroup
		for i := range elapsed {
			wg.Go(func() {
				assert.ErrorIs(t, f.wait(t.Context(), q), nil)
				elapsed[i] = time.Since(start)
			})
			synctest.Wait()
		}
		wg.Wait()
		assert.Equal(t, "wait times", elapsed, [3]time.Duration{0, time.Hour, 2 * time.Hour})
	})
}

func TestWait_FailsImmediatelyIfDeadlineIsTooSoon(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q, start := f.newQuota(engine.FailClosed, hourlyRule(1)), time.Now()
		f.assertDecisions(q, "k", "+")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorIs(t, f.wait(ctx, q), context.DeadlineExceeded)
		assert.Equal(t, "elapsed", time.Since(start), 0)
	})
}

func TestWait_WokenByReset(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q, start := f.newQuota(engine.FailClosed, hourlyRule(1)), time.Now()
		f.assertDecisions(q, "k", "+")
		done := limitertest.RunAsync(func() error { return f.wait(t.Context(), q) })
		synctest.Sleep(time.Second)
		assert.For(t).Must(f.decide(q, algo.Reset, "k", 0))
		assert.ErrorIs(t, <-done, nil)
		assert.Equal(t, "elapsed", time.Since(start), time.Second)
	})
}
