package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

func firstRejection(calls []*call) *call {
	if i := slices.IndexFunc(calls, (*call).rejects); i >= 0 {
		return calls[i]
	}
	return nil
}

// attemptAll makes all the attempts or none, and returns the first that was rejected, or nil.
func attemptAll(ctx context.Context, calls []*call) (rejected *call) {
	if len(calls) == 1 {
		calls[0].engine.executeAndRecord(ctx, calls[0])
		return firstRejection(calls)
	}
	if !calls[0].engine.execute(ctx, calls...) {
		return attemptSequentially(ctx, calls)
	}
	rejected = firstRejection(calls)
	for _, c := range calls {
		if rejected == nil || c == rejected {
			c.engine.recordDecision(&c.req, &c.out, c.err)
		}
	}
	return rejected
}

// attemptSequentially is attemptAll for keys that cannot form a transaction. After a rejection the earlier charges are
// refunded, so other callers may see them briefly.
func attemptSequentially(callerCtx context.Context, calls []*call) (rejected *call) {
	// The watchdog detects an unresponsive server within the timeout. The additional eighth is for the charges on
	// other servers.
	deadline := time.Now().Add(calls[0].req.Settings.Timeout * 9 / 8)
	ctx, cancel := context.WithDeadline(callerCtx, deadline)
	defer cancel()

	calls = deniedFirst(calls)
	for _, c := range calls {
		*c = call{engine: c.engine, req: c.req, skipped: true}
	}
	for i, c := range calls {
		c.skipped = false
		c.engine.executeAndRecord(ctx, c)
		if errors.Is(c.err, context.DeadlineExceeded) && callerCtx.Err() == nil {
			c.err = batcher.ErrOverloaded
		}
		if c.rejects() {
			rollBack(calls[:i], &c.callResult, deadline)
			if c.err == nil && !c.suppressed {
				peekRemaining(ctx, calls[i+1:])
			}
			return c
		}
	}
	return nil
}

// deniedFirst moves a call with a cached denial or ban to the front, so that a hot denied key does not keep charging
// the others.
func deniedFirst(calls []*call) []*call {
	i := slices.IndexFunc(calls, func(c *call) bool {
		if c.engine.batcher == nil || !c.req.enforced() {
			return false
		}
		peek := newCall(c.engine, c.req)
		peek.req.Op.Kind = algo.Peek
		c.engine.lookUp(peek)
		return peek.banLookup.Banned() || peek.denialLookup.Denied(&c.req.Op, &peek.out.Result)
	})
	if i <= 0 {
		return calls
	}
	return slices.Concat(calls[i:i+1], calls[:i], calls[i+1:])
}

// peekRemaining fills in the outcomes of the skipped calls, since a retry succeeds only when all the charges are
// allowed.
func peekRemaining(ctx context.Context, skipped []*call) {
	runParallel(len(skipped), func(i int) {
		if c := skipped[i]; c.req.enforced() {
			peek := newCall(c.engine, c.req)
			peek.req.Op.Kind = algo.Peek
			c.engine.execute(ctx, peek)
			c.out, c.detail, c.err = peek.out, peek.detail, peek.err
		}
	})
}

// applyAll executes valid refunds and additional charges, which cannot be denied: as one transaction if possible, and
// otherwise in parallel.
func applyAll(ctx context.Context, calls []*call) {
	if calls[0].engine.execute(ctx, calls...) {
		for _, c := range calls {
			c.engine.recordCall(c)
		}
		return
	}
	runParallel(len(calls), func(i int) { calls[i].engine.executeAndRecord(ctx, calls[i]) })
}

// runParallel calls f for 0 to n-1, with enough concurrency that the calls share round trips, and little enough that
// thousands of them do not delay other callers.
func runParallel(n int, f func(i int)) {
	workers := min(n, algo.MaxTxKeys)
	work := func(first int) {
		for i := first; i < n; i += workers {
			f(i)
		}
	}
	var wg sync.WaitGroup
	for first := 1; first < workers; first++ {
		wg.Go(func() { work(first) })
	}
	work(0)
	wg.Wait()
}
