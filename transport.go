package ratelimiter

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/admission"
	"github.com/ratelimiter/ratelimiter/internal/retryafter"
)

// Transport is an [http.RoundTripper] that throttles the outbound requests of all replicas with one quota. When a
// response requests a retry delay, every replica pauses requests for that key. The response is returned unchanged, and
// no request is retried.
//
// Under a [Concurrency] quota, a request holds its permits until the response body is closed.
type Transport struct {
	Quota *Quota
	// KeyFunc returns a request's key. The default is the URL's host, including any port.
	KeyFunc func(*http.Request) string
	// Cost returns a request's cost in units or permits, which must be at least 1. The default is 1.
	Cost func(*http.Request) int64
	// Base sends the requests. The default is [http.DefaultTransport].
	Base http.RoundTripper
	// Pause returns how long to pause after a response. The default is [RetryDelay]. If it reads the body, it must
	// replace the body with one that has the same content.
	Pause func(*http.Response) time.Duration
	// MaxPause is the maximum duration of a pause. The default is one hour.
	MaxPause time.Duration
}

// RetryDelay returns the retry delay that resp requests, at most 366 days, or 0 if it requests none. It reads
// Retry-After and its variants from a rejection, and the reset time of an exhausted limit from a response with any
// status. It supports the header formats of this package, GitHub, OpenAI, Anthropic, Discord, Shopify and many others.
//
// If the headers specify no delay, it reads the JSON body of a 429, a 403 or a GraphQL response, for at most one
// second. It then replaces resp.Body with a reader that still returns the whole body.
func RetryDelay(resp *http.Response) time.Duration {
	if resp == nil {
		return 0
	}
	return retryafter.RetryDelay(resp, time.Now())
}

var errInvalidTransport = errors.New("ratelimiter: Transport: Quota must not be nil, and MaxPause must be >= 0")

// RoundTrip blocks until the quota allows req or its context is done, and sends req if it is allowed.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	key := strings.ToLower(req.URL.Host)
	if t.KeyFunc != nil {
		key = t.KeyFunc(req)
	}
	permits, err := t.waitForQuota(req, key)
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // a RoundTripper must close the body on every path
		}
		return nil, err
	}
	if permits == nil {
		return t.send(req, key)
	}

	// The engine logs and counts a store error, and the permits then expire with their lease.
	release := func() { admission.ReleasePermits(permits) }
	bodyOwnsPermits := false
	defer func() {
		if !bodyOwnsPermits { // after an error or a panic
			release()
		}
	}()
	resp, err := t.send(req, key)
	if err == nil && resp.Body != nil {
		resp.Body, bodyOwnsPermits = withCloseHook(resp.Body, release), true
	}
	return resp, err
}

// waitForQuota blocks until req's cost is charged. It returns a reservation only for a concurrency quota.
func (t *Transport) waitForQuota(req *http.Request, key string) (*Reservation, error) {
	if t.Quota == nil || t.MaxPause < 0 {
		return nil, errInvalidTransport
	}
	cost := int64(1)
	if t.Cost != nil {
		cost = t.Cost(req)
	}
	if compiled := t.Quota.rulesFor(key); compiled != nil && compiled.Rules.LimitsConcurrency() {
		return ReserveWait(req.Context(), Charge{t.Quota, key, cost})
	}
	return nil, t.Quota.WaitN(req.Context(), key, cost)
}

// send sends req, and pauses key if the response requests a delay.
func (t *Transport) send(req *http.Request, key string) (*http.Response, error) {
	base, delay := t.Base, t.Pause
	if base == nil {
		base = http.DefaultTransport
	}
	if delay == nil {
		delay = RetryDelay
	}
	resp, err := base.RoundTrip(req)
	if err != nil {
		return resp, err
	}
	pause := min(delay(resp), cmp.Or(t.MaxPause, time.Hour), maxDuration)
	if pause > 0 {
		// The engine logs and counts a store error, and the caller still needs the response.
		_ = t.Quota.Pause(context.WithoutCancel(req.Context()), key, max(pause, time.Millisecond))
	}
	return resp, nil
}

// withCloseHook returns a body that calls onClose on every Close. The body of a protocol upgrade, such as a WebSocket,
// stays writable.
func withCloseHook(body io.ReadCloser, onClose func()) io.ReadCloser {
	wrapped := &closeHookBody{body, onClose}
	if w, ok := body.(io.Writer); ok {
		return struct {
			io.ReadCloser
			io.Writer
		}{wrapped, w}
	}
	return wrapped
}

type closeHookBody struct {
	io.ReadCloser
	onClose func()
}

func (b *closeHookBody) Close() error {
	defer b.onClose()
	return b.ReadCloser.Close()
}
