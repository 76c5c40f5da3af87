package ratelimiter_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func TestOnExceeded_ReceivesKeyAndDenialInEnforceAndShadowModes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		events := make(chan ratelimiter.Exceeded, 10)
		rl := limitertest.Open(t, "memory://", ratelimiter.WithOnExceeded(func(e ratelimiter.Exceeded) { events <- e }))
		for mode, decisions := range map[ratelimiter.Mode]string{ratelimiter.Enforce: "+--", ratelimiter.Shadow: "+++"} {
			cfg := limitertest.PerHour(1, ratelimiter.StorageFailOpen)
			cfg.Mode = mode
			q := assert.For(t).Must(rl.NewQuota(mode.String(), cfg))
			for range 2 {
				limitertest.AssertDecisions(t, q.Allow, "k", decisions)
				synctest.Wait()
				if len(events) != 1 {
					t.Fatalf("mode %v: got %d events, want 1", mode, len(events))
				}
				assert.Equal(t, "event", <-events, ratelimiter.Exceeded{Key: "k", Result: ratelimiter.Result{
					Count: 1, Limit: 1, ResetIn: time.Hour, RetryAfter: time.Hour, Reason: ratelimiter.OverLimit, Quota: mode.String(),
				}})
				time.Sleep(time.Hour)
			}
		}
		assert.Equal(t, "remaining events", len(events), 0)
	})
}

func TestOnExceeded_SlowCallbackBlocksNoCallAndQueueIsBounded(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		release, delivered := make(chan struct{}), make(chan struct{}, 3000)
		rl := assert.For(t).Must(ratelimiter.Open(t.Context(), "memory://", ratelimiter.WithLogger(limitertest.DiscardLogger),
			ratelimiter.WithOnExceeded(func(ratelimiter.Exceeded) { <-release; delivered <- struct{}{} })))
		q := newHourlyQuota(t, rl, "q", 1, ratelimiter.StorageFailOpen)
		for i := range 3000 {
			limitertest.AssertDecisions(t, q.Allow, fmt.Sprint(i), "+-")
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, rl.Shutdown(ctx), context.DeadlineExceeded)
		close(release)
		synctest.Wait()
		assert.Equal(t, "events (1 in progress + queue capacity)", len(delivered), 1+1024)
	})
}

func TestOnExceeded_CalledForInlineMiddleware(t *testing.T) {
	t.Parallel()
	events := make(chan ratelimiter.Exceeded, 10)
	rl := limitertest.Open(t, "memory://", ratelimiter.WithOnExceeded(func(e ratelimiter.Exceeded) { events <- e }))
	byIP := assert.For(t).Must(rl.LimitByIP(1, time.Hour))
	for range 3 {
		serveFromAddress(byIP, "192.0.2.1")
	}
	assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
	if len(events) != 1 {
		t.Fatalf("got %d events, want 1", len(events))
	}
	assert.Equal(t, "event key", (<-events).Key, "ip:192.0.2.1")
}

func TestWithDefaults_MatchesOpenDefaults(t *testing.T) {
	t.Parallel()
	rl := ratelimiter.New(ratelimiter.WithDefaults(), ratelimiter.WithoutValkeyPeer(), ratelimiter.WithStoreTimeout(limitertest.WaitTimeout))
	assert.ErrorIs(t, rl.Init(t.Context(), nil), nil)
	defer func() { assert.ErrorIs(t, rl.Shutdown(context.Background()), nil) }()
	assert.Equal(t, "settings", marshalSettings(t, rl), marshalSettings(t, limitertest.Open(t, "memory://")))

	overridden := ratelimiter.New(ratelimiter.WithMemoryMaxEntries(7), ratelimiter.WithDefaults())
	assert.Equal(t, "memory_max_entries set before WithDefaults", *overridden.Config().MemoryMaxEntries, 7)
}

// Not parallel: calls t.Setenv.
func TestWithConfigSource_OptionsSetEnvPrefixAndFormat(t *testing.T) {
	t.Setenv("LIMITS_KEY_PREFIX", "named")
	t.Setenv("APP_KEY_PREFIX", "app")
	path, yaml := string(limitertest.NewConfigFile(t, "key_prefix: file")), ratelimiter.WithSourceFormat(host.FormatYAML)
	for want, opts := range map[string][]ratelimiter.SourceOption{
		"named:k": {yaml}, "app:k": {yaml, ratelimiter.WithSourceEnvPrefix("APP_")}, "file:k": {yaml, ratelimiter.WithSourceEnvPrefix("")},
	} {
		assert.Equal(t, "key", limitertest.Open(t, "memory://", ratelimiter.WithConfigSource("limits", path, opts...)).Key("k"), want)
	}
}
