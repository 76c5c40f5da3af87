package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

var errEstimatesDiffer = errors.New(
	"ratelimiter: Settle: the charges have different estimates, so one actual cost cannot apply to all: name the quotas to settle")

// Settle sets the actual cost of each charge in the given namespaces, or of all if only is empty, and releases their
// permits.
func (r *Reservation) Settle(actual int64, only []*Namespace) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(only) == 0 && actual > 0 && r.estimatesDiffer() {
		return errEstimatesDiffer
	}
	return r.settle(actual, func(c *reservedCharge) bool { return len(only) == 0 || slices.Contains(only, c.req.Namespace) })
}

// ReleasePermits releases the permits, and leaves the other charges unsettled.
func (r *Reservation) ReleasePermits() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.settle(0, func(c *reservedCharge) bool { return c.lease != nil })
}

// estimatesDiffer compares the unsettled charges other than permits. It includes unenforced ones, since one quota's
// mode must not decide whether another can be settled.
func (r *Reservation) estimatesDiffer() bool {
	var first *reservedCharge
	for i := range r.charges {
		c := &r.charges[i]
		if r.rejected != nil || c.settled || c.req.Op.Rules.LimitsConcurrency() {
			continue
		}
		if first == nil {
			first = c
		}
		if c.lowest != c.highest || c.lowest != first.lowest {
			return true
		}
	}
	return false
}

// settle settles each selected charge at most once. One whose request was not sent stays unsettled, and can be
// retried.
func (r *Reservation) settle(actual int64, selected func(*reservedCharge) bool) error {
	if r.rejected != nil {
		return nil
	}
	var errs []error
	owners, list := make([]*reservedCharge, 0, 4), getCallList()
	defer list.release()
	for i := range r.charges {
		c := &r.charges[i]
		if c.settled || !selected(c) {
			continue
		}
		if c.failure != nil {
			errs = append(errs, c.failure)
			continue
		}
		change, needed := c.settlement(actual)
		switch {
		case !needed:
			c.settled = true
		case c.engine.closed.Load():
			errs = append(errs, batcher.ErrClosed)
		default:
			list.add(c.engine, &change)
			owners = append(owners, c)
		}
	}

	if len(owners) > 0 {
		applyAll(context.Background(), list.calls)
	}
	for i, change := range list.calls {
		c := owners[i]
		c.settled = change.err == nil
		if c.lease != nil {
			c.lease.recordRelease(change.err)
		} else if change.out.InDoubt && !c.settled {
			c.failure = change.err
		}
		if change.err != nil {
			errs = append(errs, change.err)
		}
	}
	return errors.Join(errs...)
}

// settlement returns the request that changes the cost of each merged charge to actual, if one is needed.
func (c *reservedCharge) settlement(actual int64) (change Request, needed bool) {
	if c.unenforced {
		return change, false
	}
	if c.lease != nil {
		return c.lease.stop()
	}
	total := min(actual, algo.MaxUsed/c.mergedCount) * c.mergedCount
	estimate := c.req.Op.N
	if total < estimate {
		c.engine.refundOnLateReply(&c.callResult, estimate-total) // a policy admitted it, and the store may have charged it too
	}
	if total < estimate && c.charged() {
		return c.newRefundRequest(c.receipt, estimate-total), true
	}
	quota := c.provider.Current(c.req.Key)
	if total <= estimate || quota.Rules.LimitsConcurrency() {
		return change, false
	}
	quota.InitRequest(&change, algo.Charge, c.req.Key, total-estimate)
	return change, true
}

func deadlineFor(req *Request) time.Time { return time.Now().Add(req.Settings.Timeout) }
