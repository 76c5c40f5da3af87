package httplimit

import (
	"math"
	"net/http"
	"strconv"
	"time"
)

// grpcTimeoutUnits maps the suffix of a Grpc-Timeout value to its unit.
var grpcTimeoutUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second, 'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

// parseRPCTimeout returns the timeout that a Connect or gRPC client set in h, if any. A server applies only the header
// of its own protocol, so if both are present it returns the shorter timeout.
func parseRPCTimeout(h http.Header) (timeout time.Duration, found bool) {
	timeout = math.MaxInt64
	applyIfShorter := func(digits string, unit time.Duration) {
		n, err := strconv.ParseInt(digits, 10, 64)
		if err == nil && unit > 0 && n <= int64(timeout/unit) {
			timeout, found = time.Duration(max(n, 0))*unit, true
		}
	}
	if text := h.Get("Connect-Timeout-Ms"); text != "" {
		applyIfShorter(text, time.Millisecond)
	}
	if text := h.Get("Grpc-Timeout"); text != "" {
		last := len(text) - 1
		applyIfShorter(text[:last], grpcTimeoutUnits[text[last]])
	}
	return timeout, found
}
