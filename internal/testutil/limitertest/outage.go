package limitertest

import (
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// StartOutage makes server reject all data commands while keeping its data, and returns a function that ends the
// outage.
func StartOutage(t testing.TB, server *testserver.Server) (endOutage func()) {
	// A replica with no link to its primary rejects data commands if replica-serve-stale-data is off.
	assert.For(t).Must(server.Do("CONFIG", "SET", "replica-serve-stale-data", "no").ToString())
	assert.For(t).Must(server.Do("REPLICAOF", "127.0.0.1", "0").ToString())
	return func() { assert.For(t).Must(server.Do("REPLICAOF", "NO", "ONE").ToString()) }
}

// StoppedServer returns a killed server, which a test may restart.
func StoppedServer(t *testing.T) *testserver.Server {
	server := testserver.Start(t)
	server.Kill()
	return server
}

// AwaitStore waits until a call to the store of rl succeeds.
func AwaitStore(t *testing.T, rl *ratelimiter.RateLimiter) {
	t.Helper()
	testserver.WaitUntil(t, WaitTimeout, "the store is available", func() bool { return assert.ErrorOf(rl.Peek(t.Context(), "any")) == nil })
}
