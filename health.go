package ratelimiter

import (
	"context"

	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// Health reports the health of the primary store: the peer's health for Valkey, the result of a test write for
// [WithStore], and nil for memory. With start_degraded, a limiter from [Open] or with [WithStore] stays healthy during
// outages. For any other limiter, the peer's health_when_degraded determines that.
func (rl *RateLimiter) Health(ctx context.Context) error {
	e, s := rl.engine.Load(), rl.settings.Load()
	healthyInOutage := *s.config.StartDegraded && (rl.ownHost != nil || rl.opts.hasStore)
	switch {
	case e == nil:
		return ErrNotRunning
	case s.MemoryPrimary || healthyInOutage:
		return nil
	case rl.opts.hasStore:
		return e.CheckStore(ctx)
	}
	return rl.peer.Load().Health(ctx)
}

// isLameMemoryMode reports whether force_memory is bypassing a healthy shared store.
func (rl *RateLimiter) isLameMemoryMode(e *engine.Engine, s *settings) bool {
	if rl.opts.memoryOnly() || !*s.config.ForceMemory || !s.memoryFallback {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
	defer cancel()
	if rl.opts.hasStore {
		return e.CheckStore(ctx) == nil
	}
	return rl.peer.Load().Ping(ctx) == nil
}
