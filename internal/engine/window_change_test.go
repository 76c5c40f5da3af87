package engine_test

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestWindowChange_AlternatingWindowsFail(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		var err error
		calls := 0
		for ; err == nil && calls < 100; calls++ {
			window := [...]time.Duration{time.Second, time.Hour}[calls%2]
			req := engine.Request{Settings: &f.settings, Namespace: &engine.Namespace{}, Key: "k", Op: algo.Op{Limit: 100, Window: window.Milliseconds(), N: 1}}
			err = f.Decide(t.Context(), &req, new(engine.Outcome), nil)
		}
		assert.ErrorContains(t, err, "between 1h0m0s and 1s")
		assert.Equal(t, "calls", calls, 7)
	})
}
