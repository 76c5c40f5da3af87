package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter"
)

const (
	listHelp = `Usage: ratelimitctl list [FLAGS] QUOTA

Lists the keys that have usage, a lockout or a block, in descending order of
usage. With --json each key is one line, with the fields of inspect --json.
`
	defaultTop = 100
	maxTop     = 100_000
	// maxUnreadableNotes is the maximum number of keys with an undecodable value that are reported by name.
	maxUnreadableNotes = 10
)

// listCommand holds the arguments and counts of one run of the list command.
type listCommand struct {
	target
	top         int64
	all, locked bool

	matchedCount, unreadableCount int64
}

func runList(ctx context.Context, args []string, c console) error {
	var l listCommand
	if err := l.parse(args, c); err != nil {
		return err
	}
	configuredLimiter, err := l.app.configure(ctx)
	if err != nil {
		return err
	}
	if err := l.checkQuota(configuredLimiter); err != nil {
		return err
	}
	rl, disconnect, err := l.store.openLimiter(ctx, configuredLimiter.Config())
	if err != nil {
		return err
	}
	defer disconnect()

	rows := rowWriter{reporter: l.newReporter(rl), out: bufio.NewWriter(c.stdout), json: l.json}
	if l.all {
		err = l.writeAll(ctx, rl, c, &rows)
	} else {
		err = l.writeTop(ctx, rl, c, &rows)
	}
	if err := cmp.Or(err, rows.out.Flush()); err != nil {
		return err
	}
	l.printNotes(c, rows.reporter)
	return nil
}

func (l *listCommand) parse(args []string, c console) error {
	f := newFlagSet("list", listHelp)
	l.addFlags(f)
	l.top = defaultTop
	f.decimalVar(&l.top, "top", fmt.Sprintf("show the `N` keys with the highest usage, if not %d", defaultTop))
	f.BoolVar(&l.all, "all", false, "show every key as it is found, unsorted")
	f.BoolVar(&l.locked, "locked", false, "show only keys that are locked out or blocked")
	args, err := f.parse(args, c)
	switch {
	case err != nil:
		return err
	case len(args) != 1:
		return f.usageErrorWithHelp("expected one QUOTA argument")
	case l.top < 1 || l.top > maxTop:
		return f.usageErrorWithHelp(fmt.Sprintf("--top must be from 1 to %d, got %d; --all shows every key", maxTop, l.top))
	case l.all && f.isSet("top"):
		return f.usageErrorWithHelp("use --top or --all, not both")
	}
	l.quota = args[0]
	return nil
}

// plansToRead returns the plans under which to read the keys, one scan for each; "" is the quota's own rules. A
// lockout is visible only under its own rule, so --locked adds each plan that has a lockout rule that no earlier scan
// covers.
func (l *listCommand) plansToRead(entry ratelimiter.QuotaEntry) []string {
	plans := []string{l.plan}
	if !l.locked || l.plan != "" {
		return plans
	}
	coveredRules := slices.Clone(entry.Rules)
	hasUncoveredLockout := func(rule ratelimiter.Rule) bool {
		return rule.Lockout > 0 && !slices.ContainsFunc(coveredRules, func(other ratelimiter.Rule) bool {
			sharesUsage := other.Algorithm == rule.Algorithm && other.Window == rule.Window && other.Period == rule.Period
			return sharesUsage && other.Lockout > 0
		})
	}
	for _, name := range slices.Sorted(maps.Keys(entry.Plans)) {
		if slices.ContainsFunc(entry.Plans[name], hasUncoveredLockout) {
			plans, coveredRules = append(plans, name), append(coveredRules, entry.Plans[name]...)
		}
	}
	return plans
}

// forEachKey calls visit for each key that the flags select.
func (l *listCommand) forEachKey(ctx context.Context, rl *ratelimiter.RateLimiter, c console, indicator *progress, visit func(row) error) error {
	entry := rl.Config().Quotas[l.quota]
	for pass, plan := range l.plansToRead(entry) {
		quota, err := l.lookupQuota(rl, plan)
		if err != nil {
			return err
		}
		for usage, err := range quota.Keys(ctx) {
			indicator.keys.Add(1)
			selected := false
			switch {
			case err != nil && usage.Key == "":
				return wrapStoreError(fmt.Errorf("the list is incomplete: %w", err))
			case pass > 0: // the first scan handled blocks, assigned keys and undecodable values
				selected = remainingLockout(usage.Inspection) > 0 && entry.Assign[usage.Key] == ""
			case err != nil:
				indicator.withProgressHidden(func() { l.printUnreadableNote(c, usage.Key) })
			default:
				selected = !l.locked || usage.BlockedFor > 0 || remainingLockout(usage.Inspection) > 0
			}
			if !selected {
				continue
			}
			l.matchedCount++
			if err := visit(row{usage, plan}); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeAll writes each key as it is found.
func (l *listCommand) writeAll(ctx context.Context, rl *ratelimiter.RateLimiter, c console, rows *rowWriter) error {
	indicator := startProgress(c.stderr, c.stderrIsTerminal)
	defer indicator.stop()
	if !c.stdoutIsTerminal {
		return l.forEachKey(ctx, rl, c, indicator, rows.write)
	}
	// On a terminal, erase the progress line before each row, and flush the row immediately.
	return l.forEachKey(ctx, rl, c, indicator, func(r row) (err error) {
		indicator.withProgressHidden(func() { err = cmp.Or(rows.write(r), rows.out.Flush()) })
		return err
	})
}

// writeTop writes the l.top keys with the highest usage. It keeps at most 2*l.top keys in memory.
func (l *listCommand) writeTop(ctx context.Context, rl *ratelimiter.RateLimiter, c console, rows *rowWriter) error {
	topRows := map[string]row{} // indexed by key, because SCAN may return a key twice
	sortRows := func() []row {
		return slices.SortedFunc(maps.Values(topRows), func(a, b row) int {
			return cmp.Or(cmp.Compare(mostUsedRule(b.Inspection).Used, mostUsedRule(a.Inspection).Used), strings.Compare(a.Key, b.Key))
		})
	}
	truncateToTop := func() {
		for _, r := range sortRows()[min(int(l.top), len(topRows)):] {
			delete(topRows, r.Key)
		}
	}
	indicator := startProgress(c.stderr, c.stderrIsTerminal)
	err := l.forEachKey(ctx, rl, c, indicator, func(r row) error {
		topRows[r.Key] = r
		if len(topRows) >= 2*int(l.top) {
			truncateToTop()
		}
		return nil
	})
	indicator.stop()
	if err != nil {
		return err
	}
	truncateToTop()
	for _, r := range sortRows() {
		if err := rows.write(r); err != nil {
			return err
		}
	}
	return nil
}

func (l *listCommand) printUnreadableNote(c console, key string) {
	l.unreadableCount++
	if l.unreadableCount <= maxUnreadableNotes {
		c.printNote("the stored value of %q cannot be read; reset clears it", key)
	}
}

func (l *listCommand) printNotes(c console, r reporter) {
	printModeNote(c, l.quota, r.entry)
	if !l.locked && l.plan == "" && len(r.entry.Plans) > 0 {
		c.printNote("keys with no assigned plan are shown under the quota's own rules; --plan selects a plan's rules")
	}
	if l.unreadableCount > maxUnreadableNotes {
		c.printNote("a total of %d keys cannot be read", l.unreadableCount)
	}
	switch {
	case l.matchedCount == 0 && l.locked:
		c.printNote("no key is locked out or blocked under the prefix %q", r.prefix)
	case l.matchedCount == 0:
		c.printNote("no key is in use under the prefix %q; if you expected some, check the prefix and the store", r.prefix)
	case !l.all && l.matchedCount > l.top:
		c.printNote("these are the top %d of %d keys; --top N or --all shows more", l.top, l.matchedCount)
	}
}
