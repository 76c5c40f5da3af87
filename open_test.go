package ratelimiter_test

import (
	"context"
	"crypto/fips140"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

func TestOpen_AcceptsEachURLScheme(t *testing.T) {
	t.Parallel()
	dir := assert.For(t).Must(os.MkdirTemp("", "rl")) // the length of a socket path is limited
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "s")
	plaintext, tlsServer := testserver.Start(t, "--unixsocket", socket), testserver.StartTLS(t)
	for _, urls := range [][]string{
		{plaintext.URL(), "redis://" + plaintext.Addr(), "unix://" + socket, " " + plaintext.URL() + "\n"},
		{tlsServer.URL(), strings.Replace(tlsServer.URL(), "valkeys", "rediss", 1)},
	} {
		for i, url := range urls {
			assert.Equal(t, "shared count", assert.For(t).Must(limitertest.Counter(limitertest.Open(t, url), 9)(t.Context(), "k")).Count, int64(i+1))
		}
	}
}

func TestOpen_RejectsInvalidURLInsteadOfUsingMemory(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	peer := ratelimiter.WithPeer(valkeypeer.Wrap(server.Client()))
	degraded := ratelimiter.WithStartDegraded(true)
	for _, c := range []struct {
		url    string
		option ratelimiter.Option
		want   string
	}{
		{"", degraded, "URL is empty"},
		{" \n", degraded, "URL is empty"},
		{"", ratelimiter.WithoutValkeyPeer(), "URL is empty"},
		{"memory", degraded, "valkey://"},
		{"memory://x", degraded, "valkey://"},
		{"http://" + server.Addr(), degraded, "valkey://"},
		{server.Addr(), degraded, "valkey://"},
		{"postgres://app@127.0.0.1/app", degraded, "WithStore"},
		{"valkey://", degraded, "no host"},
		{server.URL(), peer, "mutually exclusive"},
		{"memory://", peer, "mutually exclusive"},
		{server.URL(), ratelimiter.WithoutValkeyPeer(), "mutually exclusive"},
		{"memory://", ratelimiter.WithUseMemoryFallback(false), "use_memory_fallback"},
	} {
		rl, err := ratelimiter.Open(t.Context(), c.url, c.option, ratelimiter.WithLogger(limitertest.DiscardLogger))
		assert.ErrorContains(t, err, c.want)
		assert.Equal(t, "limiter", rl, nil)
	}
}

func TestOpen_FailsWithoutServerUnlessStartDegraded(t *testing.T) {
	t.Parallel()
	server := limitertest.StoppedServer(t)
	assert.ErrorIs(t, assert.ErrorOf(ratelimiter.Open(t.Context(), server.URL(), ratelimiter.WithLogger(limitertest.DiscardLogger))),
		ratelimiter.ErrStoreUnavailable)
	for _, option := range []ratelimiter.Option{
		ratelimiter.WithStartDegraded(true), limitertest.NewConfigFile(t, `{"start_degraded": true}`).Source(),
	} {
		rl := limitertest.Open(t, server.URL(), option)
		assert.ErrorIs(t, rl.Health(t.Context()), nil)
		limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback), "k", "+-")
	}
}

func TestOpen_OptionsOverrideDefaults(t *testing.T) {
	t.Parallel()
	formatSettings := func(rl *ratelimiter.RateLimiter) string {
		c := rl.Config()
		return fmt.Sprintln(rl.UseMemoryFallback(), c.MemoryMapFullPolicy, c.WaitMissingTTLPolicy, *c.MemoryMaxEntries)
	}
	assert.Equal(t, "defaults", formatSettings(limitertest.Open(t, "memory://")), "true deny proceed 1000000\n")
	assert.Equal(t, "overridden", formatSettings(limitertest.Open(t, "memory://",
		ratelimiter.WithMemoryMapFullPolicy("allow"), ratelimiter.WithWaitMissingTTLPolicy("error"), ratelimiter.WithMemoryMaxEntries(5),
	)), "true allow error 5\n")
}

func TestOpen_WatchesConfigFileAfterContextIsCanceled(t *testing.T) {
	t.Parallel()
	file := limitertest.NewConfigFile(t, `{"key_prefix": "first"}`)
	ctx, cancel := context.WithCancel(t.Context())
	rl := assert.For(t).Must(ratelimiter.Open(ctx, "memory://", file.Source(), ratelimiter.WithLogger(limitertest.DiscardLogger)))
	cancel()
	assert.Equal(t, "key", rl.Key("k"), "first:k")
	file.Write(t, `{"key_prefix": "second"}`)
	testserver.WaitUntil(t, limitertest.WaitTimeout, "the new key_prefix is applied", func() bool { return rl.Key("k") == "second:k" })
	assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
}

func TestOpen_EveryRuleOfMinimalACLIsRequired(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	runCalls := func(rules []string) error {
		limitertest.Grant(t, server, rules)
		assert.For(t).Must(server.Do("FLUSHALL").ToString())
		assert.For(t).Must(server.Do("SCRIPT", "FLUSH").ToString())
		ctx := t.Context()
		rl, err := ratelimiter.Open(ctx, limitertest.AsUser(server.URL()),
			ratelimiter.WithLogger(limitertest.DiscardLogger), ratelimiter.WithStoreTimeout(limitertest.WaitTimeout))
		if err != nil {
			return err
		}
		q := limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.TokenBucket, 5))
		return errors.Join(
			assert.ErrorOf(rl.Allow(ctx, "k", 5, time.Hour)), rl.Wait(ctx, "k", 5, time.Hour), rl.Reset(ctx, "k"),
			assert.ErrorOf(q.Allow(ctx, "k")), q.Reset(ctx, "k"), rl.Shutdown(ctx))
	}
	assert.ErrorIs(t, runCalls(limitertest.ServerACL), nil)
	for i, rule := range limitertest.ServerACL {
		if err := runCalls(slices.Delete(slices.Clone(limitertest.ServerACL), i, i+1)); !errors.Is(err, ratelimiter.ErrStoreUnavailable) {
			t.Errorf("ACL without %s: got error %v, want ErrStoreUnavailable", rule, err)
		}
	}
}

func TestOpen_FailedHealthCheckReturnsErrorOrLogsIfStartDegraded(t *testing.T) {
	t.Parallel()
	startWithACL := func(rules ...string) func(*testing.T) string {
		return func(t *testing.T) string {
			server := testserver.Start(t)
			limitertest.Grant(t, server, rules)
			return limitertest.AsUser(server.URL())
		}
	}
	for name, c := range map[string]struct {
		start       func(*testing.T) (url string)
		cause, hint string
	}{
		"no TIME":        {func(t *testing.T) string { return testserver.StartWithoutTime(t).URL() }, "TIME", "enable it"},
		"TIME forbidden": {startWithACL("~*", "+@all", "-time"), "TIME", "give this user"},
		"EVAL forbidden": {startWithACL("~*", "+@all", "-eval", "-evalsha"), "EVAL", "give this user"},
		"keys forbidden": {startWithACL("~other:*", "+@all"), "keys", "give this user"},
		"read-only replica": {func(t *testing.T) string {
			return testserver.Start(t, "--replicaof", "127.0.0.1", "0").URL()
		}, "READONLY", "primary's address"},
	} {
		t.Run(name, func(t *testing.T) {
			url, logs := c.start(t), new(limitertest.LogRecorder)
			_, err := ratelimiter.Open(t.Context(), url, ratelimiter.WithLogger(limitertest.DiscardLogger))
			assert.ErrorIs(t, err, ratelimiter.ErrStoreUnavailable)
			assert.ErrorContains(t, err, c.cause, c.hint)

			limitertest.Open(t, url, ratelimiter.WithStartDegraded(true), ratelimiter.WithLogger(logs.Logger()))
			testserver.WaitUntil(t, limitertest.WaitTimeout, "the hint is logged", func() bool { return logs.Count(c.hint) == 1 })
		})
	}
}

func TestOpen_FailsIfCustomStoreFailsHealthCheck(t *testing.T) {
	t.Parallel()
	runOnFakeClockDeployment(t, func(t *testing.T, d *deployment) {
		d.startOutage()
		assert.ErrorContains(t, assert.ErrorOf(ratelimiter.Open(t.Context(), "", d.opts...)), "injected store error", "start_degraded")
	})
}

func TestOpen_EvictionRiskIsLoggedOnceAndSetsGauge(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	for _, c := range []struct {
		maxmemory, policy, info string
		risk                    int
	}{
		{"100mb", "volatile-lru", "+info", 1},
		{"100mb", "allkeys-lfu", "+info", 1},
		{"100mb", "noeviction", "+info", 0},
		{"0", "volatile-lru", "+info", 0},
		{"100mb", "volatile-lru", "-info", 0},
	} {
		assert.ErrorIs(t, server.Do("CONFIG", "SET", "maxmemory", c.maxmemory).Error(), nil)
		assert.ErrorIs(t, server.Do("CONFIG", "SET", "maxmemory-policy", c.policy).Error(), nil)
		limitertest.Grant(t, server, []string{"~*", "+@all", c.info})
		logs := new(limitertest.LogRecorder)
		rl := limitertest.Open(t, limitertest.AsUser(server.URL()), ratelimiter.WithLogger(logs.Logger()))
		assert.Equal(t, fmt.Sprint(c, ": eviction_risk"), limitertest.Metric(t, rl, "eviction_risk"), float64(c.risk))
		assert.Equal(t, fmt.Sprint(c, ": warnings"), logs.CountLevel(slog.LevelWarn), c.risk)
		assert.Equal(t, fmt.Sprint(c, ": hints"), logs.Count("noeviction"), c.risk)
	}
}

// The FIPS mode is fixed at process start, so the test runs itself in a child process.
func TestOpen_WorksInFIPSOnlyMode(t *testing.T) {
	t.Parallel()
	const urlVariable = "RATELIMITER_TEST_FIPS_URL"
	if url := os.Getenv(urlVariable); url != "" {
		assert.Equal(t, "FIPS is enforced", fips140.Enforced(), true)
		rl := limitertest.Open(t, url)
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 2), "k", "++-")
		limitertest.AssertDecisions(t, newLoginQuota(t, rl, ratelimiter.StorageFailClosed).Allow, "k", "+++++-")
		return
	}
	for _, url := range []string{"memory://", newSharedDatabase(t)} {
		child := exec.CommandContext(t.Context(), assert.For(t).Must(os.Executable()), "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "GODEBUG=fips140=only", urlVariable+"="+url)
		if output, err := child.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", url, err, output)
		}
	}
}

func TestShutdown_ClosesOnlyOwnedConnections(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	isConnected := func() bool {
		return strings.Contains(assert.For(t).Must(server.Do("CLIENT", "LIST").ToString()), "name=opened")
	}
	owning := limitertest.Open(t, server.URL()+"?client_name=opened")
	borrowing := limitertest.Open(t, "", ratelimiter.WithPeer(valkeypeer.Wrap(server.Client())))
	limitertest.AssertDecisions(t, limitertest.Counter(owning, 2), "k", "+")
	limitertest.AssertDecisions(t, limitertest.Counter(borrowing, 2), "k", "+-")
	assert.ErrorIs(t, borrowing.Health(t.Context()), nil)
	assert.Equal(t, "connected", isConnected(), true)

	assert.ErrorIs(t, owning.Shutdown(t.Context()), nil)
	assert.ErrorIs(t, borrowing.Shutdown(t.Context()), nil)
	testserver.WaitUntil(t, limitertest.WaitTimeout, "the connection is closed", func() bool { return !isConnected() })
	assert.ErrorIs(t, server.Client().Do(t.Context(), server.Client().B().Ping().Build()).Error(), nil)
}
