package retryafter

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/duration"
)

// A rejection body is short and arrives with its headers, so a body that exceeds either limit is assumed not to be
// one.
const (
	maxPeekBytes = 16 << 10
	peekTimeout  = time.Second
)

// vendorBody contains the JSON fields in which vendors specify a delay.
type vendorBody struct {
	RetryAfter   float64 `json:"retry_after"`    // Discord
	RetryAfterMs float64 `json:"retry_after_ms"` // Matrix
	Parameters   struct {
		RetryAfter float64 `json:"retry_after"` // Telegram
	}
	Message string // GitHub
	Error   struct {
		Message string                        // OpenAI
		Details []struct{ RetryDelay string } // Google
	}

	// Shopify's GraphQL
	Errors     []struct{ Extensions struct{ Code string } }
	Extensions struct {
		Cost struct {
			RequestedQueryCost float64
			ThrottleStatus     struct{ CurrentlyAvailable, RestoreRate float64 }
		}
	}
}

// readBodyDelay returns the delay in the JSON body of a 429, a 403 or a GraphQL response, which rejects with status
// 200.
func readBodyDelay(resp *http.Response) time.Duration {
	mediaType := strings.TrimSpace(cutFirstItem(strings.ToLower(resp.Header.Get("Content-Type"))))
	isJSON := mediaType == "application/json" || strings.HasSuffix(mediaType, "+json")
	if !isJSON || resp.Body == nil || resp.ContentLength > maxPeekBytes {
		return 0
	}
	isGraphQL := resp.Request != nil && resp.Request.URL != nil && strings.Contains(resp.Request.URL.Path, "graphql")
	switch {
	case resp.StatusCode == http.StatusTooManyRequests, resp.StatusCode == http.StatusForbidden:
		return peekJSON(resp).computeRejectionDelay()
	case resp.StatusCode == http.StatusOK && isGraphQL:
		return peekJSON(resp).computeThrottleDelay()
	}
	return 0
}

var tryAgainPattern = regexp.MustCompile(`try again in ((\d+(\.\d+)?(ms|s|m|h))+)\b`)

func (b vendorBody) computeRejectionDelay() time.Duration {
	delay := fromSeconds(max(b.RetryAfter, b.RetryAfterMs/1000, b.Parameters.RetryAfter))
	for _, detail := range b.Error.Details {
		detailDelay, _ := duration.Parse(detail.RetryDelay)
		delay = max(delay, detailDelay)
	}
	if match := tryAgainPattern.FindStringSubmatch(b.Error.Message); match != nil {
		messageDelay, _ := duration.Parse(match[1])
		delay = max(delay, messageDelay)
	}
	if strings.Contains(b.Message, "secondary rate limit") {
		delay = max(delay, gitHubSecondaryLimitDelay)
	}
	return max(delay, b.computeThrottleDelay())
}

// computeThrottleDelay returns the delay until Shopify's bucket has enough points for a throttled query.
func (b vendorBody) computeThrottleDelay() time.Duration {
	cost, bucket := b.Extensions.Cost.RequestedQueryCost, b.Extensions.Cost.ThrottleStatus
	for _, e := range b.Errors {
		if e.Extensions.Code == "THROTTLED" && bucket.RestoreRate > 0 {
			return fromSeconds((cost - bucket.CurrentlyAvailable) / bucket.RestoreRate)
		}
	}
	return 0
}

// peekJSON decodes the start of resp.Body on a best-effort basis, and replaces resp.Body so that it can still be read
// in full.
func peekJSON(resp *http.Response) (body vendorBody) {
	peeked := newPeekedBody(resp.Body)
	resp.Body = peeked
	select {
	case <-peeked.ready:
	case <-time.After(peekTimeout):
		return body
	}
	var text io.Reader = bytes.NewReader(peeked.prefix)
	if resp.Header.Get("Content-Encoding") == "gzip" { // net/http does not decompress if the caller set Accept-Encoding
		decompressed, err := gzip.NewReader(text)
		if err != nil {
			return body
		}
		text = io.LimitReader(decompressed, maxPeekBytes)
	}
	_ = json.NewDecoder(text).Decode(&body) // a field with a mismatched type is skipped, and the others are decoded
	return body
}

// peekedBody returns the same bytes and errors as the body that it wraps. Its prefix is read on another goroutine, so
// that a stalled body blocks only callers of Read. Close ends that goroutine.
type peekedBody struct {
	io.Closer
	ready  chan struct{} // closed after prefix and reader are set
	prefix []byte
	reader io.Reader
}

func newPeekedBody(body io.ReadCloser) *peekedBody {
	p := &peekedBody{Closer: body, ready: make(chan struct{})}
	go func() {
		defer close(p.ready)
		var rest io.Reader = body
		prefix, err := io.ReadAll(io.LimitReader(body, maxPeekBytes))
		if err != nil {
			rest = errorReader{err}
		}
		p.prefix, p.reader = prefix, io.MultiReader(bytes.NewReader(prefix), rest)
	}()
	return p
}

func (p *peekedBody) Read(buf []byte) (int, error) {
	<-p.ready
	return p.reader.Read(buf)
}

type errorReader struct{ err error }

func (r errorReader) Read([]byte) (int, error) { return 0, r.err }
