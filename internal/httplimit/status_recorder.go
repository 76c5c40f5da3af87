package httplimit

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/felixge/httpsnoop"

	"github.com/ratelimiter/ratelimiter/internal/admission"
)

// ServeAndReportStatus calls next, and then calls report with the response's status if that is reliable. gRPC,
// gRPC-Web and Connect streams send errors with HTTP 200, so for them it reports the HTTP status that corresponds to
// the RPC code.
//
// A status is reported if the handler set it while the client was connected, even if the client disconnects
// afterwards. A status set after a disconnect is not, because the handler may just have aborted. No status is reported
// after a hijack, or after a panic while the client is connected. (httputil.ReverseProxy panics when its client
// disconnects during the body.)
//
// No status is reported either if the handler writes nothing to a wrapped ResponseWriter, because the middleware that
// wrapped it may write a response later, as Echo does for a handler's error. In that case noStatusWritten is true,
// unless the client is gone.
func ServeAndReportStatus(w http.ResponseWriter, r *http.Request, next http.Handler, report func(status int)) (noStatusWritten bool) {
	recorder := &statusRecorder{w: w, ctx: r.Context()}
	// An RPC server applies the client's timeout in an inner handler, so r's context does not include it.
	if timeout, found := parseRPCTimeout(r.Header); found {
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		recorder.ctx = ctx
	}
	returned := false
	defer func() {
		panickedWhileConnected := !returned && !recorder.isClientGone()
		if recorder.status != 0 && !recorder.hijacked && !panickedWhileConnected {
			report(recorder.status)
		}
	}()
	next.ServeHTTP(httpsnoop.Wrap(w, recorder.newHooks()), r)
	returned = true
	if recorder.isWrapped() && recorder.wroteNothing() {
		return !recorder.isClientGone()
	}
	recorder.finish(r)
	return false
}

// statusRecorder records the status that a handler writes to its ResponseWriter.
type statusRecorder struct {
	w   http.ResponseWriter
	ctx context.Context

	wroteHeader bool             // the handler has set its final HTTP status
	rpcParser   *rpcStatusParser // non-nil if that was a 200 whose RPC code follows in the body or trailers
	status      int              // the status to report; 0 while it is unknown
	hijacked    bool
}

func (s *statusRecorder) isClientGone() bool { return admission.IsClientGone(s.ctx) }

func (s *statusRecorder) isWrapped() bool {
	_, wrapped := s.w.(interface{ Unwrap() http.ResponseWriter })
	return wrapped
}

// wroteNothing reports whether the handler has produced no response. It is false for a trailers-only gRPC response,
// which a handler produces by setting headers without a write.
func (s *statusRecorder) wroteNothing() bool {
	return !s.wroteHeader && !s.hijacked && parseGRPCStatus(s.w.Header()) == 0
}

func (s *statusRecorder) newHooks() httpsnoop.Hooks {
	return httpsnoop.Hooks{
		WriteHeader: func(f httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) { s.recordHeader(code); f(code) }
		},
		Write: func(f httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) { _, _ = s.Write(b); return f(b) }
		},
		ReadFrom: func(f httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) {
				if s.wroteHeader && s.rpcParser == nil {
					return f(src) // the status is known, and an unwrapped src allows sendfile
				}
				return f(io.TeeReader(src, s))
			}
		},
		Flush: func(f httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { s.recordHeader(http.StatusOK); f() }
		},
		Hijack: func(f httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) { s.hijacked = true; return f() }
		},
	}
}

// recordHeader records the first non-informational status code.
func (s *statusRecorder) recordHeader(code int) {
	informational := code < http.StatusOK && code != http.StatusSwitchingProtocols
	if s.wroteHeader || informational {
		return
	}
	s.wroteHeader = true
	if s.isClientGone() {
		return
	}
	if code == http.StatusOK {
		s.rpcParser = newRPCStatusParser(s.w.Header())
	}
	if s.rpcParser == nil {
		s.status = code
	} else {
		s.status = parseGRPCStatus(s.w.Header())
	}
}

// Write inspects a chunk of the body before it is sent. It never fails.
func (s *statusRecorder) Write(body []byte) (int, error) {
	s.recordHeader(http.StatusOK)
	if s.rpcParser != nil && s.status == 0 && !s.isClientGone() {
		s.status = s.rpcParser.parse(body)
	}
	return len(body), nil
}

// finish records the implicit status and the trailers that net/http sends after the handler returns.
func (s *statusRecorder) finish(r *http.Request) {
	_, hijackIsHooked := s.w.(http.Hijacker)
	mayHaveMissedHijack := s.isWrapped() && !hijackIsHooked && r.ProtoMajor == 1
	if mayHaveMissedHijack {
		// A ResponseController can bypass the Hijack hook through Unwrap. An empty write detects that.
		_, err := s.w.Write(nil)
		s.hijacked = errors.Is(err, http.ErrHijacked)
	}
	s.recordHeader(http.StatusOK)
	if s.rpcParser != nil && s.status == 0 && !s.isClientGone() {
		s.status = parseGRPCStatus(s.w.Header())
	}
}
