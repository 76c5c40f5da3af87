package ratelimiter

// Config is the limiter's settings, in the structure of the config file. A nil or empty field is absent, and inherits
// its value from the layer below. The layers, from lowest to highest precedence, are the defaults, options,
// [WithConfig], the file, the environment and flags. Every field can be reloaded at run time.
type Config struct {
	// KeyPrefix is the prefix of every key in the shared store. The default is "rl".
	KeyPrefix string `json:"key_prefix,omitzero"`
	// MetricsEnabled exposes the Prometheus metrics. The default is true.
	MetricsEnabled *bool `json:"metrics_enabled,omitzero"`
	// UseMemoryFallback enables [StorageMemoryFallback] and [WithoutValkeyPeer].
	UseMemoryFallback *bool `json:"use_memory_fallback,omitzero"`
	// ForceMemory counts in each replica's memory, even while the shared store is healthy.
	ForceMemory *bool `json:"force_memory,omitzero"`
	// StartDegraded lets Init succeed while the shared store is unreachable or fails its health check.
	StartDegraded *bool `json:"start_degraded,omitzero"`
	// MemoryMaxEntries is the maximum number of live keys in memory. The default is 10,000.
	MemoryMaxEntries *int `json:"memory_max_entries,omitzero"`
	// MemoryFallbackLimit and MemoryFallbackWindowSec replace the limit and window
	// of Allow and of inline middleware during an outage, unless they are 0.
	MemoryFallbackLimit     *int64   `json:"memory_fallback_limit,omitzero"`
	MemoryFallbackWindowSec *float64 `json:"memory_fallback_window_sec,omitzero"`
	// MemoryMapFullPolicy is "allow" or "deny"; see [MapFullPolicy]. It is required if the limiter may count in
	// memory.
	MemoryMapFullPolicy string `json:"memory_map_full_policy,omitzero"`
	// WaitMissingTTLPolicy is "proceed" or "error"; see [MissingTTLPolicy]. It is required.
	WaitMissingTTLPolicy string `json:"wait_missing_ttl_policy,omitzero"`
	// HashIPKeys makes [RateLimiter.ClientIPKey] hash addresses.
	HashIPKeys *bool `json:"hash_ip_keys,omitzero"`
	// TrustedProxies are the proxies from which ClientIPHeader is trusted, for any [ClientIPConfig] that lists none.
	// Each is a CIDR, an address, or "unix" for peers on a Unix socket. An empty, non-nil list overrides lower layers
	// and trusts no proxy.
	TrustedProxies []string `json:"trusted_proxies,omitzero"`
	// ClientIPHeader is the Header of any [ClientIPConfig] that has none. The default is X-Forwarded-For.
	ClientIPHeader string `json:"client_ip_header,omitzero"`
	// MaxKeyLength is the maximum length of a key, in bytes. 0 means the default, 256.
	MaxKeyLength *int `json:"max_key_length,omitzero"`
	// WaitJitterMaxSec is the maximum jitter of [RateLimiter.Wait], in seconds. The default is 1; 0 disables jitter.
	WaitJitterMaxSec *float64 `json:"wait_jitter_max_sec,omitzero"`
	// StoreTimeoutSec is the timeout of each call to the shared store, in seconds. The default is 0.5.
	StoreTimeoutSec *float64 `json:"store_timeout_sec,omitzero"`
	// Quotas defines quotas by name, or overrides those of [RateLimiter.NewQuota].
	Quotas map[string]QuotaEntry `json:"quotas,omitempty"`
	// Budgets configures [RateLimiter.Budgets].
	Budgets BudgetsConfig `json:"budgets,omitzero"`
}

const defaultMaxKeyLength = 256

// presetConfig is the layer that [Open] and [WithDefaults] apply over the defaults.
var presetConfig = Config{
	UseMemoryFallback: new(true), MemoryMapFullPolicy: "deny", MemoryMaxEntries: new(1_000_000), WaitMissingTTLPolicy: "proceed",
}

func defaultConfig() Config {
	return Config{
		KeyPrefix:               "rl",
		MetricsEnabled:          new(true),
		UseMemoryFallback:       new(false),
		ForceMemory:             new(false),
		StartDegraded:           new(false),
		MemoryMaxEntries:        new(10_000),
		MemoryFallbackLimit:     new(int64(0)),
		MemoryFallbackWindowSec: new(0.0),
		HashIPKeys:              new(false),
		MaxKeyLength:            new(defaultMaxKeyLength),
		WaitJitterMaxSec:        new(1.0),
		StoreTimeoutSec:         new(0.5),
		Budgets:                 defaultBudgets(),
	}
}
