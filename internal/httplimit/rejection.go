package httplimit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/munnerz/goautoneg"

	"github.com/ratelimiter/ratelimiter/internal/admission"
)

// SetRejectionHeaders sets the headers of a rejection that are independent of its body, so they also apply with
// OnDenied.
func SetRejectionHeaders(h http.Header, rejection admission.Rejection) {
	// Rate limit headers from an outer middleware would contradict the rejection.
	clearLimitHeaders(h)
	h.Set("Cache-Control", "no-store")
	if rejection.RetryAfter > 0 {
		h.Set("Retry-After", strconv.FormatInt(rejection.RetrySeconds(), 10))
	}
}

// Content types of a rejection body.
const (
	problemContentType = "application/problem+json"
	htmlContentType    = "text/html; charset=utf-8"
	textContentType    = "text/plain; charset=utf-8"
)

// htmlFormat takes the status code, the status text and the rejection's message, none of which needs escaping.
const htmlFormat = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>%[1]d %[2]s</title>
<body style="font: 1.125rem/1.5 system-ui, sans-serif; max-width: 30rem; margin: 20vh auto; padding: 0 1.5rem">
<h1>%[2]s</h1>
<p>%[3]s</p>
</body>
</html>
`

// WriteRejection writes the rejection's status, and a body in a content type that r accepts.
func WriteRejection(w http.ResponseWriter, r *http.Request, rejection admission.Rejection) {
	contentType, h := negotiateContentType(r.Header.Get("Accept")), w.Header()
	h.Set("Content-Type", contentType)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Add("Vary", "Accept")
	h.Del("Content-Length")
	w.WriteHeader(rejection.Status)
	// A write fails only if the client has disconnected.
	switch contentType {
	case problemContentType:
		_ = json.NewEncoder(w).Encode(newProblem(rejection))
	case htmlContentType:
		_, _ = fmt.Fprintf(w, htmlFormat, rejection.Status, http.StatusText(rejection.Status), rejection.Message())
	default:
		_, _ = fmt.Fprintf(w, "%d %s. %s\n", rejection.Status, http.StatusText(rejection.Status), rejection.Message())
	}
}

// problem is an RFC 9457 problem details object.
type problem struct {
	Type             string         `json:"type"`
	Title            string         `json:"title"`
	Status           int            `json:"status"`
	Detail           string         `json:"detail"`
	Code             admission.Code `json:"code"`
	ViolatedPolicies []string       `json:"violated-policies,omitempty"`
}

func newProblem(rejection admission.Rejection) problem {
	p := problem{Type: "about:blank", Title: http.StatusText(rejection.Status), Status: rejection.Status, Detail: rejection.Message(), Code: rejection.Code}
	if rejection.Status == http.StatusTooManyRequests {
		p.Type = "https://iana.org/assignments/http-problem-types#quota-exceeded"
		p.ViolatedPolicies = []string{cmp.Or(rejection.Quota, defaultPolicyName)}
	}
	return p
}

// negotiateContentType selects problem JSON if the Accept value prefers JSON, HTML if it prefers HTML, and plain text
// otherwise.
func negotiateContentType(accept string) (contentType string) {
	const maxAcceptLength = 512
	contentType, bestQuality := textContentType, 0.0
	// ParseAccept sorts a concrete type before a wildcard, even if the wildcard has a higher quality value.
	for _, a := range goautoneg.ParseAccept(strings.ToLower(accept[:min(len(accept), maxAcceptLength)])) {
		acceptsJSON := a.Type == "application" && (a.SubType == "*" || strings.HasSuffix(a.SubType, "json"))
		acceptsText := a.Type == "*" || a.Type == "text" && (a.SubType == "plain" || a.SubType == "*")
		switch {
		case a.Q <= bestQuality:
		case acceptsJSON:
			contentType, bestQuality = problemContentType, a.Q
		case a.Type == "text" && a.SubType == "html":
			contentType, bestQuality = htmlContentType, a.Q
		case acceptsText:
			contentType, bestQuality = textContentType, a.Q
		}
	}
	return contentType
}
