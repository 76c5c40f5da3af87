package ratelimiter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/merge"
)

const (
	maxNameLength = 128 // in bytes, for a quota or a plan
	maxPrefetch   = 1_000_000
)

// QuotaConfig defines a quota: a set of rules, all of which a call must satisfy.
type QuotaConfig struct {
	// Rules has 1 to 8 elements. No two may have the same algorithm and window, and at most one may be a SlidingLog.
	Rules []Rule
	// OnStoreError is required.
	OnStoreError StorageErrorPolicy
	// FallbackDivisor divides the limits during memory fallback, to a minimum of 1. Set it to the number of replicas,
	// so that their total stays close to the limit. 0 means 1.
	FallbackDivisor int64
	Mode            Mode
	// Plans maps names to alternative rules for the same keys and usage. See [Quota.Plan].
	Plans map[string][]Rule
	// Assign maps keys to plan names. An assigned plan applies through every handle of the quota.
	Assign map[string]string
	// Prefetch is the number of units, at most 1,000,000, that a replica may fetch at once from the shared store for a
	// hot key, and then serve from memory. 0 disables prefetching. It cannot be combined with a lockout, SlidingLog or
	// Concurrency.
	Prefetch int64
}

// QuotaEntry is a [QuotaConfig] in which any field may be absent.
type QuotaEntry struct {
	Rules           []Rule             `json:"rules,omitzero"`
	OnStoreError    StorageErrorPolicy `json:"on_store_error,omitzero"`
	FallbackDivisor *int64             `json:"fallback_divisor,omitzero"`
	Mode            *Mode              `json:"mode,omitzero"`
	Plans           map[string][]Rule  `json:"plans,omitzero"`
	Assign          map[string]string  `json:"assign,omitzero"`
	Prefetch        *int64             `json:"prefetch,omitzero"`
}

func (c QuotaConfig) toEntry() QuotaEntry {
	return merge.Layers(QuotaEntry{
		Rules: c.Rules, OnStoreError: c.OnStoreError, FallbackDivisor: &c.FallbackDivisor, Mode: &c.Mode,
		Plans: c.Plans, Assign: c.Assign, Prefetch: &c.Prefetch,
	})
}

// Mode controls whether a quota's denials take effect.
type Mode uint8

const (
	// Enforce denies calls that are over the limit.
	Enforce = Mode(engine.Enforce)
	// Shadow counts and reports like Enforce, and then allows the call, even if the key is invalid, the cost is too
	// high or the store fails.
	Shadow = Mode(engine.Shadow)
	// Off allows every call without counting it.
	Off = Mode(engine.Off)
)

var modeNames = enum{"enforce", "shadow", "off"}

func (m Mode) String() string { return modeNames.format(uint8(m)) }

// MarshalText returns the mode's name in a config file.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText parses enforce, shadow or off.
func (m *Mode) UnmarshalText(text []byte) error { return parseEnum(modeNames, string(text), m) }

func checkName(name string) error {
	isText := utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
	switch {
	case name == "" || len(name) > maxNameLength || !isText:
		return fmt.Errorf("name: must be 1 to %d bytes of text with no control characters", maxNameLength)
	case name != strings.TrimSpace(name):
		return errors.New("name: must not begin or end with a space")
	}
	return nil
}

// check validates the fields that are present.
func (e QuotaEntry) check(name string, memoryFallback bool, maxKeyLength int) error {
	var err error
	if e.Prefetch != nil {
		err = wrapFieldError("prefetch", checkRange(*e.Prefetch, 0, maxPrefetch))
	}
	if e.Rules != nil {
		err = cmp.Or(err, e.checkRules("rules", e.Rules))
	}
	if e.OnStoreError != 0 {
		err = cmp.Or(err, wrapFieldError("on_store_error", e.OnStoreError.check(memoryFallback)))
	}
	if e.FallbackDivisor != nil {
		err = cmp.Or(err, wrapFieldError("fallback_divisor", checkRange(*e.FallbackDivisor, 0, algo.MaxLimit)))
	}
	if e.Mode != nil && !modeNames.contains(uint8(*e.Mode)) {
		err = cmp.Or(err, fmt.Errorf("mode: must be one of %s, got %d", modeNames.joinNames(), *e.Mode))
	}
	for _, plan := range slices.Sorted(maps.Keys(e.Plans)) {
		err = cmp.Or(err, wrapFieldError(formatPlanField(plan), checkName(plan)), e.checkRules(formatPlanField(plan), e.Plans[plan]))
	}
	return wrapQuotaError(name, cmp.Or(err, e.checkAssign(maxKeyLength)))
}

func (e QuotaEntry) checkRules(field string, rules []Rule) error {
	set, err := compileRules(field, rules)
	prefetches := e.Prefetch != nil && *e.Prefetch > 0
	if err == nil && prefetches && !set.Prefetchable() {
		return fmt.Errorf("prefetch: must be 0, because %s has a lockout, a sliding_log rule or a concurrency rule", field)
	}
	return err
}

func (e QuotaEntry) checkAssign(maxKeyLength int) error {
	// An incomplete entry overrides a quota that is defined in code, which may define the plans. Its assignments are
	// validated after the two are merged.
	isComplete := e.Rules != nil && e.OnStoreError != 0
	hasAllPlans := isComplete || e.Plans != nil
	for _, key := range slices.Sorted(maps.Keys(e.Assign)) {
		_, defined := e.Plans[e.Assign[key]]
		switch {
		case key == "" || len(key) > maxKeyLength:
			return fmt.Errorf("assign[%.60q]: a key must have 1 to %d bytes, got %d", key, maxKeyLength, len(key))
		case hasAllPlans && !defined:
			return fmt.Errorf("assign[%.60q]: %w", key, e.newUnknownPlanError(e.Assign[key]))
		}
	}
	return nil
}

func (e QuotaEntry) newUnknownPlanError(name string) error {
	return fmt.Errorf("no plan is named %.140q; the plans are %.400q", name, slices.Sorted(maps.Keys(e.Plans)))
}

// checkRequired returns an error for the first required field that is absent.
func (e QuotaEntry) checkRequired(name string) error {
	switch {
	case e.Rules == nil:
		return wrapQuotaError(name, e.checkRules("rules", nil))
	case e.OnStoreError == 0:
		return wrapQuotaError(name, wrapFieldError("on_store_error", errNoPolicy))
	}
	return nil
}

func formatPlanField(name string) string { return fmt.Sprintf("plans[%.140q]", name) }
