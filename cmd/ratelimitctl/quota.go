package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ratelimiter/ratelimiter"
)

func (cmd *keyCommand) runOnQuota(ctx context.Context, rl *ratelimiter.RateLimiter, c console) error {
	quota, err := cmd.lookupQuota(rl, cmd.plan)
	if err != nil {
		return err
	}
	reporter := cmd.newReporter(rl)

	// reset must succeed even if the stored value cannot be decoded.
	state, err := quota.Inspect(ctx, cmd.key)
	unused := err == nil && state.RetryAfter == 0 && mostUsedRule(state).Used == 0
	if err == nil && cmd.name == "adjust" && isConcurrencyQuota(state) {
		return usageError("quota %q limits concurrency, and permits cannot be adjusted; reset releases them", cmd.quota)
	}
	if cmd.name != "inspect" {
		state, err = cmd.applyChange(ctx, quota)
	}
	if err != nil {
		return wrapStoreError(err)
	}
	if cmd.name == "reset" {
		hadRelatedUsage, err := cmd.resetRelatedBudgets(ctx, rl, c)
		if err != nil {
			return wrapStoreError(err)
		}
		unused = unused && !hadRelatedUsage
	}

	if unused {
		printNoUsageNote(c)
	}
	cmd.printNotes(c, reporter.entry, state)
	if cmd.json {
		return writeJSON(c.stdout, reporter.buildReport(cmd.key, state), indented)
	}
	return reporter.print(c.stdout, cmd.key, state)
}

// applyChange performs the command's write, and returns the key's resulting state.
func (cmd *keyCommand) applyChange(ctx context.Context, quota *ratelimiter.Quota) (state ratelimiter.Inspection, err error) {
	switch cmd.name {
	case "reset":
		err = quota.Reset(ctx, cmd.key)
	case "adjust":
		err = quota.Adjust(ctx, cmd.key, cmd.adjustBy)
	case "block", "unblock":
		err = quota.Block(ctx, cmd.key, cmd.blockFor)
	}
	if err != nil {
		return state, err
	}
	state, err = quota.Inspect(ctx, cmd.key)
	if err != nil {
		err = fmt.Errorf("%s succeeded, but reading the key afterwards failed: %w", cmd.name, err)
	}
	return state, err
}

// printNotes prints the conditions under which the result may differ from what the operator expects.
func (cmd *keyCommand) printNotes(c console, entry ratelimiter.QuotaEntry, state ratelimiter.Inspection) {
	printModeNote(c, cmd.quota, entry)
	switch assigned := entry.Assign[cmd.key]; {
	case assigned != "" && cmd.plan != "" && cmd.plan != assigned:
		c.printNote("the config assigns this key the plan %q, which overrides --plan, as it does in the app", assigned)
	case assigned == "" && cmd.plan == "" && len(entry.Plans) > 0:
		c.printNote("these are the quota's own rules; if the app uses one of the plans %q for this key, set --plan", slices.Sorted(maps.Keys(entry.Plans)))
	}
	if entry.Prefetch != nil && *entry.Prefetch > 0 {
		c.printNote("with prefetch, the usage includes units that replicas have prefetched, and a change may take 100ms to reach them")
	}
	switch {
	case cmd.name == "reset" && state.BlockedFor > 0:
		c.printNote("the key is still blocked; unblock removes the block")
	case cmd.name == "unblock" && state.RetryAfter > 0:
		c.printNote("the key is still denied by its rules; reset clears its usage and lockout")
	case cmd.name == "adjust" && remainingLockout(state) > 0:
		c.printNote("the key is still locked out; reset clears the lockout")
	}
}

func isConcurrencyQuota(state ratelimiter.Inspection) bool {
	return state.Rules[0].Rule.Algorithm == ratelimiter.Concurrency
}
