package ratelimiter

import "github.com/ratelimiter/ratelimiter/internal/httplimit"

// HeaderStyle selects the response headers that report a client's limit. The zero value sends none. Nested middleware
// with the same style reports the most restrictive limit. A quota that has a lockout, or is not enforced, sends no
// headers in any style.
type HeaderStyle uint8

const (
	// HeadersDraft10 sends RateLimit and RateLimit-Policy, as in
	// draft-ietf-httpapi-ratelimit-headers-10.
	HeadersDraft10 = HeaderStyle(httplimit.Draft10)
	// HeadersDraft6 sends RateLimit-Limit, -Remaining and -Reset. Reset is in seconds from now.
	HeadersDraft6 = HeaderStyle(httplimit.Draft6)
	// HeadersXRateLimit sends X-RateLimit-Limit, -Remaining and -Reset. Reset is a Unix time.
	HeadersXRateLimit = HeaderStyle(httplimit.XRateLimit)
)
