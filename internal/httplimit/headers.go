package httplimit

import (
	"context"
	"net/http"
	"strconv"
	"time"
	"unsafe"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// Style is a format of rate limit response headers.
type Style uint8

// Header styles.
const (
	NoHeaders Style = iota
	Draft10
	Draft6
	XRateLimit
)

// maxFieldInteger is the largest integer in a structured field.
const maxFieldInteger = 999_999_999_999_999

// headerNames are in net/http's canonical form, so that they can index an http.Header directly.
var headerNames = [...]struct{ limit, remaining, reset string }{
	Draft10:    {limit: "Ratelimit-Policy", remaining: "Ratelimit"},
	Draft6:     {"Ratelimit-Limit", "Ratelimit-Remaining", "Ratelimit-Reset"},
	XRateLimit: {"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"},
}

func clearLimitHeaders(h http.Header) {
	for _, names := range headerNames[Draft10:] {
		delete(h, names.limit)
		delete(h, names.remaining)
		delete(h, names.reset)
	}
}

// Reportable reports whether v's limit and remaining units may be sent to the client. An uncounted call has none, and
// under a lockout they would let a brute-force attacker stay just below the threshold.
func Reportable(v engine.ChargeView) bool {
	q := v.Request.Quota
	counted := v.Outcome.CountedIn != engine.NoStore || !v.Outcome.Allowed
	return counted && (q == nil || q.Mode == engine.Enforce && q.Rules.LongestLockout() == 0)
}

// Set writes v's rate limit headers to h, and reports whether it did. It writes nothing if v is not [Reportable], or
// if an outer middleware has written a limit that is at least as restrictive.
func (style Style) Set(ctx context.Context, h http.Header, v engine.ChargeView) bool {
	if style == NoHeaders || !Reportable(v) {
		return false
	}
	names, out := &headerNames[style], v.Outcome
	outer := h[names.remaining]
	if len(outer) > 0 && style.countOuterRemainingRequests(ctx, outer[0]) <= out.Remaining/v.Request.Op.N {
		return false
	}
	if style == Draft10 {
		state, policy := formatDraft10(v)
		h[names.remaining], h[names.limit] = []string{state}, []string{policy}
		return true
	}
	reset := computeResetMillis(v)
	if style == XRateLimit {
		reset = toUnixResetMillis(v, reset)
	}

	// The three strings and their slices share one allocation, which is not modified after Set returns.
	storage := new(struct {
		values [3]string
		digits [32]byte
	})
	buf := strconv.AppendInt(storage.digits[:0], min(out.Limit, maxFieldInteger), 10)
	limitEnd := len(buf)
	buf = strconv.AppendInt(buf, min(out.Remaining, maxFieldInteger), 10)
	remainingEnd := len(buf)
	buf = strconv.AppendInt(buf, ceilSeconds(reset), 10)
	text, values := unsafe.String(&buf[0], len(buf)), &storage.values
	values[0], values[1], values[2] = text[:limitEnd], text[limitEnd:remainingEnd], text[remainingEnd:]
	h[names.limit], h[names.remaining], h[names.reset] = values[0:1:1], values[1:2:2], values[2:3:3]
	return true
}

// computeResetMillis returns the delay for a reset header: the milliseconds until more units are available or, for a
// denial, until a retry is allowed.
func computeResetMillis(v engine.ChargeView) int64 {
	switch {
	case !v.Outcome.Allowed:
		return max(v.Outcome.RetryAfter, 1)
	case v.Request.Quota != nil:
		return v.NextAvailableIn
	}
	return v.Outcome.ResetIn
}

// estimateDecisionTime returns the time of the decision, or a slightly later one, in Unix milliseconds.
func estimateDecisionTime(out *engine.Outcome) int64 {
	if out.CountedIn == engine.Memory {
		return out.At
	}
	return time.Now().UnixMilli()
}

// toUnixResetMillis converts a delay that starts at the decision to a time in Unix milliseconds.
func toUnixResetMillis(v engine.ChargeView, delayMillis int64) int64 {
	now := estimateDecisionTime(v.Outcome)
	if v.Request.Quota == nil {
		return now + delayMillis
	}
	rule := &v.Request.Op.Rules.Rules[v.Outcome.Rule]
	if rule.Algorithm != algo.Calendar {
		return now + delayMillis
	}
	// The store's reply latency must not move the end of a period, such as midnight, to the next second.
	_, end := rule.Schedule.Bounds(now)
	if overshoot := now + delayMillis - end; 0 < overshoot && overshoot < 1000 {
		return end
	}
	return now + delayMillis
}

func ceilSeconds(millis int64) int64 { return (millis + 999) / 1000 }
