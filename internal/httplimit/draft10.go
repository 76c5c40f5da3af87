package httplimit

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// defaultPolicyName is the policy name of a limit that is not a quota, and so has no name.
const defaultPolicyName = "default"

// formatDraft10 returns the values of RateLimit, for the most restrictive rule, and RateLimit-Policy, which lists
// every rule.
func formatDraft10(v engine.ChargeView) (state, policy string) {
	op, out := v.Request.AppliedOp(v.Outcome), v.Outcome
	rules := []algo.Rule{{Limit: out.Limit, Window: op.Window}}
	if v.Request.Quota != nil {
		rules = op.Rules.Rules
	}
	policies := make([]string, len(rules))
	for i := range rules {
		policies[i] = quoteString(formatPolicyName(v.Request.Quota, i)) + formatPolicyParameters(&rules[i], out)
	}

	state = fmt.Sprintf("%s;r=%d", quoteString(formatPolicyName(v.Request.Quota, int(out.Rule))), min(out.Remaining, maxFieldInteger))
	// An allowed Concurrency call has no reset, because the time at which a permit is released is unknown.
	if !out.Allowed || rules[out.Rule].Algorithm != algo.Concurrency {
		state += ";t=" + strconv.FormatInt(ceilSeconds(computeResetMillis(v)), 10)
	}
	return state, strings.Join(policies, ", ")
}

func formatPolicyParameters(rule *algo.Rule, out *engine.Outcome) string {
	window := rule.Window
	switch rule.Algorithm {
	case algo.Concurrency:
		return fmt.Sprintf(`;q=%d;qu="concurrent-requests"`, rule.Limit)
	case algo.Calendar:
		start, end := rule.Schedule.Bounds(estimateDecisionTime(out))
		window = end - start
	default:
	}
	quota, seconds := scaleToWholeSeconds(min(rule.Limit, maxFieldInteger), window)
	return fmt.Sprintf(";q=%d;w=%d", min(quota, maxFieldInteger), seconds)
}

// scaleToWholeSeconds converts a rate to a window of whole seconds, as the draft requires, and rounds the quota down:
// 10 per 100 ms becomes 100 per 1 s, and 10 per 1.5 s becomes 13 per 2 s.
func scaleToWholeSeconds(limit, windowMillis int64) (quota, seconds int64) {
	seconds = ceilSeconds(windowMillis)
	high, low := bits.Mul64(uint64(limit), uint64(seconds*1000))
	scaled, _ := bits.Div64(high, low, uint64(windowMillis)) // at most 1000 times the limit, so it cannot overflow
	return int64(scaled), seconds
}

// formatPolicyName returns the name of q's rule at ruleIndex. It percent-encodes bytes outside printable ASCII, which
// a structured field cannot contain.
func formatPolicyName(q *engine.Quota, ruleIndex int) string {
	if q == nil {
		return defaultPolicyName
	}
	var name strings.Builder
	for _, c := range []byte(q.Name) {
		if c < ' ' || c > '~' {
			fmt.Fprintf(&name, "%%%02X", c)
		} else {
			name.WriteByte(c)
		}
	}
	if len(q.Rules.Rules) > 1 {
		name.WriteString("-" + strconv.Itoa(ruleIndex+1))
	}
	return name.String()
}

// quoteString encodes a structured field string. For printable ASCII, that encoding equals Go's quoting.
func quoteString(printableASCII string) string { return strconv.Quote(printableASCII) }

// ViolatedPolicy returns the name of the limit that denied v, consistent with the name in the style's headers.
func (style Style) ViolatedPolicy(v engine.ChargeView) string {
	listedInHeaders := style == Draft10 && Reportable(v)
	if listedInHeaders || v.Request.Quota == nil {
		return formatPolicyName(v.Request.Quota, int(v.Outcome.Rule))
	}
	return v.Request.Quota.Name
}
