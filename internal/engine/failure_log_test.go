package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestFailureLogger_AggregatesAnOutage(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		q := f.newQuota(engine.FailClosed, hourlyRule(1))
		f.backend.down.Store(true)
		for range 70 {
			f.assertDecisions(q, "k", "!")
			synctest.Sleep(time.Second)
		}
		f.endOutage()
		synctest.Sleep(2 * time.Second)
		assert.Equal(t, "errors", f.logs.Count(`level=ERROR msg="the store is failing"`), 1)
		assert.Equal(t, "reports", f.logs.Count(`level=WARN msg="the store is failing"`), 2)
		assert.Equal(t, "recoveries", f.logs.Count(`msg="the store works again" calls=70`), 1)
	})
}
