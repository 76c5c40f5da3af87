package ratelimiter

import (
	"context"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// core is the state that calls read without a lock. A limiter shares it with its quotas, budgets and
// client keys. Once the limiter is constructed, only the registry replaces the settings and the engine.
type core struct {
	settings atomic.Pointer[settings]
	engine   atomic.Pointer[engine.Engine] // nil before Init and after Shutdown
	metrics  *metrics
}

// decide executes a request on the engine, or returns ErrNotRunning if there is none.
func (c *core) decide(ctx context.Context, req *engine.Request, out *engine.Outcome, detail *algo.ResultDetail) error {
	e := c.engine.Load()
	if e == nil {
		return ErrNotRunning
	}
	return e.Decide(ctx, req, out, detail)
}
