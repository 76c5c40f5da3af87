package main

import (
	"bufio"
	"fmt"

	"github.com/ratelimiter/ratelimiter"
)

// row is one key in the output of the list command.
type row struct {
	ratelimiter.KeyUsage
	plan string // the plan under which the key was read; "" is the quota's own rules
}

// rowWriter writes one line for each key. The columns have fixed widths and the key is last, so rows can be streamed.
type rowWriter struct {
	reporter
	out                 *bufio.Writer
	json, headerWritten bool
}

func (w *rowWriter) write(r row) error {
	reporter := w.withPlan(r.plan)
	if w.json {
		return writeJSON(w.out, reporter.buildReport(r.Key, r.Inspection), oneLine)
	}
	const columns = "%10v  %10v  %-10v  %-10v  %-11v  %v\n"
	if !w.headerWritten {
		fmt.Fprintf(w.out, columns, "USED", "REMAINING", "RESETS IN", "LOCKED FOR", "BLOCKED FOR", "KEY")
		w.headerWritten = true
	}
	rule, key := mostUsedRule(r.Inspection), fmt.Sprintf("%q", r.Key)
	if plan := reporter.planForKey(r.Key); plan != "" {
		key += fmt.Sprintf(" on %q", plan)
	}
	_, err := fmt.Fprintf(w.out, columns, rule.Used, rule.Remaining, formatDuration(rule.ResetIn), formatDuration(remainingLockout(r.Inspection)), formatDuration(r.BlockedFor), key)
	return err
}
