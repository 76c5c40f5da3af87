package ratelimiter

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// Allow increments key's counter, a fixed window that starts at the key's first call, and allows the call if the count
// does not exceed limit. Denied calls are counted too.
//
// A limit of 0 or less disables limiting for the call. window must be from 1 ms to 366 days. If the store fails, the
// error matches [ErrStoreUnavailable].
//
// Allow returns by the deadline of ctx and by the store timeout. If ctx is canceled after the call was sent to Valkey,
// Allow may wait for the reply and return its result.
//
// A key has one window, and Allow returns an error if a key's window keeps alternating. To limit a key over several
// windows, such as a second and an hour, use a [Quota].
func (rl *RateLimiter) Allow(ctx context.Context, key string, limit int64, window time.Duration) (res Result, err error) {
	var req engine.Request
	var out engine.Outcome
	req.Namespace, req.Key = allowNamespace, key
	err = rl.decideCounter(ctx, &req, limit, window, &out)
	res.fill(nil, &out)
	return res, err
}

// AllowWithPolicy is like [RateLimiter.Allow], but policy decides the call if the store fails.
func (rl *RateLimiter) AllowWithPolicy(
	ctx context.Context, key string, limit int64, window time.Duration, policy StorageErrorPolicy,
) (Result, error) {
	return rl.AllowWithPolicyOpts(ctx, key, limit, window, policy, MemoryFallbackConfig{})
}

// AllowWithPolicyOpts is like [RateLimiter.AllowWithPolicy], but memory overrides the limiter's memory settings.
func (rl *RateLimiter) AllowWithPolicyOpts(
	ctx context.Context, key string, limit int64, window time.Duration, policy StorageErrorPolicy, memory MemoryFallbackConfig,
) (Result, error) {
	if limit > 0 && rl.engine.Load() != nil {
		err := policy.check(rl.UseMemoryFallback())
		if errors.Is(err, errNoPolicy) {
			err = errcontext.Prefix("ratelimiter", err)
		}
		if err != nil {
			return Result{}, err
		}
		if err := memory.check(); err != nil {
			return Result{}, err
		}
	}
	req := engine.Request{Namespace: allowNamespace, Key: key, Policy: engine.Policy(policy)}
	if memory != (MemoryFallbackConfig{}) {
		req.Memory = new(memory.toEngineLimits())
	}
	var out engine.Outcome
	err := rl.decideCounter(ctx, &req, limit, window, &out)
	return resultOf(nil, &out), err
}

// decideCounter completes req as an attempt to consume one unit of a counter, and executes it. A counter is a key with
// one fixed window and no quota, as used by Allow, Wait and inline middleware.
func (rl *RateLimiter) decideCounter(ctx context.Context, req *engine.Request, limit int64, window time.Duration, out *engine.Outcome) error {
	if limit <= 0 {
		rl.metrics.disabled.Add(1)
		out.Allowed = true
		return nil
	}
	if err := checkDuration(window); err != nil {
		return wrapWindowError(err)
	}
	e := rl.engine.Load()
	if e == nil {
		return ErrNotRunning
	}
	rl.settings.Load().prepareCounter(req, algo.Consume, limit, window)
	return e.Decide(ctx, req, out, nil)
}

// prepareCounter fills in req for one unit of a counter.
func (s *settings) prepareCounter(req *engine.Request, kind algo.Kind, limit int64, window time.Duration) {
	req.Settings = &s.Settings
	req.Op.Kind, req.Op.Limit, req.Op.Window, req.Op.N = kind, limit, duration.CeilMillis(window), 1
	req.Op.FailOnMissingTTL = s.missingTTL == MissingTTLError
}

// Peek returns the Count and ResetIn of key's counter without changing it. Peek takes no limit, so Allowed is always
// false. If inline middleware also counts key, Peek returns the highest count.
func (rl *RateLimiter) Peek(ctx context.Context, key string) (Result, error) {
	highest, err := rl.decideInAllNamespaces(ctx, key, algo.Peek)
	if err != nil {
		return Result{}, err
	}
	rl.metrics.peeks.Add(1)
	return highest, nil
}

// Reset deletes key's counters: that of [RateLimiter.Allow] and those of inline middleware. It clears this replica's
// memory even if the shared store fails.
func (rl *RateLimiter) Reset(ctx context.Context, key string) error {
	_, err := rl.decideInAllNamespaces(ctx, key, algo.Reset)
	if err == nil {
		rl.metrics.resets.Add(1)
	}
	return err
}

// decideInAllNamespaces executes an operation on key in Allow's namespace and in every inline namespace, and returns
// the result with the highest count.
func (rl *RateLimiter) decideInAllNamespaces(ctx context.Context, key string, kind algo.Kind) (Result, error) {
	e, s := rl.engine.Load(), rl.settings.Load()
	if e == nil {
		return Result{}, ErrNotRunning
	}
	req := engine.Request{Settings: &s.Settings, Namespace: allowNamespace, Key: key, Op: algo.Op{Kind: kind, FailOnMissingTTL: s.missingTTL == MissingTTLError}}
	out, err := e.DecideInNamespaces(ctx, req, s.inlineNamespaces)
	return resultOf(nil, &out), err
}

// Key returns the key in the shared store that [RateLimiter.Allow] uses for logical: <peer
// prefix>:<key_prefix>:<logical>. The prefix of a host's peer is included only after Init.
func (rl *RateLimiter) Key(logical string) string {
	return rl.storeKey(&rl.settings.Load().Settings, allowNamespace, logical)
}
