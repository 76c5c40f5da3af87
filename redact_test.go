package ratelimiter_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/redacttest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

const secretText = "hunter2"

// assertRedacted checks that no fmt verb or slog handler prints secretText for any of values.
func assertRedacted(t *testing.T, values ...any) {
	t.Helper()
	redacttest.AssertHidden(t, secretText, values...)
}

func TestRedaction_NoKeyInErrorsLogsOrMetrics(t *testing.T) {
	t.Parallel()
	for name, injectFault := range map[string]func(*testserver.Server){
		"no TTL": func(s *testserver.Server) { assert.For(t).Must(s.Do("SET", "rl:"+secretText, "1").ToString()) },
		"foreign value": func(s *testserver.Server) {
			assert.For(t).Must(s.Do("MSET", "rl:"+secretText, secretText, "rl#quota:q:"+secretText, secretText).ToString())
		},
		"keys denied": func(s *testserver.Server) {
			assert.For(t).Must(s.Do("ACL", "SETUSER", limitertest.User, "resetkeys").ToString())
		},
		"commands denied": func(s *testserver.Server) {
			assert.For(t).Must(s.Do("ACL", "SETUSER", limitertest.User, "-get", "-mget", "-incr", "-del").ToString())
		},
		"server killed": (*testserver.Server).Kill,
	} {
		t.Run(name, func(t *testing.T) {
			var logs limitertest.LogRecorder
			server := testserver.Start(t)
			limitertest.Grant(t, server, limitertest.ServerACL)
			rl := limitertest.Open(t, limitertest.AsUser(server.URL()), ratelimiter.WithLogger(logs.Logger()),
				ratelimiter.WithWaitMissingTTLPolicy("error"), ratelimiter.WithMemoryMaxEntries(1))
			q := newHourlyQuota(t, rl, "q", 100, ratelimiter.StorageFailClosed)
			injectFault(server)
			limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), secretText, "!")
			for _, call := range limitertest.EveryCall(rl, q) {
				assert.ErrorIs(t, assert.ErrorOf(q.AllowN(t.Context(), secretText, 101)), ratelimiter.ErrCostTooHigh)
				_ = q.Block(t.Context(), secretText, 0) // so that Wait does not block
				assertRedacted(t, call(t.Context(), secretText), call(t.Context(), strings.Repeat(secretText, 50)),
					call(limitertest.CanceledContext(), secretText))
			}
			for i := range 2 {
				attempt := limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback)
				assertRedacted(t, assert.For(t).Must(attempt(t.Context(), fmt.Sprint(secretText, i))))
			}
			assertRedacted(t, logs.String(), limitertest.GatherMetrics(t, rl), rl, q)
		})
	}
}

func TestRedaction_NoKeyInFormattedReservation(t *testing.T) {
	t.Parallel()
	r := limitertest.Reserve(t, limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "q", limitertest.LoginRule), secretText, 1)
	assertRedacted(t, []*ratelimiter.Reservation{r}) // in a slice, so that its mutex is not copied
}

func TestRedaction_NoPasswordInAnyOutput(t *testing.T) {
	t.Parallel()
	var logs limitertest.LogRecorder
	server := testserver.Start(t, "--requirepass", secretText)
	for _, url := range []string{
		"valkey://:wrong-" + secretText + "@" + server.Addr(),
		"valkey://:" + secretText + "@" + limitertest.StoppedServer(t).Addr(),
		"valkey://:" + secretText + "%zz@" + server.Addr(),
		"valkey://:" + secretText + "@" + server.Addr() + "/db",
		"http://:" + secretText + "@" + server.Addr(),
	} {
		_, err := ratelimiter.Open(t.Context(), url, ratelimiter.WithLogger(logs.Logger()))
		assert.ErrorContains(t, err, "valkey")
		assertRedacted(t, err)
	}
	rl := limitertest.Open(t, "valkey://:"+secretText+"@"+server.Addr(), ratelimiter.WithLogger(logs.Logger()))
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+")
	server.Kill()
	assertRedacted(t, assert.ErrorOf(rl.Allow(t.Context(), "k", 1, time.Hour)), rl.Health(t.Context()),
		rl, rl.Config(), limitertest.GatherMetrics(t, rl), logs.String())
}

func TestRedaction_NoSecretInFormattedKeyHasher(t *testing.T) {
	t.Parallel()
	hasher := assert.For(t).Must(ratelimiter.NewKeyHasher(secretText))
	hasher.Hash(secretText)
	assertRedacted(t, hasher, *hasher, ratelimiter.ClientIPConfig{Hasher: hasher})
}
