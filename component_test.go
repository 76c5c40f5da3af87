package ratelimiter_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

func TestInit_ErrorNamesEveryMissingRequiredSetting(t *testing.T) {
	t.Parallel()
	for _, memory := range []ratelimiter.Option{ratelimiter.WithUseMemoryFallback(true), ratelimiter.WithForceMemory(true)} {
		assert.ErrorContains(t, ratelimiter.New(memory).Init(t.Context(), nil),
			"wait_missing_ttl_policy: is required: one of proceed, error", "memory_map_full_policy: is required: one of allow, deny")
	}
	err := ratelimiter.New().Init(t.Context(), nil)
	assert.ErrorContains(t, err, "wait_missing_ttl_policy")
	if strings.Contains(fmt.Sprint(err), "memory_map_full_policy") {
		t.Errorf("Init with memory disabled: got error %v, want one that does not require memory_map_full_policy", err)
	}
}

func TestInit_WithoutPeerRequiresMemoryFallback(t *testing.T) {
	t.Parallel()
	_, err := limitertest.StartHost(t, new(limitertest.LogRecorder), limitertest.Component(ratelimiter.WithoutValkeyPeer()))
	assert.ErrorContains(t, err, "use_memory_fallback")
	_, err = limitertest.StartHost(t, new(limitertest.LogRecorder), limitertest.Component())
	assert.ErrorContains(t, err, "valkey")

	rl := limitertest.MemoryComponent()
	assert.Equal(t, "dependencies", len(rl.GetDependencies()), 0)
	assert.For(t).Must(limitertest.StartHost(t, new(limitertest.LogRecorder), rl))
	assert.ErrorIs(t, rl.Health(t.Context()), nil)
	assert.Equal(t, "result", assert.For(t).Must(limitertest.CounterWith(rl, 1, ratelimiter.StorageFailClosed)(t.Context(), "k")),
		ratelimiter.Result{Allowed: true, Count: 1, Limit: 1, ResetIn: time.Hour})
}

func TestInit_FailsWithoutConnectionDespiteMemoryFallback(t *testing.T) {
	t.Parallel()
	server := limitertest.StoppedServer(t)
	for _, health := range []string{"not_ready", "ready"} {
		peer := newDegradedPeer(server, valkeypeer.WithConfig(valkeypeer.Config{HealthWhenDegraded: health}))
		_, err := limitertest.StartHost(t, new(limitertest.LogRecorder), limitertest.Component(ratelimiter.WithUseMemoryFallback(true)), peer)
		assert.ErrorIs(t, err, ratelimiter.ErrStoreUnavailable)
		assert.ErrorContains(t, err, "start_degraded")
	}
}

func TestInit_StartDegradedAppliesPoliciesUntilConnected(t *testing.T) {
	t.Parallel()
	server := limitertest.StoppedServer(t)
	rl := limitertest.Component(ratelimiter.WithStartDegraded(true), ratelimiter.WithUseMemoryFallback(true))
	assert.For(t).Must(limitertest.StartHost(t, new(limitertest.LogRecorder), rl, newDegradedPeer(server)))
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageFailOpen), "k", "++")
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageFailClosed), "k", "!!")
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback), "k", "+-")
	assert.ErrorContains(t, rl.Health(t.Context()), "no connection")

	server.Restart()
	limitertest.AwaitStore(t, rl)
	assert.ErrorIs(t, rl.Health(t.Context()), nil)
	limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageMemoryFallback), "k", "+")
	assert.Equal(t, "stored count", assert.For(t).Must(server.Do("GET", "rl:k").ToString()), "1")
}

func TestInit_ResolvesEarlierQuotaHandlesOrFails(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Component(limitertest.NewConfigFile(t, `{"use_memory_fallback": true, `+formatAPIQuota(2)+`}`).Source(),
		ratelimiter.WithStoreTimeout(limitertest.WaitTimeout))
	fromFile := assert.For(t).Must(rl.Quota("api"))
	fromCode := newHourlyQuota(t, rl, "login", 1, ratelimiter.StorageMemoryFallback)
	assert.ErrorIs(t, assert.ErrorOf(fromFile.Allow(t.Context(), "k")), ratelimiter.ErrNotRunning)
	assert.For(t).Must(limitertest.StartHost(t, new(limitertest.LogRecorder), rl, newDegradedPeer(server)))
	limitertest.AssertDecisions(t, fromFile.Allow, "k", "++-")
	limitertest.AssertDecisions(t, fromCode.Allow, "k", "+-")

	rl = limitertest.Component(limitertest.NewConfigFile(t, `{`+formatAPIQuota(2)+`}`).Source())
	assert.For(t).Must(rl.Quota("apj"))
	newHourlyQuota(t, rl, "login", 1, ratelimiter.StorageMemoryFallback)
	_, err := limitertest.StartHost(t, new(limitertest.LogRecorder), rl, newDegradedPeer(server))
	assert.ErrorContains(t, err, `no quota is named "apj"`, `quota "login"`, "use_memory_fallback")
}

func TestForceMemory_NeedsNoServerAndSetsLameModeOnlyIfServerIsUp(t *testing.T) {
	t.Parallel()
	running, stopped := testserver.Start(t), limitertest.StoppedServer(t)
	for _, c := range []struct {
		server       *testserver.Server
		fallback     bool
		wantLameMode float64
	}{{stopped, false, 0}, {stopped, true, 0}, {running, false, 0}, {running, true, 1}} {
		var logs limitertest.LogRecorder
		rl := limitertest.Component(ratelimiter.WithForceMemory(true), ratelimiter.WithUseMemoryFallback(c.fallback))
		assert.For(t).Must(limitertest.StartHost(t, &logs, rl, newDegradedPeer(c.server)))
		assert.ErrorIs(t, rl.Health(t.Context()), nil)
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+-")
		assert.Equal(t, "warnings", logs.Count(`level=WARN msg="force_memory is on`), 1)
		for name, want := range map[string]float64{"force_memory": 1, "info{memory}": 1, "lame_memory_mode": c.wantLameMode} {
			assert.Equal(t, name, limitertest.Metric(t, rl, name), want)
		}
	}
	assert.Equal(t, "stored keys", assert.For(t).Must(running.Do("DBSIZE").AsInt64()), 0)
}

func TestForceMemory_LameModeEndsWhenServerStopsDespiteReadyPeer(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	peer := valkeypeer.New(valkeypeer.WithURL(server.URL()), valkeypeer.WithConfig(valkeypeer.Config{HealthWhenDegraded: "ready"}))
	rl := limitertest.Component(ratelimiter.WithForceMemory(true), ratelimiter.WithUseMemoryFallback(true),
		ratelimiter.WithMemoryMapFullPolicy("deny"))
	assert.For(t).Must(limitertest.StartHost(t, &limitertest.LogRecorder{}, peer, rl))
	assert.Equal(t, "lame_memory_mode", limitertest.Metric(t, rl, "lame_memory_mode"), 1)
	server.Kill()
	assert.Equal(t, "lame_memory_mode", limitertest.Metric(t, rl, "lame_memory_mode"), 0)
}

func TestComponent_UsesPrefixAndHealthOfNamedPeer(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	rl := limitertest.Component(ratelimiter.WithValkeyName("cache"), ratelimiter.WithKeyPrefix("limits:"), ratelimiter.WithUseMemoryFallback(true))
	assert.Equal(t, "name", rl.Name(), "http-ratelimiter")
	assert.Equal(t, "dependencies", fmt.Sprint(rl.GetDependencies()), "[cache]")
	assert.Equal(t, "key before Init", rl.Key("k"), "limits:k")
	assert.For(t).Must(limitertest.StartHost(t, new(limitertest.LogRecorder), rl,
		newDegradedPeer(server, valkeypeer.WithName("cache"), valkeypeer.WithKeyPrefix("app"))))

	assert.Equal(t, "key", rl.Key("k"), "app:limits:k")
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+")
	assert.Equal(t, "stored count", assert.For(t).Must(server.Do("GET", "app:limits:k").ToString()), "1")
	assert.ErrorIs(t, rl.Health(t.Context()), nil)
	server.Kill()
	assert.ErrorContains(t, rl.Health(t.Context()), "valkeypeer")
}

func TestComponent_UsesNewClientAfterPeerReload(t *testing.T) {
	t.Parallel()
	first, second := testserver.Start(t), testserver.Start(t)
	rl, peer := limitertest.Component(ratelimiter.WithStoreTimeout(limitertest.WaitTimeout)), newDegradedPeer(first)
	assert.For(t).Must(limitertest.StartHost(t, new(limitertest.LogRecorder), rl, peer))
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+-")
	assert.ErrorIs(t, peer.OnConfigReload("test", &valkeypeer.Config{URL: new(second.URL())}), nil)
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+-")
}

func TestComponent_ErrNotRunningBeforeInitAndAfterShutdown(t *testing.T) {
	t.Parallel()
	rl := limitertest.MemoryComponent()
	var quotas []*ratelimiter.Quota
	for _, mode := range []ratelimiter.Mode{ratelimiter.Enforce, ratelimiter.Shadow, ratelimiter.Off} {
		cfg := limitertest.PerHour(1, ratelimiter.StorageFailOpen)
		cfg.Mode = mode
		quotas = append(quotas, assert.For(t).Must(rl.NewQuota(mode.String(), cfg)))
	}
	assertNotRunning := func() {
		for _, q := range quotas {
			for _, call := range limitertest.EveryCall(rl, q) {
				assert.ErrorIs(t, call(t.Context(), "k"), ratelimiter.ErrNotRunning)
			}
		}
		limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 1, ratelimiter.StorageFailOpen), "k", "!")
		assert.ErrorIs(t, rl.Health(t.Context()), ratelimiter.ErrNotRunning)
		assert.Equal(t, "Metrics is nil", rl.Metrics() == nil, true)
	}
	assertNotRunning()
	h := assert.For(t).Must(limitertest.StartHost(t, new(limitertest.LogRecorder), rl))
	limitertest.AssertDecisions(t, quotas[0].Allow, "k", "+-")
	assert.ErrorContains(t, rl.Init(t.Context(), h), "already running")
	assert.ErrorIs(t, h.Shutdown(t.Context()), nil)
	assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
	assertNotRunning()
}

func TestShutdown_NeverAllowsExhaustedKey(t *testing.T) {
	t.Parallel()
	for range 200 {
		rl := limitertest.Open(t, "memory://")
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "k", "+")
		assert.Equal(t, "allowed", limitertest.RunParallel(4, func(i int) bool {
			for calls := 0; ; calls++ {
				if i == 0 && calls == 20 {
					assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
				}
				if res, err := rl.Allow(t.Context(), "k", 1, time.Hour); err != nil || res.Allowed {
					return res.Allowed
				}
				if calls%100 == 99 {
					runtime.Gosched()
				}
			}
		}), 0)
	}
}
