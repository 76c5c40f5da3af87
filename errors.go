package ratelimiter

import (
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// Sentinel errors, for use with [errors.Is]. No error message contains a key.
var (
	// ErrInvalidKey means that a key is empty or longer than max_key_length.
	ErrInvalidKey = engine.ErrInvalidKey
	// ErrStoreUnavailable means that the shared store is unreachable, is unresponsive or rejects the operation. It is
	// the only error to which a [StorageErrorPolicy] applies.
	ErrStoreUnavailable = batcher.ErrUnavailable
	// ErrOverloaded means that a call timed out, or found the queue full, while the shared store was still responding.
	ErrOverloaded = batcher.ErrOverloaded
	// ErrMemoryFallbackDisabled means that [StorageMemoryFallback] was used without use_memory_fallback.
	ErrMemoryFallbackDisabled = errcontext.Errorf("ratelimiter", "memory fallback requires use_memory_fallback")
	// ErrMissingTTL means that a counter had no TTL, under [MissingTTLError].
	ErrMissingTTL = batcher.ErrMissingTTL
	// ErrNotRunning means that a call was made before Init or after Shutdown.
	ErrNotRunning = batcher.ErrClosed
	// ErrCostTooHigh means that a cost exceeds the quota's capacity, so it can never be allowed.
	ErrCostTooHigh = engine.ErrCostTooHigh
)
