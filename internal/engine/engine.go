// Package engine turns a [Request] into an [Outcome]. It selects the store, applies the store-error policy, caches
// denials and bans, and counts decisions. It has no knowledge of HTTP or config files.
//
// A counter is a key with one fixed window and no [Quota]. An attempt is a request that consumes units if it is
// allowed. A ban is a lockout or a block. A transaction is several requests that a store applies atomically.
//
//	validate ─┬─ memory table ──────────────────────────────────────────┬─ record the decision
//	          ├─ prefetch buffer ───────────────────────────────────────┤
//	          └─ denial cache ─ batcher ─ shared store ─┬─ update caches ┤
//	                                                    └─ error: cached ban, or policy (memory table)
package engine

import (
	"context"
	"hash/maphash"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/engine/bans"
	"github.com/ratelimiter/ratelimiter/internal/engine/denials"
	"github.com/ratelimiter/ratelimiter/internal/engine/memstore"
	"github.com/ratelimiter/ratelimiter/internal/engine/waitqueue"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// Errors, in addition to those of package batcher.
var (
	ErrInvalidKey  = errcontext.Errorf("ratelimiter", "invalid key")
	ErrCostTooHigh = errcontext.Errorf("ratelimiter", "the cost is above the quota's limit")
)

// SharedStore is a store that several replicas use.
type SharedStore interface {
	batcher.Backend
	// SupportsTransactions reports whether several keys can be updated atomically.
	SupportsTransactions() bool
	// HealthCheck returns nil if the store can execute calls, and otherwise the cause and how to fix it.
	HealthCheck(ctx context.Context) error
	// Keys yields the stored keys that begin with prefix. An error ends the sequence.
	Keys(ctx context.Context, prefix string) iter.Seq2[string, error]
	Close()
}

// Options configures an Engine.
type Options struct {
	Shared SharedStore // nil for memory alone; the Engine closes it
	// Settings returns the current settings, for background work.
	Settings func() *Settings
	// StoreKey returns a key's name in the shared store.
	StoreKey    func(s *Settings, namespace *Namespace, key string) string
	Stats       *Stats
	Log         *slog.Logger
	OnRoundTrip func(time.Duration)
	OnSleep     func(time.Duration)
	OnExceeded  func(Exceeded) // may be nil
}

// Engine is safe for concurrent use.
type Engine struct {
	opts  Options
	stats *Stats

	closed     atomic.Bool
	ctx        context.Context // canceled by Close
	cancel     context.CancelFunc
	background sync.WaitGroup

	memory         *memstore.Table
	memoryFull     *failureLogger
	windows        windowChangeDetector
	waiters        waitqueue.Queues
	waiterAttempts chan struct{} // semaphore of the waiters that have an attempt in progress
	leases         leases
	events         *eventQueue // nil with no OnExceeded

	// These are nil with no shared store.
	batcher    *batcher.Batcher
	denials    *denials.Cache
	bans       *bans.Cache
	outage     *failureLogger
	prefetched prefetchCache

	evictionRisk atomic.Bool
}

// New returns a running Engine.
func New(opts Options) *Engine {
	e := &Engine{opts: opts, stats: opts.Stats, memory: memstore.New(), waiterAttempts: make(chan struct{}, maxWaiterAttempts)}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.memoryFull = newFailureLogger(opts.Log, "the memory table is full", "the memory table has room again", func() bool {
		return e.memory.Len() >= opts.Settings().Memory.MaxEntries
	})
	if opts.OnExceeded != nil {
		e.events = newEventQueue(opts.OnExceeded, e.ctx.Done())
	}
	if opts.Shared != nil {
		e.batcher = batcher.New(batcher.Options{Backend: opts.Shared, Timeout: e.timeout, OnRoundTrip: opts.OnRoundTrip})
		e.denials, e.bans = denials.New(), bans.New()
		e.prefetched.seed, e.prefetched.started = maphash.MakeSeed(), time.Now()
		e.outage = newFailureLogger(opts.Log, "the store is failing", "the store works again", e.batcher.Failing)
	}
	return e
}

func (e *Engine) timeout() time.Duration { return e.opts.Settings().Timeout }

// Close ends every wait, releases permits and prefetched units, and waits for calls in progress on the shared store.
func (e *Engine) Close(ctx context.Context) error {
	e.closed.Store(true)
	e.cancel()
	e.leases.releaseAll(ctx)
	if e.batcher != nil {
		e.prefetched.drain(ctx)
		e.batcher.Close(ctx)
		e.opts.Shared.Close()
		e.outage.stop()
	}
	e.background.Wait()
	e.memoryFull.stop()
	e.memory.Clear()
	if e.events != nil {
		return e.events.drain(ctx)
	}
	return nil
}

// ApplyReload applies new settings. Cached bans always stay, and a cached denial applies only under the rules that
// produced it.
func (e *Engine) ApplyReload(old, now *Settings) {
	if now.KeyPrefix != old.KeyPrefix {
		e.memory.Clear()
		if e.denials != nil {
			e.denials.Clear()
		}
	}
	e.prefetched.closeAll()
	e.waiters.WakeAll()
}

// Log is the engine's logger.
func (e *Engine) Log() *slog.Logger { return e.opts.Log }

// MemoryEntries is the number of live keys in the memory table.
func (e *Engine) MemoryEntries() int { return e.memory.Len() }

// BreakerOpen reports whether the breaker is open for any server.
func (e *Engine) BreakerOpen() bool { return e.batcher != nil && e.batcher.BreakerOpen() }
