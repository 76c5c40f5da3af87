package ratelimiter

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// minDelay is the minimum result of a WaitDelayFunc, which prevents busy polling of the store.
const minDelay = 10 * time.Millisecond

// WaitOptions overrides the limiter's settings for one call to [RateLimiter.WaitOpts]. A nil field inherits the
// limiter's setting.
type WaitOptions struct {
	MissingTTLPolicy *MissingTTLPolicy
	DelayFunc        WaitDelayFunc
}

// Wait blocks until it can consume one unit from the counter that [RateLimiter.Allow] uses for key, and counts nothing
// until then. Within a process, the waiters on one key are served in FIFO order, regardless of their limits. Wait
// returns an error when ctx is done, on Shutdown, and on a store error. An attempt that is in progress when ctx is
// canceled may finish first, as for [RateLimiter.Allow].
func (rl *RateLimiter) Wait(ctx context.Context, key string, limit int64, window time.Duration) error {
	return rl.WaitOpts(ctx, key, limit, window, WaitOptions{})
}

// WaitOpts is [RateLimiter.Wait] with options.
func (rl *RateLimiter) WaitOpts(ctx context.Context, key string, limit int64, window time.Duration, opts WaitOptions) error {
	if limit <= 0 {
		rl.metrics.disabled.Add(1)
		return nil
	}
	if opts.DelayFunc == nil {
		opts.DelayFunc = rl.opts.waitDelayFunc
	}
	prepare := func(req *engine.Request) error {
		req.Namespace, req.Key = allowNamespace, key
		if err := checkDuration(window); err != nil {
			return wrapWindowError(err)
		}
		rl.settings.Load().prepareCounter(req, algo.Acquire, limit, window)
		if p := opts.MissingTTLPolicy; p != nil {
			if !missingTTLNames.contains(uint8(*p)) {
				return fmt.Errorf("ratelimiter: WaitOptions: MissingTTLPolicy must be MissingTTLProceed or MissingTTLError, got %d", *p)
			}
			req.Op.FailOnMissingTTL = *p == MissingTTLError
		}
		return nil
	}
	return rl.wait(ctx, prepare, func(base time.Duration) (time.Duration, error) {
		jittered := base + rand.N(min(base/10, rl.settings.Load().jitterMax)+1)
		if opts.DelayFunc == nil {
			return jittered, nil
		}
		d, err := opts.DelayFunc(ctx, key, base, jittered)
		return max(d, minDelay), err
	})
}

// Wait is [Quota.WaitN] with a cost of 1.
func (q *Quota) Wait(ctx context.Context, key string) error { return q.WaitN(ctx, key, 1) }

// WaitN blocks until it can consume n units. It triggers no lockout, and applies the quota's store-error policy.
//
// Within a process, the waiters on one key are served in FIFO order, and proceed concurrently while units remain. The
// head of the queue fails immediately, with an error that matches [context.DeadlineExceeded], if its wait would exceed
// the deadline of ctx. A waiter that is starved by other replicas' waiters records its priority in the store, and they
// then leave enough units for it.
func (q *Quota) WaitN(ctx context.Context, key string, n int64) error {
	return q.core.wait(ctx, func(req *engine.Request) error {
		if err := q.prepareAttempt(req, algo.Acquire, key, n); err != nil {
			return err
		}
		return req.Quota.CheckCost(n)
	}, nil)
}

func (c *core) wait(ctx context.Context, prepare func(*engine.Request) error, delay func(time.Duration) (time.Duration, error)) error {
	err := ErrNotRunning
	if e := c.engine.Load(); e != nil {
		err = e.Wait(ctx, prepare, delay)
	}
	c.metrics.RecordWait(err)
	return err
}
