package ratelimiter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/clientip"
	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// settings is an immutable snapshot of everything that a call reads.
type settings struct {
	engine.Settings
	config Config

	memoryFallback bool
	missingTTL     MissingTTLPolicy
	jitterMax      time.Duration
	proxyConfig    clientip.ProxyConfig

	entries          map[string]QuotaEntry // the config's quotas and enabled budgets, by quota name
	inlineNamespaces []*engine.Namespace   // the namespaces of all inline middleware
}

// newSettings validates c, which must include the defaults, and reports every invalid value. Even on error it returns
// the settings that it could parse, for use before Init.
func newSettings(c Config, memoryOnly bool) (*settings, error) {
	var errs []error
	addError := func(key string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", key, err))
		}
	}
	parseSeconds := func(key string, v *float64, minValue, maxValue time.Duration) time.Duration {
		inBounds := *v >= minValue.Seconds() && *v <= maxValue.Seconds() // false for NaN too
		if !inBounds {
			addError(key, fmt.Errorf("must be from %v to %.0f seconds, got %v", minValue.Seconds(), maxValue.Seconds(), *v))
		}
		return time.Duration(math.Round(*v * float64(time.Second)))
	}

	fallbackWindow := parseSeconds("memory_fallback_window_sec", c.MemoryFallbackWindowSec, 0, maxDuration)
	s := &settings{
		memoryFallback: *c.UseMemoryFallback,
		jitterMax:      parseSeconds("wait_jitter_max_sec", c.WaitJitterMaxSec, 0, maxDuration),
		KeyPrefix:      strings.TrimSuffix(strings.TrimSpace(c.KeyPrefix), ":"),
		MaxKeyLength:   cmp.Or(*c.MaxKeyLength, defaultMaxKeyLength),
		MemoryPrimary:  memoryOnly || *c.ForceMemory,
		Memory:         engine.MemoryLimits{MaxEntries: *c.MemoryMaxEntries, Limit: *c.MemoryFallbackLimit, Window: duration.CeilMillis(fallbackWindow)},
		Timeout:        parseSeconds("store_timeout_sec", c.StoreTimeoutSec, time.Millisecond, time.Minute),
	}

	// Braces would map every key to one hash slot, and # starts the suffixes of the other namespaces.
	if s.KeyPrefix == "" || strings.ContainsAny(s.KeyPrefix, "{}#") {
		addError("key_prefix", errors.New("must not be blank or contain {, } or #"))
	}
	addError("max_key_length", checkRange(int64(*c.MaxKeyLength), 0, 1<<16))
	addError("memory_max_entries", checkRange(int64(s.Memory.MaxEntries), 1, math.MaxInt32))
	addError("memory_fallback_limit", checkRange(s.Memory.Limit, 0, algo.MaxLimit))
	if fallbackWindow > 0 && fallbackWindow <= maxDuration {
		addError("memory_fallback_window_sec", checkDuration(fallbackWindow))
	}
	if memoryOnly && !s.memoryFallback {
		addError("use_memory_fallback", errors.New("must be true for a limiter with no Valkey peer or store"))
	}
	addError("wait_missing_ttl_policy", parseEnum(missingTTLNames, c.WaitMissingTTLPolicy, &s.missingTTL))
	if s.memoryFallback || s.MemoryPrimary || c.MemoryMapFullPolicy != "" {
		addError("memory_map_full_policy", parseEnum(mapFullNames, c.MemoryMapFullPolicy, &s.Memory.WhenFull))
	}

	var err error
	s.proxyConfig.Proxies, err = clientip.ParseProxies(c.TrustedProxies)
	addError("trusted_proxies", err)
	s.proxyConfig.Header, err = clientip.ParseHeader(cmp.Or(strings.TrimSpace(c.ClientIPHeader), clientip.DefaultHeader))
	addError("client_ip_header", err)

	for _, name := range slices.Sorted(maps.Keys(c.Quotas)) {
		errs = append(errs, checkQuotaName(name), c.Quotas[name].check(name, s.memoryFallback, s.MaxKeyLength))
	}
	budgets, err := c.Budgets.buildEntries(s.memoryFallback)
	addError("budgets", err)
	s.entries = budgets
	maps.Copy(s.entries, c.Quotas)

	c.KeyPrefix, c.MaxKeyLength = s.KeyPrefix, new(s.MaxKeyLength)
	c.WaitMissingTTLPolicy, c.MemoryMapFullPolicy = missingTTLNames[s.missingTTL], mapFullNames[s.Memory.WhenFull]
	s.config = c
	return s, errors.Join(errs...)
}

func checkQuotaName(name string) error {
	err := checkName(name)
	if slices.Contains(budgetQuotas[:], name) {
		err = errors.New("name: is reserved for budgets")
	}
	if err != nil {
		return fmt.Errorf("quota %.40q: %w", name, err)
	}
	return nil
}
