package retryafter

import (
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/duration"
)

// maxDelay is the maximum duration for which a quota can block a key.
const maxDelay = algo.MaxDuration * time.Millisecond

// minUnixSeconds is the threshold between delays and Unix times. As a delay it is 16 years; as a Unix time it is in
// 1985.
const minUnixSeconds = 5e8

// parseRetryAfter parses seconds, a duration or a date. It returns a value <= 0 if value is invalid.
func parseRetryAfter(value string, sentAt time.Time) time.Duration {
	n, isNumber := parseNumber(cutFirstItem(value))
	// Some servers send a Unix time. A number that is not within maxDelay of sentAt is treated as a delay.
	if isNumber && computeDelayUntil(n, sentAt).Abs() >= maxDelay {
		return fromSeconds(n)
	}
	return parseReset(value, sentAt)
}

// parseReset parses seconds, a Unix time, a duration such as 6m0s, or a date. It returns a value <= 0 if value is
// invalid.
func parseReset(value string, sentAt time.Time) time.Duration {
	n, isNumber := parseNumber(cutFirstItem(value))
	if isNumber && n < minUnixSeconds {
		return fromSeconds(n)
	}
	if isNumber {
		return computeDelayUntil(n, sentAt)
	}
	if date, ok := parseDate(value); ok {
		return date.Sub(sentAt)
	}
	delay, _ := duration.Parse(value)
	return delay
}

// computeDelayUntil returns the delay from sentAt to n, a Unix time in seconds, milliseconds, microseconds or
// nanoseconds.
func computeDelayUntil(n float64, sentAt time.Time) time.Duration {
	for range 3 {
		if n >= 1000*minUnixSeconds {
			n /= 1000
		}
	}
	return fromSeconds(n - float64(sentAt.UnixMilli())/1000)
}

// fromSeconds converts n seconds to a Duration, rounded to a millisecond and clamped to ±maxDelay.
func fromSeconds(n float64) time.Duration {
	n = min(max(n, -maxDelay.Seconds()), maxDelay.Seconds())
	return time.Duration(math.Round(n*1000)) * time.Millisecond
}

// cutFirstItem returns value without its parameters ("0;w=60") and without the duplicates that proxies append ("30,
// 30").
func cutFirstItem(value string) string {
	if i := strings.IndexAny(value, ",;"); i >= 0 {
		return value[:i]
	}
	return value
}

// isZero reports whether count is 0. It is false for a negative count, because servers send -1 for "unlimited".
func isZero(count string) bool {
	n, ok := parseNumber(cutFirstItem(count))
	return ok && n == 0
}

var decimalPattern = regexp.MustCompile(`^(\d{1,64}(\.\d{0,64})?|\.\d{1,64})$`)

// parseNumber parses an unsigned decimal with no exponent, so the result is never negative, infinite or NaN.
func parseNumber(text string) (float64, bool) {
	text = strings.TrimSpace(text)
	if !decimalPattern.MatchString(text) {
		return 0, false
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil
}

// dateLayouts are the three HTTP date formats, followed by non-standard formats that servers send.
var dateLayouts = []string{
	http.TimeFormat, time.RFC850, time.ANSIC,
	time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05 Z0700", "2006-01-02 15:04:05 UTC",
	"Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 UTC", "Mon, 2 Jan 2006 15:04:05 Z0700",
}

func parseDate(text string) (time.Time, bool) {
	text = strings.TrimSpace(text)
	if text == "" {
		return time.Time{}, false
	}
	for _, layout := range dateLayouts {
		if date, err := time.Parse(layout, text); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}
