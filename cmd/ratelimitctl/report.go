package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/ratelimiter/ratelimiter"
)

// reporter formats the keys of one quota as text or JSON.
type reporter struct {
	quota, plan, prefix string
	entry               ratelimiter.QuotaEntry
}

func (t *target) newReporter(rl *ratelimiter.RateLimiter) reporter {
	return reporter{t.quota, t.plan, keyPrefix(rl), rl.Config().Quotas[t.quota]}
}

// withPlan returns a copy of r for keys that were read under plan.
func (r reporter) withPlan(plan string) reporter {
	r.plan = plan
	return r
}

// planForKey returns the plan whose rules apply to key, or "" for the quota's own rules.
func (r reporter) planForKey(key string) string { return cmp.Or(r.entry.Assign[key], r.plan) }

type keyReport struct {
	Key string `json:"key"`
	// KeyBase64 is set if the key is not valid UTF-8, which a JSON string cannot represent.
	KeyBase64 []byte `json:"key_base64,omitzero"`
}

func newKeyReport(key string) keyReport {
	if utf8.ValidString(key) {
		return keyReport{Key: key}
	}
	return keyReport{key, []byte(key)}
}

type quotaReport struct {
	Quota string `json:"quota"`
	keyReport
	Plan         string       `json:"plan,omitzero"`
	Prefix       string       `json:"prefix"`
	Passes       bool         `json:"passes"`
	RetryAfterMS int64        `json:"retry_after_ms"`
	BlockedForMS int64        `json:"blocked_for_ms"`
	Rules        []ruleReport `json:"rules"`
}

type ruleReport struct {
	fileRule
	Used        int64 `json:"used"`
	Remaining   int64 `json:"remaining"`
	ResetInMS   int64 `json:"reset_in_ms"`
	LockedForMS int64 `json:"locked_for_ms"`
}

func (r reporter) buildReport(key string, state ratelimiter.Inspection) quotaReport {
	report := quotaReport{
		Quota: r.quota, keyReport: newKeyReport(key), Plan: r.planForKey(key), Prefix: r.prefix, Passes: state.RetryAfter == 0,
		RetryAfterMS: state.RetryAfter.Milliseconds(), BlockedForMS: state.BlockedFor.Milliseconds(),
	}
	for _, u := range state.Rules {
		report.Rules = append(report.Rules, ruleReport{toFileRule(u.Rule), u.Used, u.Remaining, u.ResetIn.Milliseconds(), u.LockedFor.Milliseconds()})
	}
	return report
}

func (r reporter) print(w io.Writer, key string, state ratelimiter.Inspection) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "quota\t%q\nkey\t%q\n", r.quota, key)
	if plan := r.planForKey(key); plan != "" {
		fmt.Fprintf(table, "plan\t%q\n", plan)
	}
	fmt.Fprintf(table, "prefix\t%q\n", r.prefix)
	if state.BlockedFor > 0 {
		fmt.Fprintf(table, "blocked\tfor %s\n", formatDuration(state.BlockedFor))
	}
	switch {
	case state.RetryAfter == 0:
		fmt.Fprint(table, "passes\tnow\n")
	case isConcurrencyQuota(state) && state.BlockedFor == 0 && remainingLockout(state) == 0:
		fmt.Fprint(table, "passes\twhen a permit is released\n")
	default:
		fmt.Fprintf(table, "passes\tin %s, at %s\n", formatDuration(state.RetryAfter), formatTimeAfter(state.RetryAfter))
	}
	fmt.Fprint(table, "\nRULE\tUSED\tREMAINING\tRESETS IN\tLOCKED FOR\n")
	for _, u := range state.Rules {
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\n", formatRule(u.Rule), u.Used, u.Remaining, formatDuration(u.ResetIn), formatDuration(u.LockedFor))
	}
	return table.Flush()
}

func formatRule(rule ratelimiter.Rule) string {
	var text string
	switch rule.Algorithm {
	case ratelimiter.Calendar:
		text = fmt.Sprintf("calendar %d per %v in %s", rule.Limit, rule.Period, cmp.Or(rule.Zone, "UTC"))
	case ratelimiter.Concurrency:
		text = fmt.Sprintf("concurrency %d at once", rule.Limit)
	default:
		text = fmt.Sprintf("%v %d per %v", rule.Algorithm, rule.Limit, rule.Window)
	}
	if !rule.Anchor.IsZero() {
		text += ", from " + rule.Anchor.Format(time.RFC3339)
	}
	if rule.Burst > 0 {
		text += fmt.Sprintf(", burst %d", rule.Burst)
	}
	if rule.Lockout > 0 {
		text += fmt.Sprintf(", lockout %v", rule.Lockout)
	}
	if rule.MaxLockout > 0 {
		text += fmt.Sprintf(" up to %v", rule.MaxLockout)
	}
	return text
}

// formatDuration formats d for display: "-" for 0, and with less precision for larger values.
func formatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d == 0:
		return "-"
	case d < time.Minute:
		return d.String()
	case d < 2*day:
		return d.Round(time.Second).String()
	}
	d = d.Round(time.Hour)
	return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
}

// formatTimeAfter formats the current time plus d in UTC, rounded up to a whole second.
func formatTimeAfter(d time.Duration) string {
	return time.Now().Add(d + time.Second - 1).UTC().Format(time.RFC3339)
}

// mostUsedRule returns the rule with the highest Used. On a tie, it returns the one with the lowest Remaining.
func mostUsedRule(state ratelimiter.Inspection) ratelimiter.RuleUsage {
	return slices.MaxFunc(state.Rules, func(a, b ratelimiter.RuleUsage) int {
		return cmp.Or(cmp.Compare(a.Used, b.Used), cmp.Compare(b.Remaining, a.Remaining))
	})
}

// remainingLockout returns the time until all of the key's lockouts have expired.
func remainingLockout(state ratelimiter.Inspection) (longest time.Duration) {
	for _, u := range state.Rules {
		longest = max(longest, u.LockedFor)
	}
	return longest
}
