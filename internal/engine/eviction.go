package engine

import (
	"context"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/async"
)

// evictionCheckInterval is how often the shared store's eviction policy is read.
const evictionCheckInterval = 15 * time.Second

// evictingStore is a shared store that may evict keys before they expire.
type evictingStore interface {
	// EvictionPolicy returns the policy under which it may evict keys, or "". known is false if it cannot be read.
	EvictionPolicy(ctx context.Context) (policy string, known bool)
}

// WatchEviction reads the shared store's eviction policy periodically. If storeAvailable is set, the first read is
// synchronous.
func (e *Engine) WatchEviction(ctx context.Context, storeAvailable bool) {
	store, ok := e.opts.Shared.(evictingStore)
	if !ok {
		return
	}
	check := func(ctx context.Context) {
		type reply struct {
			policy string
			known  bool
		}
		v, _ := async.RunWithTimeout(ctx, e.timeout(), func(ctx context.Context) (v reply) {
			v.policy, v.known = store.EvictionPolicy(ctx)
			return v
		})
		if !v.known {
			return
		}
		wasAtRisk := e.evictionRisk.Swap(v.policy != "")
		if v.policy != "" && !wasAtRisk {
			e.opts.Log.Warn("the server may evict the limiter's keys, which resets their counts: set maxmemory-policy to noeviction",
				"maxmemory-policy", v.policy)
		}
	}
	if storeAvailable {
		check(ctx)
	}
	e.background.Go(func() {
		if !storeAvailable {
			check(e.ctx)
		}
		for async.Sleep(e.ctx, evictionCheckInterval) {
			check(e.ctx)
		}
	})
}

// EvictionRisk reports whether the last eviction policy that was read can evict keys.
func (e *Engine) EvictionRisk() bool { return e.evictionRisk.Load() }
