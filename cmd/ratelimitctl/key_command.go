package main

import (
	"cmp"
	"context"
	"time"
)

const (
	quotaUsage   = "[FLAGS] QUOTA KEY\n"
	counterUsage = "[FLAGS] --counter KEY\n"

	keyCommandCommonHelp = `
QUOTA is a name under quotas in the config file, or a budget, such as
budgets.per_address. Put -- before a KEY that starts with -.
The app's VALKEY_ and HTTP_RATELIMITER_ environment variables also apply.
`
	maxBlockDuration = 366 * 24 * time.Hour
)

var keyCommandHelp = map[string]string{
	"inspect": "Usage: ratelimitctl inspect " + quotaUsage + "       ratelimitctl inspect " + counterUsage +
		"\nShows each rule's usage, any lockout or block, and when the key is next allowed.\n",
	"reset": "Usage: ratelimitctl reset " + quotaUsage + "       ratelimitctl reset " + counterUsage +
		"\nClears a key's usage and lockout. It does not remove a block. For a per-address or\nper-subject budget, it also clears the client's preflight and exempt budgets.\n",
	"adjust": "Usage: ratelimitctl adjust --by UNITS " + quotaUsage +
		"\nCharges a key under every rule, even beyond the limit. Negative UNITS are refunded,\ndown to a usage of 0. It neither starts nor removes a lockout.\n",
	"block": "Usage: ratelimitctl block --for DURATION " + quotaUsage +
		"\nDenies a key on every replica, replacing any existing block.\n",
	"unblock": "Usage: ratelimitctl unblock " + quotaUsage + "\nRemoves a key's block. Its usage and lockout are unchanged.\n",
}

// keyCommand holds the arguments of a command on one key: inspect, reset, adjust, block or unblock.
type keyCommand struct {
	target
	keyOptions
	name     string
	key      string
	counter  bool
	inline   []inlineLimit
	blockFor time.Duration
	adjustBy int64
}

func runKeyCommand(ctx context.Context, name string, args []string, c console) error {
	cmd := keyCommand{name: name}
	if err := cmd.parse(args, c); err != nil {
		return err
	}
	configuredLimiter, err := cmd.app.configure(ctx)
	if err != nil {
		return err
	}
	cmd.key, err = cmd.resolveKey(cmd.key, configuredLimiter.HashIPKeys())
	if err == nil && !cmd.counter {
		err = cmp.Or(cmd.checkQuota(configuredLimiter), cmd.checkBudgetKey())
	}
	if err != nil {
		return err
	}

	rl, disconnect, err := cmd.store.openLimiter(ctx, configuredLimiter.Config())
	if err != nil {
		return err
	}
	defer disconnect()
	if cmd.counter {
		return cmd.runOnCounter(ctx, rl, c)
	}
	return cmd.runOnQuota(ctx, rl, c)
}

func (cmd *keyCommand) parse(args []string, c console) error {
	f := newFlagSet(cmd.name, keyCommandHelp[cmd.name]+keyCommandCommonHelp)
	cmd.target.addFlags(f)
	cmd.keyOptions.addFlags(f)
	switch cmd.name {
	case "inspect", "reset":
		f.BoolVar(&cmd.counter, "counter", false, "KEY is a counter's key, as passed to Allow")
		f.Func("inline", "like --counter, but include the inline middleware with this `LIMIT/WINDOW`, such as 100/1m; repeatable", cmd.parseInlineFlag)
	case "adjust":
		f.decimalVar(&cmd.adjustBy, "by", "the `UNITS` to charge, or to refund if negative")
	case "block":
		f.durationVar(&cmd.blockFor, "for", "the block's `DURATION`, such as 30m, 24h or 1w")
	}

	args, err := f.parse(args, c)
	switch {
	case err != nil:
		return err
	case cmd.counter && len(args) != 1:
		return f.usageErrorWithHelp("--counter and --inline take one KEY argument and no QUOTA")
	case !cmd.counter && len(args) != 2:
		return f.usageErrorWithHelp("expected the arguments QUOTA and KEY")
	case args[len(args)-1] == "":
		return f.usageErrorWithHelp("KEY must not be empty")
	case cmd.counter && cmd.plan != "":
		return f.usageErrorWithHelp("--plan does not apply to a counter")
	case cmd.name == "adjust" && cmd.adjustBy == 0:
		return f.usageErrorWithHelp("--by must be non-zero: the units to charge, such as 50, or to refund, such as -50")
	case cmd.name == "block" && (cmd.blockFor < time.Millisecond || cmd.blockFor > maxBlockDuration):
		return f.usageErrorWithHelp("--for must be a duration from 1ms to 366 days, such as 30m or 24h")
	}
	cmd.key = args[len(args)-1]
	if !cmd.counter {
		cmd.quota = args[0]
	}
	return cmd.validate(f)
}

// printNoUsageNote warns of a probably mistyped key, because reading, resetting or blocking an unknown key is not an
// error.
func printNoUsageNote(c console) {
	c.printNote("no usage was found for this key; if you expected some, check the key, the prefix and the store")
}
