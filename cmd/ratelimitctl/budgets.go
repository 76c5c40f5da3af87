package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/clientip"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

// checkBudgetKey returns a usage error if cmd.quota is a budget that never uses cmd.key.
func (cmd *keyCommand) checkBudgetKey() error {
	byAddress := slices.Contains([]string{"budgets.per_address", "budgets.preflights_per_address", "budgets.exempt_per_address"}, cmd.quota)
	switch {
	case byAddress && !strings.HasPrefix(cmd.key, clientip.KeyPrefix):
		return usageError("the keys of %s start with ip:, so specify the client's address with --ip", cmd.quota)
	case cmd.quota == "budgets.process" && cmd.key != "all":
		return usageError("KEY must be \"all\" for %s", cmd.quota)
	}
	return nil
}

// relatedBudgets maps a budget to the other budgets that count a client under the same key. A browser whose preflights
// are rejected cannot send requests, so reset must clear these too.
var relatedBudgets = map[string][]string{
	"budgets.per_address": {"budgets.preflights_per_address", "budgets.exempt_per_address"},
	"budgets.per_subject": {"budgets.preflights_per_subject"},
}

// resetRelatedBudgets resets cmd.key in each enabled budget that is related to cmd.quota, and reports whether the key
// had usage in any of them.
func (cmd *keyCommand) resetRelatedBudgets(ctx context.Context, rl *ratelimiter.RateLimiter, c console) (hadUsage bool, err error) {
	enabled, err := hooks.Get(rl).DefineBudgets()
	if err != nil {
		return false, err
	}
	for _, name := range relatedBudgets[cmd.quota] {
		if !slices.Contains(enabled, name) {
			continue
		}
		quota, err := rl.Quota(name)
		if err != nil {
			return false, err
		}
		before, readErr := quota.Inspect(ctx, cmd.key)
		if err := quota.Reset(ctx, cmd.key); err != nil {
			return false, fmt.Errorf("%s was reset, but not %s: %w", cmd.quota, name, err)
		}
		if readErr == nil && mostUsedRule(before).Used > 0 {
			c.printNote("the key's usage in %s was also cleared", name)
			hadUsage = true
		}
	}
	return hadUsage, nil
}
