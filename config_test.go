package ratelimiter_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func TestConfig_Defaults(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "settings", marshalSettings(t, ratelimiter.New()), `{"key_prefix":"rl","metrics_enabled":true,"use_memory_fallback":false,`+
		`"force_memory":false,"start_degraded":false,"memory_max_entries":10000,"memory_fallback_limit":0,`+
		`"memory_fallback_window_sec":0,"hash_ip_keys":false,"max_key_length":256,"wait_jitter_max_sec":1,"store_timeout_sec":0.5}`)
}

func TestConfig_FileSetsEveryKey(t *testing.T) {
	t.Parallel()
	const text = `{"key_prefix":"p","metrics_enabled":false,"use_memory_fallback":true,"force_memory":true,"start_degraded":true,` +
		`"memory_max_entries":7,"memory_fallback_limit":3,"memory_fallback_window_sec":1.5,"memory_map_full_policy":"allow",` +
		`"wait_missing_ttl_policy":"error","hash_ip_keys":true,"max_key_length":4,"wait_jitter_max_sec":0,"store_timeout_sec":0.25}`
	rl := limitertest.Open(t, "memory://", limitertest.NewConfigFile(t, text).Source())
	assert.Equal(t, "settings", marshalSettings(t, rl), text)
	assert.Equal(t, "getters", rl.UseMemoryFallback() && rl.ForceMemory() && rl.HashIPKeys(), true)
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "four", "+")
	assert.ErrorContains(t, assert.ErrorOf(rl.Peek(t.Context(), "fifth")), "5 bytes", "max_key_length is 4")
	assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{MaxKeyLength: new(0)}), nil)
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), strings.Repeat("x", 256), "+")
}

// Not parallel: calls t.Setenv.
func TestConfig_LayerPrecedence(t *testing.T) {
	for topLayer, want := range []string{"rl", "option", "config", "file", "environment", "flag"} {
		t.Run(want, func(t *testing.T) {
			// The layers are set in descending precedence, so that a last-one-wins implementation fails.
			text, opts, args := `{}`, []ratelimiter.Option{}, []string{}
			if topLayer >= 5 {
				args = []string{"--http-ratelimiter.key_prefix=flag"}
			}
			if topLayer >= 4 {
				t.Setenv("HTTP_RATELIMITER_KEY_PREFIX", "environment")
			}
			if topLayer >= 3 {
				text = `{"key_prefix": "file"}`
			}
			opts = append(opts, ratelimiter.WithConfigSource(ratelimiter.ComponentName, string(limitertest.NewConfigFile(t, text))))
			if topLayer >= 2 {
				opts = append(opts, ratelimiter.WithConfig(ratelimiter.Config{KeyPrefix: "config"}))
			}
			if topLayer >= 1 {
				opts = append(opts, ratelimiter.WithKeyPrefix("option"))
			}
			rl := limitertest.MemoryComponent(opts...)
			h := host.New(host.Options{Components: []host.Component{rl}, Args: args, Logs: host.LogSettings{Logger: limitertest.DiscardLogger}})
			assert.ErrorIs(t, h.Init(t.Context()), nil)
			assert.Equal(t, "key", rl.Key("k"), want+":k")
			assert.ErrorIs(t, h.Reload(), nil)
			assert.Equal(t, "key after Reload", rl.Key("k"), want+":k")
			assert.ErrorIs(t, h.Shutdown(t.Context()), nil)
		})
	}
}

func TestConfig_FalseAndZeroInFileOverrideOptions(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, "memory://", ratelimiter.WithForceMemory(true), ratelimiter.WithWaitJitterMax(time.Minute),
		limitertest.NewConfigFile(t, `{"force_memory": false, "wait_jitter_max_sec": 0}`).Source())
	assert.Equal(t, "force_memory", rl.ForceMemory(), false)
	assert.Equal(t, "wait_jitter_max_sec", *rl.Config().WaitJitterMaxSec, 0)
}

func TestConfig_SharesNoMemoryWithCaller(t *testing.T) {
	t.Parallel()
	cfg := ratelimiter.Config{
		MaxKeyLength: new(10), Quotas: map[string]ratelimiter.QuotaEntry{"q": {Rules: []ratelimiter.Rule{limitertest.LoginRule}}},
	}
	rl := limitertest.Open(t, "memory://", ratelimiter.WithConfig(cfg))
	before := marshalSettings(t, rl)
	for _, c := range []ratelimiter.Config{cfg, rl.Config()} {
		*c.MaxKeyLength, c.Quotas["q"].Rules[0].Limit = 1, 1
	}
	assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{}), nil)
	assert.Equal(t, "settings", marshalSettings(t, rl), before)
}

func TestConfig_InvalidValueErrorNamesKeyAndRange(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		cfg  ratelimiter.Config
		want string
	}{
		{ratelimiter.Config{KeyPrefix: ":"}, "key_prefix: must not be blank"},
		{ratelimiter.Config{KeyPrefix: "{rl}"}, "key_prefix: must not be blank or contain {"},
		{ratelimiter.Config{KeyPrefix: "rl#quota"}, "key_prefix: must not be blank or contain {, } or #"},
		{ratelimiter.Config{MemoryMaxEntries: new(0)}, "memory_max_entries: must be from 1 to"},
		{ratelimiter.Config{MaxKeyLength: new(-1)}, "max_key_length: must be from 0 to"},
		{ratelimiter.Config{MemoryFallbackLimit: new(int64(-1))}, "memory_fallback_limit: must be from 0 to"},
		{ratelimiter.Config{MemoryFallbackWindowSec: new(-1.0)}, "memory_fallback_window_sec: must be from"},
		{ratelimiter.Config{MemoryFallbackWindowSec: new(0.0001)}, "memory_fallback_window_sec: must be from 1ms"},
		{ratelimiter.Config{WaitJitterMaxSec: new(math.NaN())}, "wait_jitter_max_sec: must be from 0 to"},
		{ratelimiter.Config{StoreTimeoutSec: new(0.0)}, "store_timeout_sec: must be from 0.001 to 60 seconds"},
		{ratelimiter.Config{StoreTimeoutSec: new(math.Inf(1))}, "store_timeout_sec: must be from"},
		{ratelimiter.Config{MemoryMapFullPolicy: "drop"}, "memory_map_full_policy: must be one of allow, deny"},
		{ratelimiter.Config{WaitMissingTTLPolicy: "skip"}, "wait_missing_ttl_policy: must be one of proceed, error"},
	} {
		_, err := ratelimiter.Open(t.Context(), "memory://", ratelimiter.WithConfig(c.cfg), ratelimiter.WithLogger(limitertest.DiscardLogger))
		assert.ErrorContains(t, err, c.want)
	}
}
