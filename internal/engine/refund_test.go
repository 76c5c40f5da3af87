package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestRefund_LateReply(t *testing.T) {
	// A call that fails is refunded. One that its policy admits stays charged.
	for policy, stored := range map[engine.Policy]int64{engine.FailClosed: 0, engine.FailOpen: 3} {
		withEngine(t, func(t *testing.T, f *fixture) {
			q := f.newQuota(policy, hourlyRule(5))
			f.backend.replyDelay.Store(int64(storeTimeout * 3 / 2))
			out, _ := f.decide(q, algo.Consume, "k", 3)
			assert.Equal(t, "in doubt", out.InDoubt, true)
			f.endOutage()
			synctest.Sleep(time.Minute)
			f.assertStored(q, stored)
		})
	}
}
