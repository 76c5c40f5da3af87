package ratelimiter

import (
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/merge"
)

const forceMemoryWarning = "force_memory is on: each replica counts for itself"

// logChanges logs the settings that a reload changed. It warns about each change that allows more calls, because a
// truncated config file is often still valid. The registry's lock must be held.
func logChanges(log *slog.Logger, old, current *settings, quotas map[string]*quotaState) {
	changed := findChangedKeys(old.config, current.config)
	names := maps.Clone(old.entries)
	maps.Copy(names, current.entries)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		before, after := old.entries[name], current.entries[name]
		isDerived := name == subjectPreflightBudget || name == addressPreflightBudget || name == exemptBudget
		if isDerived || reflect.DeepEqual(before, after) {
			continue
		}
		if !slices.Contains(budgetQuotas[:], name) {
			changed = append(changed, "quotas."+name)
		}
		state := quotas[name]
		if state != nil && state.codeEntry != nil {
			before, after = merge.Layers(*state.codeEntry, before), merge.Layers(*state.codeEntry, after)
		}
		for _, limit := range before.findDisabledLimits(after) {
			log.Warn("the reload turns a limit off", "quota", name, "limit", limit)
		}
		_, inConfig := current.entries[name]
		isUnmatchedOverride := inConfig && state == nil && after.checkRequired(name) != nil
		if isUnmatchedOverride {
			log.Warn("the config changes a quota that the program has not defined: is its name right?", "quota", name)
		}
	}
	const maxLoggedKeys = 50
	log.Info("the reload changed settings", "count", len(changed), "keys", strings.Join(changed[:min(len(changed), maxLoggedKeys)], " "))

	if current.KeyPrefix != old.KeyPrefix {
		log.Warn("key_prefix has changed, so every count starts from zero")
	}
	if *current.config.HashIPKeys != *old.config.HashIPKeys {
		log.Warn("hash_ip_keys has changed, so every address has a new key: its counts, lockouts and blocks start from zero")
	}
	if *current.config.ForceMemory && !*old.config.ForceMemory {
		log.Warn(forceMemoryWarning)
	}
}

// findChangedKeys returns the config keys whose values differ, excluding quotas.
func findChangedKeys(old, current Config) (keys []string) {
	old.Quotas, current.Quotas = nil, nil
	before := reflect.ValueOf(old)
	for field, after := range reflect.ValueOf(current).Fields() {
		if !reflect.DeepEqual(before.FieldByIndex(field.Index).Interface(), after.Interface()) {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			keys = append(keys, key)
		}
	}
	return keys
}

// findDisabledLimits returns the names of the limits that e enforces and next does not.
func (e QuotaEntry) findDisabledLimits(next QuotaEntry) (disabled []string) {
	isEnforced := func(e QuotaEntry) bool { return e.Rules != nil && (e.Mode == nil || *e.Mode == Enforce) }
	if !isEnforced(e) {
		return nil
	}
	if !isEnforced(next) {
		return []string{"all"}
	}
	disabled = findDisabledRules("rules", e.Rules, next.Rules)
	for _, plan := range slices.Sorted(maps.Keys(e.Plans)) {
		disabled = append(disabled, findDisabledRules(formatPlanField(plan), e.Plans[plan], next.Plans[plan])...)
	}
	return disabled
}

// findDisabledRules returns the names of the rules and lockouts that before enforces and after does not.
func findDisabledRules(field string, before, after []Rule) (disabled []string) {
	for i, r := range before {
		j := slices.IndexFunc(after, func(other Rule) bool {
			sameWindow := other.Window == r.Window || r.Algorithm == Concurrency // permits survive a change of window
			return other.Algorithm == r.Algorithm && other.Period == r.Period && sameWindow
		})
		switch {
		case j < 0 && len(after) < len(before): // otherwise another rule replaced it
			disabled = append(disabled, fmt.Sprintf("%s[%d]", field, i))
		case j < 0 && r.Lockout > 0:
			disabled = append(disabled, fmt.Sprintf("%s[%d].lockout, for the keys that are currently locked out", field, i))
		case j >= 0 && r.Lockout > 0 && after[j].Lockout == 0:
			disabled = append(disabled, fmt.Sprintf("%s[%d].lockout", field, i))
		}
	}
	return disabled
}
