package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/engine/waitqueue"
)

const (
	// pollInterval is how often a quota's waiter retries, to notice another replica's reset, refund or unblock.
	pollInterval = 5 * time.Second
	// priorityRenewal is how often a waiter that has priority retries, so that its priority does not expire.
	priorityRenewal = algo.PriorityTTL * time.Millisecond / 3
	// dueTolerance is how much later a waiter's retry time may become without another waiter having overtaken it.
	dueTolerance = 50 * time.Millisecond
	// maxWaiterAttempts limits the waiters that have an attempt in progress. The others block, instead of failing on a
	// full batch queue.
	maxWaiterAttempts = 2048
	// maxOverloadBackoff is the longest delay before a retry after ErrOverloaded.
	maxOverloadBackoff = 100 * time.Millisecond
)

var errWaitExceedsDeadline = fmt.Errorf("ratelimiter: the wait would exceed the context's deadline: %w", context.DeadlineExceeded)

// waiter is one caller that retries until it is allowed.
type waiter struct {
	// attempt makes one attempt under the current settings, and returns the charge that was allowed or rejected.
	attempt func(priority algo.WaiterPriority) (ChargeView, error)
	// delay converts a counter's RetryAfter to a sleep duration. It is nil for a quota.
	delay func(time.Duration) (time.Duration, error)

	firstDeniedAt time.Time // time of its first denial
	due           time.Time // the retry time of that denial
	priority      algo.WaiterPriority
}

// Wait blocks until the request that prepare fills in is allowed. The request's Kind is Acquire.
func (e *Engine) Wait(ctx context.Context, prepare func(*Request) error, delay func(time.Duration) (time.Duration, error)) error {
	var req Request
	var out Outcome
	if err := prepare(&req); err != nil {
		return err
	}
	if !req.enforced() {
		return e.Decide(ctx, &req, &out, nil)
	}
	if err := e.validate(ctx, &req); err != nil {
		return err
	}
	w := waiter{delay: delay, attempt: func(priority algo.WaiterPriority) (ChargeView, error) {
		req, out = Request{}, Outcome{}
		if err := prepare(&req); err != nil {
			return ChargeView{}, err
		}
		if priority.Waiter != 0 {
			req.Op.Args = &algo.OpArgs{Priority: priority}
		}
		return ChargeView{Request: &req, Outcome: &out, engine: e}, e.Decide(ctx, &req, &out, nil)
	}}
	return w.wait(ctx, e, &req)
}

// ReserveWait is Reserve, retrying until all the charges from prepare are allowed. Each attempt uses a new Reservation
// from newReservation.
func ReserveWait(ctx context.Context, prepare func() ([]Charge, error), newReservation func() *Reservation) error {
	charges, err := prepare()
	if err != nil {
		return err
	}
	w := waiter{attempt: func(priority algo.WaiterPriority) (ChargeView, error) {
		charges, err := prepare()
		if err != nil {
			return ChargeView{}, err
		}
		r := newReservation()
		err = r.reserve(ctx, charges, algo.Acquire, priority)
		return r.Summary(), err
	}}
	// With several keys, the queue to join is unknown until one of them is denied.
	var first *Request
	if len(charges) == 1 {
		first = new(Request)
		charges[0].Quota.InitRequest(first, algo.Acquire, charges[0].Key, min(charges[0].N, algo.MaxLimit))
	}
	return w.wait(ctx, charges[0].Engine, first)
}

// queueID identifies the wait queue of a key.
type queueID struct {
	engine *Engine
	key    algo.Key
}

func queueOf(e *Engine, req *Request) queueID {
	return queueID{e, req.key()}
}

// wait joins the queue of first's key, if first is not nil, and then the queue of whichever key denies the attempt.
func (w *waiter) wait(ctx context.Context, e *Engine, first *Request) error {
	var current queueID
	var entry *waitqueue.Waiter
	var remaining int64
	leave := func() {
		if entry != nil {
			current.engine.waiters.Leave(entry, remaining)
		}
	}
	defer leave()
	join := func(e *Engine, req *Request) error {
		leave()
		current = queueOf(e, req)
		entry = e.waiters.Join(current.key, req.Op.N)
		return e.sleep(ctx, entry.Ready, nil)
	}

	var err error
	if first != nil {
		err = join(e, first)
	}
	for err == nil {
		charge, attemptErr := w.attemptWithRetry(ctx, e)
		if attemptErr != nil {
			return attemptErr
		}
		req, out := charge.Request, charge.Outcome
		inSameQueue := current == queueOf(charge.engine, req)
		switch {
		case out.Allowed:
			// An attempt in memory is cheap, so waiters there proceed one at a time, in strict order.
			if inSameQueue && out.CountedIn != Memory {
				remaining = out.Remaining
			}
			return nil
		case !inSameQueue:
			w.recordDenial(req, out)
			err = join(charge.engine, req)
		default:
			isHead := current.engine.waiters.Denied(entry)
			if isHead {
				err = w.sleepUntilRetry(ctx, current.engine, entry, req, out)
			} else {
				err = current.engine.sleep(ctx, entry.Ready, nil)
			}
		}
	}
	return err
}

// attemptWithRetry is attempt, retried after ErrOverloaded, since the caller is prepared to wait.
func (w *waiter) attemptWithRetry(ctx context.Context, e *Engine) (ChargeView, error) {
	if e.batcher == nil {
		return w.attempt(algo.WaiterPriority{})
	}
	for {
		select {
		case e.waiterAttempts <- struct{}{}:
		case <-ctx.Done():
			return ChargeView{}, ctx.Err()
		}
		isDue := !w.due.IsZero() && !time.Now().Before(w.due)
		if isDue {
			// The store records the priority only if this attempt is denied, which means that another replica's waiter
			// took the units.
			w.requestPriority()
		}
		if w.priority.Waiter != 0 {
			w.priority.Waited = time.Since(w.firstDeniedAt).Milliseconds()
		}
		charge, err := w.attempt(w.priority)
		<-e.waiterAttempts
		if !errors.Is(err, batcher.ErrOverloaded) {
			return charge, err
		}
		if charge.Request.Quota == nil && charge.Outcome.InDoubt {
			return charge, err // a counter has no refunds, so a retry could count twice
		}
		if err := e.sleep(ctx, nil, time.After(rand.N(maxOverloadBackoff))); err != nil {
			return ChargeView{}, err
		}
	}
}

func (w *waiter) requestPriority() {
	if w.priority.Waiter == 0 {
		w.priority.Waiter = randomID()
	}
}

// recordDenial gives a quota's waiter priority once it has been overtaken by other replicas' waiters.
func (w *waiter) recordDenial(req *Request, out *Outcome) {
	if req.Quota == nil || out.CountedIn != Shared || out.Reason != algo.OverLimit {
		w.due, w.priority = time.Time{}, algo.WaiterPriority{}
		return
	}
	now := time.Now()
	due := now.Add(duration.FromMillis(out.RetryAfter))
	if w.due.IsZero() {
		w.firstDeniedAt, w.due = now, due
	} else if due.Sub(w.due) > dueTolerance {
		w.requestPriority()
	}
}

// sleepUntilRetry sleeps, at the head of a queue, until a denied attempt should be retried.
func (w *waiter) sleepUntilRetry(ctx context.Context, e *Engine, entry *waitqueue.Waiter, req *Request, out *Outcome) error {
	w.recordDenial(req, out)
	d, err := w.retryDelay(ctx, req, out)
	if err != nil {
		return err
	}
	firstDeniedAt := time.Now()
	err = e.sleep(ctx, entry.Ready, time.After(d))
	e.opts.OnSleep(time.Since(firstDeniedAt))
	return err
}

// retryDelay returns how long to sleep after a denial.
func (w *waiter) retryDelay(ctx context.Context, req *Request, out *Outcome) (time.Duration, error) {
	retry := duration.FromMillis(out.RetryAfter)
	if out.Reason == algo.MemoryFull {
		retry = min(retry, time.Second) // a reset of any key frees an entry, but wakes only that key's queue
	}
	if w.delay != nil {
		return w.delay(retry)
	}
	if req.Op.Rules.LimitsConcurrency() && out.Reason == algo.OverLimit {
		// A permit may be released at any time, and only a release on this replica wakes the waiter.
		const permitPollInterval = 100 * time.Millisecond
		return min(retry, permitPollInterval), nil
	}
	deadline, hasDeadline := ctx.Deadline()
	switch {
	case hasDeadline && time.Until(deadline) < retry:
		return 0, errWaitExceedsDeadline
	case w.priority.Waiter != 0:
		return min(retry, priorityRenewal), nil
	case !req.Settings.MemoryPrimary:
		return min(retry, pollInterval), nil
	}
	return retry, nil
}

func (e *Engine) sleep(ctx context.Context, ready <-chan struct{}, timer <-chan time.Time) error {
	select {
	case <-ready:
		return nil // the common case, in which the select below would cost more than the call
	default:
	}
	select {
	case <-ready:
	case <-timer:
	case <-ctx.Done():
		return ctx.Err()
	case <-e.ctx.Done():
		return batcher.ErrClosed
	}
	return nil
}

// RecordWait counts a wait that has ended.
func (s *Stats) RecordWait(err error) {
	switch {
	case err == nil:
		s.WaitsOK.Add(1)
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		s.WaitsCanceled.Add(1)
	default:
		s.WaitsFailed.Add(1)
	}
}
