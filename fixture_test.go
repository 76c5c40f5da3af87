package ratelimiter_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// defaultStoreTimeout is the default of store_timeout_sec.
const defaultStoreTimeout = 500 * time.Millisecond

const oneDay = 24 * time.Hour

func newMonthlyRule(limit int64) ratelimiter.Rule {
	return ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: limit, Period: ratelimiter.Month}
}

func newOnePermitRule(window time.Duration) ratelimiter.Rule {
	return ratelimiter.Rule{Algorithm: ratelimiter.Concurrency, Limit: 1, Window: window}
}

// newHourlyQuota defines a quota with one fixed window of an hour.
func newHourlyQuota(t testing.TB, rl *ratelimiter.RateLimiter, name string, limit int64, policy ratelimiter.StorageErrorPolicy) *ratelimiter.Quota {
	t.Helper()
	return assert.For(t).Must(rl.NewQuota(name, limitertest.PerHour(limit, policy)))
}

// newLoginQuota defines the quota "login" with limitertest.LoginRule.
func newLoginQuota(t testing.TB, rl *ratelimiter.RateLimiter, policy ratelimiter.StorageErrorPolicy) *ratelimiter.Quota {
	t.Helper()
	cfg := ratelimiter.QuotaConfig{Rules: []ratelimiter.Rule{limitertest.LoginRule}, OnStoreError: policy}
	return assert.For(t).Must(rl.NewQuota("login", cfg))
}

// openWithStoppedServer opens a limiter, with start_degraded, whose server is down.
func openWithStoppedServer(t *testing.T, opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	return limitertest.Open(t, limitertest.StoppedServer(t).URL(), append(opts, ratelimiter.WithStartDegraded(true))...)
}

// newDegradedPeer returns a peer that starts even if server is down, so that the limiter's settings decide whether Init
// fails.
func newDegradedPeer(server *testserver.Server, opts ...valkeypeer.Option) *valkeypeer.Peer {
	return valkeypeer.New(append(opts, valkeypeer.WithURL(server.URL()), valkeypeer.WithDegradedMode(true))...)
}

// marshalSettings returns the effective config of rl as JSON, without budgets.
func marshalSettings(t testing.TB, rl *ratelimiter.RateLimiter) string {
	c := rl.Config()
	c.Budgets = ratelimiter.BudgetsConfig{}
	return string(assert.For(t).Must(json.Marshal(c)))
}

// startReloadableHost starts components that read file, and returns a function that rewrites file and reloads the host.
func startReloadableHost(
	t *testing.T, file limitertest.ConfigFile, logs *limitertest.LogRecorder, components ...host.Component,
) func(text string) error {
	h := assert.For(t).Must(limitertest.StartHost(t, logs, components...))
	return func(text string) error {
		file.Write(t, text)
		return h.Reload()
	}
}

// newFallbackCounter returns an Attempt that calls AllowWithPolicyOpts with an hourly limit and StorageMemoryFallback.
func newFallbackCounter(rl *ratelimiter.RateLimiter, limit int64, memory ratelimiter.MemoryFallbackConfig) limitertest.Attempt {
	return func(ctx context.Context, key string) (ratelimiter.Result, error) {
		return rl.AllowWithPolicyOpts(ctx, key, limit, time.Hour, ratelimiter.StorageMemoryFallback, memory)
	}
}

// newUnitCharges returns a charge of 1 to key for each quota.
func newUnitCharges(key string, quotas ...*ratelimiter.Quota) (charges []ratelimiter.Charge) {
	for _, q := range quotas {
		charges = append(charges, ratelimiter.Charge{Quota: q, Key: key, N: 1})
	}
	return charges
}

// newReserveAttempt returns an Attempt that reserves 1 unit of each quota in one call.
func newReserveAttempt(quotas ...*ratelimiter.Quota) limitertest.Attempt {
	return func(ctx context.Context, key string) (ratelimiter.Result, error) {
		r, err := ratelimiter.Reserve(ctx, newUnitCharges(key, quotas...)...)
		return r.Result, err
	}
}

// serveFromAddress sends a request from the IP address through middleware, and returns the response status.
func serveFromAddress(middleware func(http.Handler) http.Handler, address string) int {
	return serveRequest(middleware(okHandler), newPeerRequest(address+":1234")).Code
}

// countKeys returns how many of n keys that start with prefix satisfy predicate. It calls predicate concurrently, so
// that the calls share round trips.
func countKeys(prefix string, n int, predicate func(key string) bool) (count int) {
	const concurrency = 500
	for first := 0; first < n; first += concurrency {
		count += limitertest.RunParallel(min(concurrency, n-first), func(i int) bool { return predicate(fmt.Sprint(prefix, first+i)) })
	}
	return count
}

// startWaiter runs call on a new goroutine under synctest, and returns once it has blocked or returned.
func startWaiter(call func() error) <-chan error {
	defer synctest.Wait()
	return limitertest.RunAsync(call)
}

// measureDuration returns the duration of call, and checks that it returns nil.
func measureDuration(t *testing.T, call func() error) time.Duration {
	t.Helper()
	start := time.Now()
	assert.ErrorIs(t, call(), nil)
	return time.Since(start)
}

// countRoundTrips returns the number of round trips that rl has made to its store.
func countRoundTrips(t testing.TB, rl *ratelimiter.RateLimiter) int {
	t.Helper()
	return int(limitertest.Metric(t, rl, "store_duration_seconds_count"))
}

// inspectUsed returns the stored usage of key under the first rule of q.
func inspectUsed(t *testing.T, q *ratelimiter.Quota, key string) int64 {
	t.Helper()
	return assert.For(t).Must(q.Inspect(t.Context(), key)).Rules[0].Used
}

// awaitUsed waits until the stored usage of key under the first rule of q equals want.
func awaitUsed(t *testing.T, q *ratelimiter.Quota, key string, want int64) {
	t.Helper()
	testserver.WaitUntil(t, limitertest.WaitTimeout, fmt.Sprintf("usage of key %q is %d", key, want), func() bool {
		usage, err := q.Inspect(t.Context(), key)
		return err == nil && usage.Rules[0].Used == want
	})
}

// banTwoKeys locks out the key "locked", and blocks the key "blocked" for one day. q must have limitertest.LoginRule.
func banTwoKeys(t *testing.T, q *ratelimiter.Quota) {
	t.Helper()
	limitertest.AssertDecisions(t, q.Allow, "locked", "+++++-")
	assert.ErrorIs(t, q.Block(t.Context(), "blocked", oneDay), nil)
}

// assertTwoKeysBanned checks that q enforces the bans of banTwoKeys.
func assertTwoKeysBanned(t *testing.T, q *ratelimiter.Quota) {
	t.Helper()
	assertLockedOut(t, q, "locked")
	assertBanned(t, q, "blocked", ratelimiter.Blocked, oneDay)
}

// assertBanned checks that Allow denies key for reason, with a RetryAfter of d minus at most 2 minutes of test run
// time.
func assertBanned(t *testing.T, q *ratelimiter.Quota, key string, reason ratelimiter.Reason, d time.Duration) {
	t.Helper()
	res, err := q.Allow(t.Context(), key)
	if err != nil || res.Allowed || res.Reason != reason || res.RetryAfter > d+time.Second || res.RetryAfter < d-2*time.Minute {
		t.Errorf("Allow(%q) = %+v, %v; want reason %v and RetryAfter of about %v", key, res, err, reason, d)
	}
}

func assertLockedOut(t *testing.T, q *ratelimiter.Quota, key string) {
	t.Helper()
	assertBanned(t, q, key, ratelimiter.LockedOut, limitertest.LoginRule.Lockout)
}
