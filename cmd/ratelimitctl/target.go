package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

// target holds the arguments that select a quota and its store.
type target struct {
	app         appConfig
	store       storeConfig
	quota, plan string
	json        bool
}

func (t *target) addFlags(f flagSet) {
	t.app.addDeploymentFlags(f)
	t.store.addFlags(f)
	f.nonEmptyStringVar(&t.plan, "plan", "use the rules of this `PLAN`, for keys whose plan the app selects in code")
	f.BoolVar(&t.json, "json", false, "print JSON")
}

// quotaNames returns the sorted names of the quotas that have rules and of the enabled budgets.
func quotaNames(rl *ratelimiter.RateLimiter) ([]string, error) {
	names, err := hooks.Get(rl).DefineBudgets()
	for name, entry := range rl.Config().Quotas {
		if entry.Rules != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

// checkQuota returns an error if t.quota has no rules. It does not connect to the store.
func (t *target) checkQuota(configuredLimiter *ratelimiter.RateLimiter) error {
	names, err := quotaNames(configuredLimiter)
	if err != nil || slices.Contains(names, t.quota) {
		return err
	}
	// Among the quotas without rules, only a disabled budget has a definition.
	if _, err := configuredLimiter.Quota(t.quota); err == nil {
		return fmt.Errorf("%s is disabled in %s", t.quota, t.app.describeSource())
	}
	return fmt.Errorf("quota %q has no rules in %s; the quotas with rules are %q\n"+
		"If the app defines it in code, copy its rules to a file such as\n"+
		`  {"quotas": {%[1]q: {"rules": [{"algorithm": "fixed_window", "limit": 5, "window": "1m"}]}}}`+"\n"+
		"and pass that file with --code. Each algorithm and window must match the app's", t.quota, t.app.describeSource(), names)
}

// lookupQuota returns t.quota from a started limiter, under plan if plan is not "".
func (t *target) lookupQuota(rl *ratelimiter.RateLimiter, plan string) (*ratelimiter.Quota, error) {
	if _, err := hooks.Get(rl).DefineBudgets(); err != nil {
		return nil, err
	}
	quota, err := rl.Quota(t.quota)
	if err != nil || plan == "" {
		return quota, err
	}
	return quota.Plan(plan)
}

// keyPrefix returns the stored keys' prefix: the peer's prefix followed by the limiter's.
func keyPrefix(rl *ratelimiter.RateLimiter) string { return strings.TrimSuffix(rl.Key(""), ":") }
