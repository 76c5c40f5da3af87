package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// minHealthCheckTimeout is the minimum timeout of a health check, which may have to connect or create a table.
const minHealthCheckTimeout = 3 * time.Second

// CheckStore makes a test write to the shared store. Its error gives the cause and how to fix it.
func (e *Engine) CheckStore(ctx context.Context) error {
	timeout := max(e.timeout(), minHealthCheckTimeout)
	err, replied := async.RunWithTimeout(ctx, timeout, e.opts.Shared.HealthCheck)
	if !replied {
		return batcher.NewStoreError(fmt.Sprint("store health check timed out after ", timeout))
	}
	return err
}

// CheckStoreAsync is CheckStore for start_degraded. It blocks for at most one store timeout, and logs a failure
// whenever it occurs.
func (e *Engine) CheckStoreAsync(ctx context.Context) {
	done := make(chan struct{})
	e.background.Go(func() {
		defer close(done)
		if err := e.CheckStore(e.ctx); err != nil && e.ctx.Err() == nil {
			e.opts.Log.Warn("starting, though the store failed its trial", "error", err)
		}
	})
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(e.timeout()):
	}
}
