package valkeystore_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// awaitSyncClient makes calls until the limiter has a second connection that has run a script, and returns its ID.
func awaitSyncClient(t *testing.T, server *testserver.Server, rl *ratelimiter.RateLimiter) (id string) {
	t.Helper()
	testserver.WaitUntil(t, limitertest.WaitTimeout, "the synchronous client has run a script", func() bool {
		_, _ = rl.Peek(t.Context(), "any") // it may fail while the server restarts
		var connections []string
		for client := range strings.Lines(assert.For(t).Must(server.Do("CLIENT", "LIST").ToString())) {
			if !strings.Contains(client, "user=testserver-admin") {
				connections = append(connections, client)
			}
		}
		if len(connections) != 2 || !strings.Contains(connections[1], "cmd=eval") {
			return false
		}
		id = strings.TrimPrefix(strings.Fields(connections[1])[0], "id=")
		return true
	})
	return id
}

func TestSyncClient_LateChargeOfBatchedCallIsRefunded(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		lockout    time.Duration
		newContext func(context.Context) (context.Context, context.CancelFunc)
		wantErr    error
	}{
		"earlier deadline": {0, func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(ctx, 200*time.Millisecond)
		}, context.DeadlineExceeded},
		"lockout": {time.Hour, func(ctx context.Context) (context.Context, context.CancelFunc) {
			ctx, cancel := context.WithCancel(ctx)
			time.AfterFunc(200*time.Millisecond, cancel)
			return ctx, cancel
		}, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Start(t)
			rl := limitertest.Open(t, server.URL())
			q := limitertest.NewQuota(t, rl, "q", ratelimiter.Rule{Limit: 5, Window: time.Hour, Lockout: tc.lockout})
			limitertest.AssertDecisions(t, q.Allow, "k", "+")
			id := awaitSyncClient(t, server, rl)

			server.Pause()
			ctx, cancel := tc.newContext(t.Context())
			defer cancel()
			assert.ErrorIs(t, assert.ErrorOf(q.AllowN(ctx, "k", 3)), tc.wantErr)
			server.Resume()

			testserver.WaitUntil(t, limitertest.WaitTimeout, "the charge and its refund are applied", func() bool {
				stats := assert.For(t).Must(server.Do("INFO", "commandstats").ToString())
				return assert.For(t).Must(q.Peek(t.Context(), "k")).Count == 1 && strings.Contains(stats, "cmdstat_set:calls=4,")
			})
			assert.Equal(t, "connection ID", awaitSyncClient(t, server, rl), id)
		})
	}
}

func TestSyncClient_CanceledCallOnPausedServer(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL(), ratelimiter.WithStoreTimeout(time.Second))
	q := assert.For(t).Must(rl.NewQuota("q", limitertest.PerHour(5, ratelimiter.StorageFailOpen)))
	awaitSyncClient(t, server, rl)
	server.Pause()
	defer server.Resume()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	res, err := q.Allow(ctx, "k")
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, "allowed", res.Allowed, false)
}

func TestSyncClient_PolicyAppliesOnPausedServer(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL(), ratelimiter.WithStoreTimeout(time.Second))
	q := assert.For(t).Must(rl.NewQuota("q", limitertest.PerHour(5, ratelimiter.StorageFailOpen)))
	awaitSyncClient(t, server, rl)
	server.Pause()
	res := assert.For(t).Must(q.Allow(context.Background(), "k"))
	server.Resume()
	assert.Equal(t, "allowed by the policy", res.Allowed && res.Degraded, true)
	limitertest.AwaitStore(t, rl)
	testserver.WaitUntil(t, limitertest.WaitTimeout, "the admitted call keeps its charge", func() bool { return assert.For(t).Must(q.Peek(t.Context(), "k")).Count == 1 })
}

func TestSyncClient_ServerClosesIdleConnection(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL()+"/3")
	q := assert.For(t).Must(rl.NewQuota("q", limitertest.PerHour(3, ratelimiter.StorageFailClosed)))
	id := awaitSyncClient(t, server, rl)
	limitertest.AssertDecisions(t, q.Allow, "k", "+")

	assert.Equal(t, "connections killed", assert.For(t).Must(server.Do("CLIENT", "KILL", "ID", id).AsInt64()), 1)
	limitertest.AssertDecisions(t, q.Allow, "k", "+")
	assert.Equal(t, "new connection", awaitSyncClient(t, server, rl) != id, true)
	limitertest.AssertDecisions(t, q.Allow, "k", "+-")
}

func TestSyncClient_ReconnectsAfterRestart(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL())
	q := assert.For(t).Must(rl.NewQuota("q", limitertest.PerHour(2, ratelimiter.StorageFailClosed)))
	awaitSyncClient(t, server, rl)
	limitertest.AssertDecisions(t, q.Allow, "k", "++-")

	server.Restart()
	limitertest.AwaitStore(t, rl)
	awaitSyncClient(t, server, rl)
	limitertest.AssertDecisions(t, q.Allow, "k", "++-")
}
