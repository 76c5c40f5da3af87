package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

const checkHelp = `Usage: ratelimitctl check [FLAGS] FILE

Validates a limiter's config file, JSON or YAML, as an app on a host would, and
prints the effective settings as a JSON config file. It needs no server, and
reads environment variables only if --env-prefix is set.
`

func runCheck(ctx context.Context, args []string, c console) error {
	var a appConfig
	f := newFlagSet("check", checkHelp)
	a.addFlags(f)
	f.BoolVar(&a.open, "open", false, "the app calls Open, which has defaults for the required settings and enables memory fallback")
	f.BoolVar(&a.memory, "memory", false, "the app has no shared store: WithoutValkeyPeer, or with --open memory://")
	f.nonEmptyStringVar(&a.envPrefix, "env-prefix", "apply the environment variables with this `PREFIX`, such as HTTP_RATELIMITER")
	args, err := f.parse(args, c)
	if err != nil {
		return err
	}
	if len(args) != 1 || args[0] == "" {
		return f.usageErrorWithHelp("expected one FILE argument")
	}
	a.file = args[0]

	rl, err := a.configure(ctx)
	if err != nil {
		a.open = true
		if _, openErr := a.configure(ctx); openErr == nil {
			return fmt.Errorf("%w (the file is valid for an app that calls Open: use --open, or specify the app's options with --code)", err)
		}
		return err
	}
	cfg := rl.Config()
	for _, name := range slices.Sorted(maps.Keys(cfg.Quotas)) {
		if _, err := rl.Quota(name); err != nil {
			c.printNote("the app's NewQuota call must supply the missing settings of %s", formatError(err))
		}
		printModeNote(c, name, cfg.Quotas[name])
	}
	if *cfg.ForceMemory {
		c.printNote("force_memory is on, so each replica counts in its own memory")
	}
	return writeJSON(c.stdout, toConfigFile(cfg), indented)
}

func printModeNote(c console, name string, entry ratelimiter.QuotaEntry) {
	if entry.Mode != nil && *entry.Mode != ratelimiter.Enforce {
		c.printNote("quota %q has mode %v, so it denies nothing", name, *entry.Mode)
	}
}

// configFile and the types below encode each duration as a string. encoding/json would encode it as nanoseconds.
type configFile struct {
	ratelimiter.Config
	Quotas  map[string]fileQuota `json:"quotas,omitempty"`
	Budgets fileBudgets          `json:"budgets"`
}

type fileQuota struct {
	ratelimiter.QuotaEntry
	Rules []fileRule            `json:"rules,omitzero"`
	Plans map[string][]fileRule `json:"plans,omitzero"`
}

type fileRule struct {
	ratelimiter.Rule
	Window     string `json:"window,omitzero"`
	Lockout    string `json:"lockout,omitzero"`
	MaxLockout string `json:"max_lockout,omitzero"`
}

type fileBudgets struct {
	ratelimiter.BudgetsConfig
	Window string `json:"window"`
}

func toConfigFile(cfg ratelimiter.Config) configFile {
	file := configFile{cfg, map[string]fileQuota{}, fileBudgets{cfg.Budgets, cfg.Budgets.Window.String()}}
	for name, entry := range cfg.Quotas {
		quota := fileQuota{QuotaEntry: entry, Rules: toFileRules(entry.Rules)}
		if entry.Plans != nil {
			quota.Plans = map[string][]fileRule{}
		}
		for plan, rules := range entry.Plans {
			quota.Plans[plan] = toFileRules(rules)
		}
		file.Quotas[name] = quota
	}
	return file
}

func toFileRules(rules []ratelimiter.Rule) (file []fileRule) {
	for _, rule := range rules {
		file = append(file, toFileRule(rule))
	}
	return file
}

func toFileRule(rule ratelimiter.Rule) fileRule {
	format := func(d time.Duration) string {
		if d == 0 {
			return ""
		}
		return d.String()
	}
	return fileRule{rule, format(rule.Window), format(rule.Lockout), format(rule.MaxLockout)}
}
