package engine

import (
	"context"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// This file has the refunds that the engine makes for callers that were rejected.

// rollBack refunds the calls that were charged. It returns at the deadline, but the refunds continue. A lost refund
// only makes the limit stricter.
func rollBack(calls []*call, rejected *callResult, deadline time.Time) {
	var refunds []*call
	for _, c := range calls {
		c.engine.refundOnLateReply(&c.callResult, c.req.Op.N)
		if c.charged() {
			refund := newCall(c.engine, c.newRefundRequest(c.detail.Receipt, c.req.Op.N))
			refund.req = refund.req.clone()
			// A waiter that was denied on this same key would otherwise be woken by its own refund, in a loop.
			refund.noWake = c.req.Namespace == rejected.req.Namespace && c.req.Key == rejected.req.Key
			refunds = append(refunds, refund)
		}
	}
	if len(refunds) == 0 {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		applyAll(context.Background(), refunds)
		for _, c := range refunds {
			if c.unsent() {
				go c.engine.refundWithRetry(c.req)
			}
		}
	}()
	select {
	case <-done:
	case <-time.After(time.Until(deadline)):
	}
}

// refundOnLateReply refunds n units of an attempt that timed out, if its late reply shows that it was charged.
// Otherwise timeouts alone could lock an account.
func (e *Engine) refundOnLateReply(c *callResult, n int64) {
	if c.pending == nil {
		return
	}
	req, index := c.req.clone(), c.pendingIndex
	c.pending.OnReply(func(items []batcher.Item) {
		if item := &items[index]; item.Err == nil && item.Detail.Receipt.N > 0 {
			receipt := item.Detail.Receipt
			go e.refundWithRetry(req.newRefundRequest(Shared, req.Op.Rules, receipt, min(n, receipt.N)))
		}
	})
	c.pending = nil
}

// refundWithRetry retries a refund that was not sent, for about a minute. A late reply often arrives while the breaker
// is still open.
func (e *Engine) refundWithRetry(refund Request) {
	const firstBackoff, maxBackoff = 100 * time.Millisecond, 30 * time.Second
	for backoff := firstBackoff; ; backoff *= 2 {
		c := newCall(e, refund)
		e.executeAndRecord(context.Background(), c)
		if !c.unsent() || backoff > maxBackoff {
			return
		}
		running := async.Sleep(e.ctx, backoff)
		if !running {
			return
		}
	}
}
