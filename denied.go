package ratelimiter

import (
	"net/http"

	"github.com/ratelimiter/ratelimiter/internal/admission"
	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/httplimit"
)

// WriteDenied writes the response that the middleware sends for a denied or failed call:
//
//   - 429 for a denial, with Retry-After in whole seconds, rounded up;
//   - 429 with no Retry-After for [ErrCostTooHigh];
//   - 400 for [ErrInvalidKey];
//   - 500 for a [Reserve] with no charges, or with a charge whose Quota is nil or whose N is below 1;
//   - 503 with Retry-After: 1 for any other error.
//
// The Accept header selects the body: RFC 9457 problem details, HTML or plain text.
// Problem details include a code for the cause and, in a 429, the quota's name. No body
// contains data from the request or text from err.
func WriteDenied(w http.ResponseWriter, r *http.Request, res Result, err error) {
	rejection := admission.NewRejection(res.Quota, algo.Reason(res.Reason), res.RetryAfter, err)
	httplimit.SetRejectionHeaders(w.Header(), rejection)
	httplimit.WriteRejection(w, r, rejection)
}
