package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestOnExceeded_OncePerSequenceOfDenials(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q := f.newQuota(engine.FailClosed, hourlyRule(1))
		for range 2 {
			f.assertDecisions(q, "k", "+---")
			synctest.Sleep(time.Hour)
		}
		assert.Equal(t, "events", len(f.exceeded), 2)
		assert.Equal(t, "key", (<-f.exceeded).Key, "k")
	})
}
