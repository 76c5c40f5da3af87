package ratelimiter

import (
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/merge"
)

// definition is a quota compiled for one snapshot of the settings. It is immutable.
type definition struct {
	base     *compiledRules
	plans    map[string]*compiledRules // by plan name
	assigned map[string]*compiledRules // by key
	entry    QuotaEntry                // with the defaults filled in
	version  uint64                    // unique among all definitions
}

// compiledRules is one rule set of a quota, in the engine's form and in the public form.
type compiledRules struct {
	engine.Quota
	rules   []Rule
	version uint64 // identifies the definition, which a pointer would keep from being garbage collected
}

var lastDefinitionVersion atomic.Uint64

// newDefinition compiles entry, which must be valid. template supplies the Name, Namespace, Counters and Settings.
func newDefinition(template *engine.Quota, entry QuotaEntry) *definition {
	defaults := QuotaConfig{}.toEntry()
	def := &definition{entry: merge.Layers(defaults, entry), version: lastDefinitionVersion.Add(1)}
	compile := func(rules []Rule) *compiledRules {
		set, _ := compileRules("", rules) // entry is valid
		return def.bindRules(template, rules, set)
	}
	def.base = compile(def.entry.Rules)
	def.plans = make(map[string]*compiledRules, len(entry.Plans))
	for name, rules := range def.entry.Plans {
		def.plans[name] = compile(rules)
	}
	def.assigned = make(map[string]*compiledRules, len(entry.Assign))
	for key, plan := range def.entry.Assign {
		def.assigned[key] = def.plans[plan]
	}
	return def
}

// bindRules combines rules, and their compiled form set, with the definition's policy, mode, fallback
// divisor and prefetch size. template is as for newDefinition.
func (def *definition) bindRules(template *engine.Quota, rules []Rule, set *algo.RuleSet) *compiledRules {
	entry := &def.entry
	compiled := &compiledRules{rules: rules, version: def.version,
		Name: template.Name, Namespace: template.Namespace, Counters: template.Counters, Settings: template.Settings,
		Rules: set, Fallback: set.Divided(*entry.FallbackDivisor), Capacity: set.Capacity(),
		Policy: engine.Policy(entry.OnStoreError), Mode: engine.Mode(*entry.Mode)}
	if set.Prefetchable() {
		compiled.Prefetch = *entry.Prefetch
	}
	return compiled
}
