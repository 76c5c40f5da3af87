package engine_test

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestSettle_AppliesOnce(t *testing.T) {
	for _, actual := range []int64{0, 3, 5, 20} {
		withEngine(t, func(t *testing.T, f *fixture) {
			q := f.newQuota(engine.FailClosed, hourlyRule(10))
			r, _ := f.reserve(f.newCharge(q, 5))
			assert.ErrorIs(t, r.Settle(actual, nil), nil)
			assert.ErrorIs(t, r.Settle(1, nil), nil)
			f.assertStored(q, actual)
		})
	}
}

func TestSettle_DifferentEstimatesNeedNamespaces(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		requests, tokens := f.newQuota(engine.FailClosed, hourlyRule(10)), f.newQuota(engine.FailClosed, hourlyRule(100))
		r, _ := f.reserve(f.newCharge(requests, 1), f.newCharge(tokens, 50))
		assert.ErrorContains(t, r.Settle(20, nil), "different estimates")
		assert.ErrorIs(t, r.Settle(20, []*engine.Namespace{tokens.Namespace}), nil)
		f.assertStored(requests, 1)
		f.assertStored(tokens, 20)
	})
}
