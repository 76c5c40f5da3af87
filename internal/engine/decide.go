package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// Decide executes a request, and fills in out and detail, which must be zero. detail may be nil. A quota's mode
// applies only to requests that check the limit, and not to resets, blocks or adjustments.
func (e *Engine) Decide(ctx context.Context, req *Request, out *Outcome, detail *algo.ResultDetail) error {
	consumesInMemory := e.batcher == nil && req.Op.Kind == algo.Consume && req.enforced()
	if !consumesInMemory || !e.isTriviallyValid(req) || ctx.Err() != nil {
		return e.decideUnderMode(ctx, req, out, detail)
	}
	// Fast path for the common call in memory, which saves a tenth of its time.
	out.At = e.memory.Apply(req.key(), &req.Op, req.maxEntries(), &out.Result, detail)
	if out.Allowed && !e.closed.Load() {
		out.CountedIn = Memory
		e.countersOf(req).add(true, Allowed)
		return nil
	}
	err := e.applyMemoryResult(req, &req.Op, out)
	e.recordDecision(req, out, err)
	return err
}

// isTriviallyValid is a faster validate, which reports false if there is any doubt.
func (e *Engine) isTriviallyValid(req *Request) bool {
	return req.Key != "" && len(req.Key) <= req.Settings.MaxKeyLength && !e.closed.Load() &&
		(req.Namespace.ID != allowNamespaceID || e.windows.isOnlyWindow(req.Op.Window))
}

func (e *Engine) countersOf(req *Request) *DecisionCounters {
	if req.Quota != nil {
		return req.Quota.Counters
	}
	return &e.stats.Counters
}

// decideUnderMode is decide, except that a quota in Shadow or Off mode allows every call.
func (e *Engine) decideUnderMode(ctx context.Context, req *Request, out *Outcome, detail *algo.ResultDetail) error {
	if req.enforced() || !req.Op.Kind.ChecksLimit() || req.Op.Kind == algo.Inspect {
		return e.decide(ctx, req, out, detail)
	}
	err := e.checkUnenforced(req)
	if err == nil && req.Quota.Mode == Shadow {
		err = e.decide(ctx, req, out, detail)
	}
	return e.allowUnenforced(ctx, req, out, err)
}

// decide validates a request, executes it and records the decision, regardless of its quota's mode.
func (e *Engine) decide(ctx context.Context, req *Request, out *Outcome, detail *algo.ResultDetail) error {
	err := e.validate(ctx, req)
	if err != nil {
		return err
	}
	switch {
	case e.batcher == nil:
		out.At = e.memory.Apply(req.key(), &req.Op, req.maxEntries(), &out.Result, detail)
		err = e.applyMemoryResult(req, &req.Op, out)
	case !e.consumePrefetched(req, out, detail):
		err = e.executeRequest(ctx, req, out, detail)
	}
	e.recordDecision(req, out, err)
	return err
}

// executeRequest is execute for a request that has no call yet.
func (e *Engine) executeRequest(ctx context.Context, req *Request, out *Outcome, detail *algo.ResultDetail) error {
	list := getCallList()
	defer list.release()
	c := list.add(e, req)
	e.execute(ctx, c)
	*out = c.out
	if detail != nil {
		*detail = c.detail
	}
	return c.err
}

var errEmptyKey = fmt.Errorf("%w: the key is empty", ErrInvalidKey)

func (e *Engine) validate(ctx context.Context, req *Request) error {
	switch {
	case e.closed.Load():
		return batcher.ErrClosed
	case req.Key == "":
		e.stats.EmptyKeys.Add(1)
		return errEmptyKey
	case len(req.Key) > req.Settings.MaxKeyLength:
		e.stats.LongKeys.Add(1)
		return fmt.Errorf("%w: the key has %d bytes, and max_key_length is %d", ErrInvalidKey, len(req.Key), req.Settings.MaxKeyLength)
	case req.Namespace.ID == allowNamespaceID && req.Op.Window != 0:
		return cmp.Or(e.windows.check(req.Key, req.Op.Window), ctx.Err())
	}
	return ctx.Err()
}

// checkUnenforced returns the error that prevents a quota that is not enforced from being evaluated.
func (e *Engine) checkUnenforced(req *Request) error {
	switch {
	case e.closed.Load():
		return batcher.ErrClosed
	case req.Quota.Mode == Shadow && req.Op.Cost() > req.Quota.Capacity:
		return ErrCostTooHigh
	}
	return nil
}

// allowUnenforced allows a call to a quota that is not enforced, whatever its outcome. It returns an error only if the
// limiter has stopped or ctx has ended.
func (e *Engine) allowUnenforced(ctx context.Context, req *Request, out *Outcome, err error) error {
	if err != nil && (ctx.Err() != nil || errors.Is(err, batcher.ErrClosed)) {
		return cmp.Or(ctx.Err(), err)
	}
	if err != nil && req.Op.Kind.IsAttempt() {
		req.Quota.Counters.add(false, ShadowDenied)
	}
	if !out.Allowed {
		out.CountedIn = NoStore
	}
	out.Allowed, out.Reason, out.RetryAfter = true, 0, 0
	return nil
}

// recordDecision counts an attempt. After any other request it invalidates prefetched units and wakes waiters as
// needed.
func (e *Engine) recordDecision(req *Request, out *Outcome, err error) {
	if !req.Op.Kind.IsAttempt() {
		if req.Quota != nil && (req.isResetOrUnblock() || req.setsBlock()) {
			e.invalidatePrefetched(req)
		}
		if req.mayEndDenial() {
			e.waiters.Wake(req.key())
		}
		return
	}
	if err != nil {
		return
	}
	decision := Allowed
	switch {
	case out.Allowed:
	case !req.enforced():
		decision = ShadowDenied
	case req.Op.Kind.CountsDenials():
		decision = Denied
	default:
		decision = waiterDenied
	}
	e.countersOf(req).add(out.CountedIn == Memory, decision)
	if out.FirstDenial && e.events != nil {
		e.events.send(Exceeded{Key: strings.Clone(req.Key), Quota: req.Quota, Outcome: *out})
	}
}

// DecideInNamespaces executes a counter's request in its own namespace and in each of the others, and returns the
// outcome with the highest count.
func (e *Engine) DecideInNamespaces(ctx context.Context, req Request, others []*Namespace) (Outcome, error) {
	var highest Outcome
	if len(others) == 0 {
		err := e.decide(ctx, &req, &highest, nil)
		return highest, err
	}
	if err := e.validate(ctx, &req); err != nil {
		return highest, err
	}
	return e.highestOf(ctx, req, append([]*Namespace{req.Namespace}, others...))
}

func (e *Engine) highestOf(ctx context.Context, req Request, namespaces []*Namespace) (highest Outcome, firstErr error) {
	var mu sync.Mutex
	runParallel(len(namespaces), func(i int) {
		var out Outcome
		namespaced := req
		namespaced.Namespace = namespaces[i]
		err := e.decide(ctx, &namespaced, &out, nil)
		mu.Lock()
		defer mu.Unlock()
		firstErr = cmp.Or(firstErr, err)
		if out.Count > highest.Count {
			highest = out
		}
	})
	return highest, firstErr
}
