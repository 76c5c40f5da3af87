package ratelimiter_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

func TestAllow_AcceptsVaryingWindowWithFixedEnd(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		for range 30 {
			time.Sleep(20*time.Second + time.Millisecond)
			untilNextMinute := time.Until(time.Now().Truncate(time.Minute).Add(time.Minute))
			assert.ErrorIs(t, assert.ErrorOf(rl.Allow(t.Context(), "k", 100, untilNextMinute)), nil)
		}
	})
}

func TestAllow_CounterWithoutTTLIsDeletedAndPolicyApplies(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	setCounterWithoutTTL := func() { assert.For(t).Must(server.Do("SET", "rl:k", "99").ToString()) }
	countStoredKeys := func() int64 { return assert.For(t).Must(server.Do("EXISTS", "rl:k").AsInt64()) }
	proceeding, strict := limitertest.Open(t, server.URL()), limitertest.Open(t, server.URL(), ratelimiter.WithWaitMissingTTLPolicy("error"))

	setCounterWithoutTTL()
	assert.Equal(t, "result", assert.For(t).Must(proceeding.Allow(t.Context(), "k", 1, time.Hour)),
		ratelimiter.Result{Allowed: true, Count: 1, Limit: 1, ResetIn: time.Hour})
	setCounterWithoutTTL()
	assert.ErrorIs(t, proceeding.Wait(t.Context(), "k", 1, time.Hour), nil)
	limitertest.AssertDecisions(t, limitertest.Counter(proceeding, 2), "k", "+-")
	assert.Equal(t, "missing_ttl_total", limitertest.Metric(t, proceeding, "missing_ttl_total"), 2)

	for _, policy := range limitertest.Policies {
		setCounterWithoutTTL()
		res, err := limitertest.CounterWith(strict, 1, policy)(t.Context(), "k")
		assert.ErrorIs(t, err, ratelimiter.ErrMissingTTL)
		assert.Equal(t, "result", res, ratelimiter.Result{})
		assert.Equal(t, "stored keys", countStoredKeys(), 0)
	}
	assert.Equal(t, "storage_errors_total", limitertest.Metric(t, strict, "storage_errors_total"), 0)

	setCounterWithoutTTL()
	assert.Equal(t, "errors among concurrent calls", limitertest.RunParallel(50, func(int) bool {
		return assert.ErrorOf(strict.Allow(t.Context(), "k", 1, time.Hour)) != nil
	}), 1)
	assert.Equal(t, "count of the successful calls", assert.For(t).Must(strict.Peek(t.Context(), "k")).Count, 49)

	setCounterWithoutTTL()
	assert.ErrorIs(t, assert.ErrorOf(strict.Peek(t.Context(), "k")), ratelimiter.ErrMissingTTL)
	assert.Equal(t, "stored keys after Peek", countStoredKeys(), 1)
	assert.ErrorIs(t, strict.WaitOpts(t.Context(), "k", 1, time.Hour,
		ratelimiter.WaitOptions{MissingTTLPolicy: new(ratelimiter.MissingTTLProceed)}), nil)
	setCounterWithoutTTL()
	assert.ErrorIs(t, proceeding.WaitOpts(t.Context(), "k", 1, time.Hour,
		ratelimiter.WaitOptions{MissingTTLPolicy: new(ratelimiter.MissingTTLError)}), ratelimiter.ErrMissingTTL)
	assert.Equal(t, "stored keys after Wait", countStoredKeys(), 0)
}

func TestAllow_CounterInLastMillisecondIsNotMissingTTL(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, newSharedDatabase(t), ratelimiter.WithWaitMissingTTLPolicy("error"))
	for range 500 {
		if res := assert.For(t).Must(rl.Allow(t.Context(), "k", 1, 2*time.Millisecond)); !res.Allowed && res.RetryAfter <= 0 {
			t.Fatalf("got denial %+v, want RetryAfter > 0", res)
		}
	}
}

func TestAllow_ForeignValueFailsOnlyItsOwnKey(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL())
	q := newHourlyQuota(t, rl, "q", 100, ratelimiter.StorageFailOpen)
	for i, write := range [][]string{{"HSET", "field", "1"}, {"SET", "text"}, {"SET", "1.5"}, {"SET", "\x7f a later version"}} {
		for prefix, attempt := range map[string]limitertest.Attempt{
			"rl:": limitertest.CounterWith(rl, 100, ratelimiter.StorageFailOpen), "rl#quota:q:": q.Allow,
		} {
			bad, good := fmt.Sprint("bad", i), fmt.Sprint("good", i)
			assert.ErrorIs(t, server.Do(append([]string{write[0], prefix + bad}, write[1:]...)...).Error(), nil)
			assert.Equal(t, fmt.Sprintf("correct results with foreign value %q under prefix %s", write, prefix),
				limitertest.RunParallel(40, func(i int) bool {
					if i%2 == 0 {
						return assert.For(t).Must(attempt(t.Context(), good)).Allowed
					}
					res, err := attempt(t.Context(), bad)
					return err != nil && !errors.Is(err, ratelimiter.ErrStoreUnavailable) && !res.Allowed && !res.Degraded
				}), 40)
		}
	}
	assert.Equal(t, "storage_errors_total", limitertest.Metric(t, rl, "storage_errors_total"), 0)

	assert.ErrorIs(t, rl.Reset(t.Context(), "bad0"), nil)
	assert.ErrorIs(t, q.Reset(t.Context(), "bad0"), nil)
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "bad0", "+")
	limitertest.AssertDecisions(t, q.Allow, "bad0", "+")
}

func TestAllow_ConcurrentCallsAreBatched(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.Start(t).Addr())
	rl := limitertest.Open(t, proxy.URL())
	proxy.DelayReplies(100 * time.Millisecond)
	assert.Equal(t, "allowed", limitertest.RunParallel(500, func(i int) bool {
		return assert.For(t).Must(rl.Allow(t.Context(), fmt.Sprint(i%50), 3, time.Hour)).Allowed
	}), 150)
	if roundTrips := countRoundTrips(t, rl); roundTrips > 50 {
		t.Errorf("500 calls took %d round trips, want at most 50", roundTrips)
	}
}

func TestAllow_ExactLimitThroughShardingProxy(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, testserver.StartShardingProxy(t).URL())
	q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 5))
	for name, attempt := range map[string]limitertest.Attempt{"counter": limitertest.Counter(rl, 5), "quota": q.Allow} {
		assert.Equal(t, name, limitertest.RunParallel(800, func(i int) bool {
			return assert.For(t).Must(attempt(t.Context(), fmt.Sprint(i%40))).Allowed
		}), 200)
	}
}

func TestAllow_ExactLimitOnClusterNodeWithSingleClient(t *testing.T) {
	t.Parallel()
	node := testserver.StartCluster(t, 1, 0).Nodes[0]
	client := assert.For(t).Must(valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{node.Addr()}, ForceSingleClient: true, DisableCache: true,
	}))
	t.Cleanup(client.Close)
	rl := limitertest.Open(t, "", ratelimiter.WithPeer(valkeypeer.Wrap(client)), ratelimiter.WithStoreTimeout(limitertest.WaitTimeout))
	assert.Equal(t, "allowed", limitertest.RunParallel(1000, func(i int) bool {
		return assert.For(t).Must(rl.AllowWithPolicy(t.Context(), fmt.Sprint(i%20), 5, time.Hour, ratelimiter.StorageFailOpen)).Allowed
	}), 100)
}

func TestAllow_ExactLimitOnServerWithoutTimeCommand(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, testserver.StartWithoutTime(t).URL(), ratelimiter.WithStartDegraded(true))
	q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 5))
	for i := range 20 {
		limitertest.AssertDecisions(t, q.Allow, "k", "!!!!")
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), fmt.Sprint(i), "+-")
	}
}

// openWithACL opens a limiter and then restricts its user to the ACL rules, under which Open would fail.
func openWithACL(t *testing.T, server *testserver.Server, rules ...string) *ratelimiter.RateLimiter {
	assert.ErrorIs(t, server.Do("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all").Error(), nil)
	rl := limitertest.Open(t, "valkey://app:secret@"+server.Addr())
	assert.ErrorIs(t, server.Do(append([]string{"ACL", "SETUSER", "app", "resetkeys"}, rules...)...).Error(), nil)
	return rl
}

func TestAllow_EnforcedWhenACLDeniesQuotaScript(t *testing.T) {
	t.Parallel()
	rl := openWithACL(t, testserver.Start(t), "~*", "+@all", "-time")
	q := newHourlyQuota(t, rl, "q", 1, ratelimiter.StorageFailClosed)
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageFailOpen), "k", "+")
	for range 20 {
		limitertest.AssertDecisions(t, q.Allow, "k", "!!!!")
		limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageFailOpen), "k", "-")
	}
}

func TestAllow_BreakerClosesWhenACLDeniesProbeKey(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := openWithACL(t, server, "~rl:*", "+@all")
	server.Pause()
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "!")
	server.Resume()
	limitertest.AwaitStore(t, rl)
}

func TestAllow_EnforcedWhenACLDeniesAnotherKeyInBatch(t *testing.T) {
	t.Parallel()
	rl := openWithACL(t, testserver.Start(t), "~rl:good", "+@all")
	assert.Equal(t, "allowed", limitertest.RunParallel(1000, func(i int) bool {
		if i%8 == 0 {
			return assert.ErrorOf(rl.Allow(t.Context(), "forbidden", 5, time.Hour)) == nil
		}
		res, _ := rl.AllowWithPolicy(t.Context(), "good", 5, time.Hour, ratelimiter.StorageFailOpen)
		return res.Allowed
	}), 5)
}

func TestPeek_ThousandsOfInlineLimitsFailNoCall(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		limitCount, timeout := 5000, defaultStoreTimeout
		if d.usesFakeClock() {
			d.setReplyDelay(20 * time.Millisecond)
		} else {
			limitCount, timeout = 1000, limitertest.WaitTimeout
		}
		rl := d.openReplica(ratelimiter.WithStoreTimeout(timeout))
		var lastMiddleware func(http.Handler) http.Handler
		for i := range limitCount {
			lastMiddleware = assert.For(t).Must(rl.LimitByIP(int64(i+1), time.Hour))
		}
		assert.Equal(t, "status", serveFromAddress(lastMiddleware, "192.0.2.1"), http.StatusOK)
		const peekCount, allowCount = 20, 100
		assert.Equal(t, "successful calls", limitertest.RunParallel(peekCount+allowCount, func(i int) bool {
			if i < peekCount {
				res, err := rl.Peek(t.Context(), "ip:192.0.2.1")
				return err == nil && res.Count == 1
			}
			time.Sleep(time.Duration(i) * 5 * time.Millisecond)
			return assert.ErrorOf(rl.Allow(t.Context(), "other", 5, time.Hour)) == nil
		}), peekCount+allowCount)
	})
}

func TestReset_ForceMemoryAlsoClearsValkeyIfReachable(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Open(t, server.URL())
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+-")

	forced := limitertest.Open(t, server.URL(), ratelimiter.WithForceMemory(true))
	limitertest.AssertDecisions(t, limitertest.Counter(forced, 1), "k", "+-")
	assert.ErrorIs(t, forced.Reset(t.Context(), "k"), nil)
	limitertest.AssertDecisions(t, limitertest.Counter(forced, 1), "k", "+-")
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+-")

	server.Kill()
	assert.ErrorIs(t, forced.Reset(t.Context(), "k"), nil)
	limitertest.AssertDecisions(t, limitertest.Counter(forced, 1), "k", "+-")
}
