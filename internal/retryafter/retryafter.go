// Package retryafter reads the delay that an HTTP response requests, from its headers or its body.
package retryafter

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// Non-standard status codes that servers use for rate limits. net/http has no constants for them.
const (
	statusEnhanceYourCalm        = 420
	statusBandwidthLimitExceeded = 509
	statusOverloaded             = 529
)

// RetryDelay returns the retry delay that resp requests, from 0 to 366 days. In order of precedence, it uses a
// rejection's Retry-After, the reset of an exhausted window, the body, and a vendor's default. It may replace
// resp.Body with a reader of the same content.
func RetryDelay(resp *http.Response, now time.Time) time.Duration {
	h := responseHead{status: resp.StatusCode, header: resp.Header, sentAt: now}
	if date, ok := parseDate(resp.Header.Get("Date")); ok {
		h.sentAt = date
	}
	delay := h.readRetryAfter()
	if delay <= 0 {
		delay = max(h.readExhaustedWindows(), h.readExhaustedPolicies(), h.readShopifyCallLimit())
	}
	if delay <= 0 {
		delay = readBodyDelay(resp)
	}
	if delay <= 0 {
		delay = h.inferVendorDelay()
	}
	// Part of a cached response's delay has already elapsed, so subtract its Age.
	age, _ := parseNumber(resp.Header.Get("Age"))
	return max(min(delay, maxDelay)-fromSeconds(age), 0)
}

// responseHead is a response without its body.
type responseHead struct {
	status int
	header http.Header
	// sentAt is the Date header if there is one, or else the local time. Absolute times in the response are relative
	// to it, because the local clock may be skewed.
	sentAt time.Time
}

// readRetryAfter parses Retry-After and its variants, if the status can indicate a rate limit or overload. With other
// statuses the header applies to one resource, such as a job to poll after a 202.
func (h responseHead) readRetryAfter() time.Duration {
	switch h.status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable, statusOverloaded, statusEnhanceYourCalm, statusBandwidthLimitExceeded,
		http.StatusForbidden, // GitHub
		http.StatusTeapot:    // Binance
	default:
		return 0
	}
	for _, name := range []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		if millis, _ := parseNumber(h.header.Get(name)); millis > 0 {
			return fromSeconds(millis / 1000)
		}
	}
	for _, name := range []string{"Retry-After", "X-Retry-After", "X-Ratelimit-Retry-After", "X-Rate-Limit-Retry-After-Seconds"} {
		var maxValue time.Duration
		for _, value := range h.header[name] {
			maxValue = max(maxValue, parseRetryAfter(value, h.sentAt))
		}
		if maxValue > 0 {
			return maxValue
		}
	}
	return 0
}

// resetWordPattern matches the part of a reset header's name that is "Remaining" in the paired header.
var resetWordPattern = regexp.MustCompile(`Reset(-After|-In|-At|-Time|time)?\b`)

// resetUnitPattern matches the unit suffix of a reset header's name.
var resetUnitPattern = regexp.MustCompile(`-(Ms|Millis|Milliseconds|Sec|Secs|Seconds)$`)

// readExhaustedWindows returns the delay until every window with 0 remaining has reset.
//
// Header names vary by server, but nearly all form pairs that differ by one word: X-Ratelimit-Reset and
// X-Ratelimit-Remaining, X-Ratelimit-Reset-Tokens and X-Ratelimit-Remaining-Tokens, Anthropic-Ratelimit-Requests-Reset
// and so on.
func (h responseHead) readExhaustedWindows() time.Duration {
	var latest, earliestUnpaired time.Duration
	for name := range h.header {
		isLimitHeader := strings.Contains(name, "Ratelimit") || strings.Contains(name, "Rate-Limit")
		if !isLimitHeader || !strings.Contains(name, "Reset") {
			continue
		}
		if h.header.Get(name+"-After") != "" {
			continue // Discord sends both, and the -After header is independent of clock skew
		}
		delay, remaining := h.readReset(name), h.findRemaining(name)
		unpaired := remaining == "" && delay > 0
		switch {
		case isZero(remaining):
			latest = max(latest, delay)
		case unpaired && (earliestUnpaired == 0 || delay < earliestUnpaired):
			earliestUnpaired = delay
		}
	}
	// Some servers send only a reset header, and only with a rejection.
	if latest == 0 && h.status == http.StatusTooManyRequests {
		return earliestUnpaired
	}
	return latest
}

// readReset parses the value of the named reset header. A number is in milliseconds if name has such a suffix.
func (h responseHead) readReset(name string) time.Duration {
	value := h.header.Get(name)
	inMillis := strings.HasPrefix(resetUnitPattern.FindString(name), "-M")
	n, isNumber := parseNumber(cutFirstItem(value))
	if inMillis && isNumber && n < 1000*minUnixSeconds {
		return fromSeconds(n / 1000)
	}
	return parseReset(value, h.sentAt)
}

// findRemaining returns the value of the remaining header that is paired with resetName, or "" if there is none.
func (h responseHead) findRemaining(resetName string) string {
	remainingName := resetWordPattern.ReplaceAllLiteralString(resetName, "Remaining")
	return cmp.Or(h.header.Get(remainingName), h.header.Get(resetUnitPattern.ReplaceAllLiteralString(remainingName, "")))
}

var quotedStringPattern = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// readExhaustedPolicies is readExhaustedWindows for the RateLimit header of the IETF drafts:
// `"burst";r=0;t=5, "day";r=9;t=600`, or in revision 7 `limit=10, remaining=0, reset=5`.
func (h responseHead) readExhaustedPolicies() (latest time.Duration) {
	for _, line := range h.header["Ratelimit"] {
		line = quotedStringPattern.ReplaceAllLiteralString(line, "") // a quoted policy name may contain separators
		latest = max(latest, h.readExhaustedPolicy(line, ",", "remaining", "reset"))
		for policy := range strings.SplitSeq(line, ",") {
			latest = max(latest, h.readExhaustedPolicy(policy, ";", "r", "t"))
		}
	}
	return latest
}

func (h responseHead) readExhaustedPolicy(text, separator, remainingName, resetName string) time.Duration {
	var remaining, reset string
	for parameter := range strings.SplitSeq(text, separator) {
		name, value, _ := strings.Cut(strings.TrimSpace(parameter), "=")
		switch name {
		case remainingName:
			remaining = value
		case resetName:
			reset = value
		}
	}
	if !isZero(remaining) {
		return 0
	}
	return parseReset(reset, h.sentAt)
}

// readShopifyCallLimit parses a value such as "40/40". If the bucket is full, it returns the delay until one more call
// is allowed.
func (h responseHead) readShopifyCallLimit() time.Duration {
	const secondsToDrain = 20 // for every bucket size: 40 at 2 per second, 400 at 20 per second
	usedText, sizeText, _ := strings.Cut(h.header.Get("X-Shopify-Shop-Api-Call-Limit"), "/")
	used, _ := parseNumber(usedText)
	size, _ := parseNumber(sizeText)
	if size < 1 || used < size {
		return 0
	}
	return fromSeconds(secondsToDrain / size)
}

// gitHubSecondaryLimitDelay is the delay that GitHub's docs require after a secondary rate limit response that
// specifies none.
const gitHubSecondaryLimitDelay = time.Minute

// inferVendorDelay returns a default delay for vendors whose 429 indicates a rate limit but specifies no delay.
func (h responseHead) inferVendorDelay() time.Duration {
	switch {
	case h.status != http.StatusTooManyRequests:
		return 0
	case h.header.Get("Stripe-Rate-Limited-Reason") != "": // without this header, the 429 is a lock timeout
		return time.Second // Stripe's limits are per second
	case h.header.Get("X-Github-Request-Id") != "":
		return gitHubSecondaryLimitDelay
	}
	return 0
}
