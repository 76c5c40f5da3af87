package sqltest

import (
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/test/linearizability"
)

func TestLinearizability_SQL(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, d database) {
		linearizability.Run(t, 5, func() *ratelimiter.RateLimiter {
			return limitertest.Open(t, "", ratelimiter.WithStore(d.withoutFsync().store(t, "limits")))
		})
	})
}
