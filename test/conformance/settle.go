package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// llmQuotas holds the quotas of a call to a language model.
type llmQuotas struct{ requests, tokens, streams *ratelimiter.Quota }

// reserveLLMCall charges key "k" one request, 1,000 tokens and one permit.
func (f *fixture) reserveLLMCall(t *testing.T) (llmQuotas, *ratelimiter.Reservation) {
	c := llmQuotas{
		requests: limitertest.NewQuota(t, f.rl, "requests", limitertest.Hourly(ratelimiter.FixedWindow, 10)),
		tokens:   limitertest.NewQuota(t, f.rl, "tokens", limitertest.Hourly(ratelimiter.FixedWindow, 10_000)),
		streams:  limitertest.NewQuota(t, f.rl, "streams", newConcurrencyRule(1, time.Hour)),
	}
	return c, assert.For(t).Must(ratelimiter.Reserve(t.Context(),
		ratelimiter.Charge{Quota: c.requests, Key: "k", N: 1},
		ratelimiter.Charge{Quota: c.tokens, Key: "k", N: 1000},
		ratelimiter.Charge{Quota: c.streams, Key: "k", N: 1}))
}

func (c llmQuotas) assertUsed(t *testing.T, requests, tokens, streams int64) {
	t.Helper()
	got := [3]int64{inspectFirstRule(t, c.requests, "k").Used, inspectFirstRule(t, c.tokens, "k").Used, inspectFirstRule(t, c.streams, "k").Used}
	assert.Equal(t, "requests, tokens and streams", got, [3]int64{requests, tokens, streams})
}

var settleCases = caseTable{
	"Settle of a named quota leaves the other charges unsettled, and each settles once": func(t *testing.T, f *fixture) {
		c, r := f.reserveLLMCall(t)
		assert.ErrorIs(t, r.Settle(t.Context(), 2500, c.tokens), nil)
		c.assertUsed(t, 1, 2500, 1)
		assert.ErrorIs(t, r.Settle(t.Context(), 7, c.tokens), nil)
		c.assertUsed(t, 1, 2500, 1)
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		c.assertUsed(t, 0, 2500, 0)
	},
	"Settle with different estimates returns an error and settles nothing": func(t *testing.T, f *fixture) {
		c, r := f.reserveLLMCall(t)
		assert.ErrorContains(t, r.Settle(t.Context(), 2500), "name the quotas")
		c.assertUsed(t, 1, 1000, 1)
		assert.ErrorIs(t, r.Settle(t.Context(), 1, c.requests), nil)
		assert.ErrorIs(t, r.Settle(t.Context(), 250), nil)
		c.assertUsed(t, 1, 250, 0)
	},
	"Settle in parallel applies once": func(t *testing.T, f *fixture) {
		c, r := f.reserveLLMCall(t)
		assert.Equal(t, "settled", limitertest.RunParallel(8, func(int) bool { return r.Settle(t.Context(), 1500, c.tokens) == nil }), 8)
		c.assertUsed(t, 1, 1500, 1)
	},
	"Settle accepts any handle of a charged quota, and rejects an uncharged quota": func(t *testing.T, f *fixture) {
		c, r := f.reserveLLMCall(t)
		assert.ErrorContains(t, r.Settle(t.Context(), 5, c.tokens, limitertest.NewQuota(t, f.rl, "other", limitTenRules[0])), `no charge to quota "other"`)
		assert.ErrorIs(t, r.Settle(t.Context(), 400, assert.For(t).Must(c.tokens.With(limitTenRules[0]))), nil)
		c.assertUsed(t, 1, 400, 1)
	},
	"Reserve acquires no permit and no unit on a denial": func(t *testing.T, f *fixture) {
		c, r := f.reserveLLMCall(t)
		denied := assert.For(t).Must(ratelimiter.Reserve(t.Context(),
			ratelimiter.Charge{Quota: c.tokens, Key: "k", N: 5}, ratelimiter.Charge{Quota: c.streams, Key: "k", N: 1}))
		assert.Equal(t, "denying quota", denied.Quota, "streams")
		assert.ErrorIs(t, r.Settle(t.Context(), 0, c.streams), nil)
		denied = assert.For(t).Must(ratelimiter.Reserve(t.Context(),
			ratelimiter.Charge{Quota: c.streams, Key: "k", N: 1}, ratelimiter.Charge{Quota: c.tokens, Key: "k", N: 9001}))
		assert.Equal(t, "denying quota", denied.Quota, "tokens")
		c.assertUsed(t, 1, 1000, 0)
	},
	"ReserveWait charges nothing while it is blocked, and succeeds when the permit is released": func(t *testing.T, f *fixture) {
		c, holder := f.reserveLLMCall(t)
		charges := []ratelimiter.Charge{{Quota: c.requests, Key: "k", N: 1}, {Quota: c.streams, Key: "k", N: 1}}
		var next *ratelimiter.Reservation
		waiting := limitertest.RunAsync(func() (err error) {
			next, err = ratelimiter.ReserveWait(t.Context(), charges...)
			return err
		})
		time.Sleep(50 * time.Millisecond)
		assert.Equal(t, "completed waits", len(waiting), 0)
		assert.ErrorIs(t, holder.Settle(t.Context(), 0, c.streams), nil)
		assert.ErrorIs(t, limitertest.Await(t, waiting), nil)
		c.assertUsed(t, 2, 1000, 1)
		assert.ErrorIs(t, next.Cancel(t.Context()), nil)
		c.assertUsed(t, 1, 1000, 0)
	},
	"ReserveWait fails immediately if the delay exceeds the deadline": func(t *testing.T, f *fixture) {
		c, _ := f.reserveLLMCall(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		r, err := ratelimiter.ReserveWait(ctx,
			ratelimiter.Charge{Quota: c.requests, Key: "k", N: 1}, ratelimiter.Charge{Quota: c.tokens, Key: "k", N: 9001})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, ctx.Err(), nil)
		assert.Equal(t, "allowed", r.Allowed, false)
		c.assertUsed(t, 1, 1000, 1)
	},
}
