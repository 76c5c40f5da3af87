package ratelimiter_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// newLoginHandler wraps login in a middleware that locks a user out after 5 failed requests.
func newLoginHandler(t testing.TB, rl *ratelimiter.RateLimiter, login http.HandlerFunc) (http.Handler, *ratelimiter.Quota) {
	q := limitertest.NewQuota(t, rl, "login", ratelimiter.Rule{Algorithm: ratelimiter.SlidingLog, Limit: 5, Window: time.Hour, Lockout: 2 * time.Hour})
	cfg := newQuotaFormConfig(q)
	cfg.RefundIf = func(status int) bool { return status < 400 }
	return wrapHandler(t, cfg, login), q
}

// runParallelLogins blocks each admitted login in its handler until all loginCount logins are decided.
// It returns the number of handler calls, and the result of Peek after they have returned.
func runParallelLogins(t *testing.T, rl *ratelimiter.RateLimiter, loginCount int64, status int) (handlerCalls int64, after ratelimiter.Result) {
	var admitted, rejected atomic.Int64
	unblocked, unblock := context.WithCancel(t.Context())
	defer unblock()
	h, q := newLoginHandler(t, rl, func(w http.ResponseWriter, _ *http.Request) {
		admitted.Add(1)
		<-unblocked.Done()
		w.WriteHeader(status)
	})
	var logins sync.WaitGroup
	for range loginCount {
		logins.Go(func() {
			if serveRequest(h, newUserRequest("user1")).Code == http.StatusTooManyRequests {
				rejected.Add(1)
			}
		})
	}
	testserver.WaitUntil(t, time.Minute, "all logins are decided", func() bool { return admitted.Load()+rejected.Load() == loginCount })
	unblock()
	logins.Wait()
	return admitted.Load(), assert.For(t).Must(q.Peek(t.Context(), "user1"))
}

func TestRefundIf_LimitsParallelFailedLogins(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		if handlerCalls, after := runParallelLogins(t, rl, 50, http.StatusUnauthorized); handlerCalls != 5 || after.Reason != ratelimiter.LockedOut {
			t.Errorf("got %d handler calls and Peek result %+v, want 5 and LockedOut", handlerCalls, after)
		}
	})
}

func TestRefundIf_NoLockoutAfterParallelSuccessfulLogins(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		if _, after := runParallelLogins(t, rl, 6, http.StatusNoContent); !after.Allowed || after.Remaining != 5 {
			t.Errorf("Peek: got %+v, want Allowed with Remaining 5", after)
		}
	})
}

func TestRefundIf_SuccessDoesNotRefundEarlierFailures(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		h, _ := newLoginHandler(t, rl, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/failure" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
		failure, success := newRequest("/failure", "User: address"), newRequest("/success", "User: address")
		assertStatuses(t, h, failure, 401, 401, 401, 401)
		assertStatuses(t, h, success, 200, 200)
		assertStatuses(t, h, failure, 401, 429)
		assertStatuses(t, h, success, 429)
	})
}

// wrappedWriter simulates another middleware's ResponseWriter, whose only optional method is Unwrap.
type wrappedWriter struct{ http.ResponseWriter }

func (w wrappedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// startRefundServer starts a server for one request, with a RefundIf that returns true for every status.
// awaitRefund waits for the handler to exit, and returns the status passed to RefundIf, or 0 if there was no refund.
func startRefundServer(t *testing.T, wrapped bool, next http.HandlerFunc) (server *httptest.Server, awaitRefund func() int) {
	q, refundedStatus, done := limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "q", newHourlyRule(5)), 0, make(chan error)
	h := wrapHandler(t, ratelimiter.MiddlewareConfig{
		Quota: q, KeyFunc: ratelimiter.RemoteAddrKey,
		RefundIf: func(status int) bool { refundedStatus = status; return true },
	}, next)
	var key string
	server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(done)
		key = ratelimiter.RemoteAddrKey(r)
		if wrapped {
			w = wrappedWriter{w}
		}
		h.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server, func() int {
		_ = limitertest.Await(t, done)
		if count := assert.For(t).Must(q.Peek(t.Context(), key)).Count; (count == 0) != (refundedStatus != 0) {
			t.Errorf("RefundIf received status %d and Count is %d, want Count 0 if and only if RefundIf was called", refundedStatus, count)
		}
		return refundedStatus
	}
}

func TestRefundIf_ReceivesSentStatus(t *testing.T) {
	hijack := func(w http.ResponseWriter) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 202 Accepted\r\n\r\n")
	}
	for _, tc := range []struct {
		name                              string
		handle                            func(http.ResponseWriter)
		sent, refunded, refundedIfWrapped int
	}{
		{"status", func(w http.ResponseWriter) { w.WriteHeader(204) }, 204, 204, 204},
		{"body", func(w http.ResponseWriter) { _, _ = w.Write([]byte("x")) }, 200, 200, 200},
		{"string", func(w http.ResponseWriter) { _, _ = io.WriteString(w, "x") }, 200, 200, 200},
		{"copy", func(w http.ResponseWriter) { _, _ = io.CopyN(w, strings.NewReader("x"), 1) }, 200, 200, 200},
		{"early hints", func(w http.ResponseWriter) { w.WriteHeader(103); w.WriteHeader(401) }, 401, 401, 401},
		{"no write", func(http.ResponseWriter) {}, 200, 200, 0},
		{"panic", func(http.ResponseWriter) { panic(http.ErrAbortHandler) }, 0, 0, 0},
		{"hijack", hijack, 202, 0, 0},
		{"upgrade", func(w http.ResponseWriter) { w.WriteHeader(101); hijack(w) }, 101, 0, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			for wrapped, want := range map[bool]int{false: tc.refunded, true: tc.refundedIfWrapped} {
				server, awaitRefund := startRefundServer(t, wrapped, func(w http.ResponseWriter, _ *http.Request) { tc.handle(w) })
				sent := 0
				if resp, err := server.Client().Get(server.URL); err == nil {
					sent = resp.StatusCode
					defer resp.Body.Close()
				}
				if got := awaitRefund(); got != want || sent != tc.sent {
					t.Errorf("wrapped=%v: got sent status %d and refunded status %d, want %d and %d", wrapped, sent, got, tc.sent, want)
				}
			}
		})
	}
}

func TestRefundIf_SkippedAfterDisconnect(t *testing.T) {
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	server, awaitRefund := startRefundServer(t, false, func(w http.ResponseWriter, r *http.Request) {
		disconnect()
		<-r.Context().Done()
		w.WriteHeader(http.StatusOK)
	})
	if _, err := server.Client().Do(assert.For(t).Must(http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil))); err == nil {
		t.Error("got a response, want an error after the disconnect")
	}
	if status := awaitRefund(); status != 0 {
		t.Errorf("RefundIf was called with status %d, want no call", status)
	}
}

func TestRefundIf_StreamingHandler(t *testing.T) {
	for name, flush := range map[string]func(http.ResponseWriter) error{
		"Flusher": func(w http.ResponseWriter) error {
			if _, ok := w.(http.Hijacker); !ok {
				return errors.New("ResponseWriter does not implement http.Hijacker")
			}
			flusher, ok := w.(http.Flusher)
			if !ok {
				return errors.New("ResponseWriter does not implement http.Flusher")
			}
			flusher.Flush()
			return nil
		},
		"ResponseController": func(w http.ResponseWriter) error {
			c, deadline := http.NewResponseController(w), time.Now().Add(time.Hour)
			return errors.Join(c.EnableFullDuplex(), c.SetReadDeadline(deadline), c.SetWriteDeadline(deadline), c.Flush())
		},
	} {
		t.Run(name, func(t *testing.T) {
			lineRead := make(chan struct{})
			server, awaitRefund := startRefundServer(t, false, func(w http.ResponseWriter, _ *http.Request) {
				_, _ = io.WriteString(w, "first\n")
				if err := flush(w); err != nil {
					t.Error(err)
					return
				}
				<-lineRead
			})
			resp := assert.For(t).Must(server.Client().Get(server.URL))
			defer resp.Body.Close()
			line, err := bufio.NewReader(resp.Body).ReadString('\n')
			close(lineRead)
			if status := awaitRefund(); line != "first\n" || status != 200 {
				t.Errorf("got line %q, error %v and refunded status %d, want the first line and 200", line, err, status)
			}
		})
	}
}

func TestRefundIf_SkippedIfNothingWrittenToWrappedWriter(t *testing.T) {
	var logs limitertest.LogRecorder
	rl := limitertest.Open(t, "memory://", ratelimiter.WithLogger(logs.Logger()))
	login, _ := newLoginHandler(t, rl, func(http.ResponseWriter, *http.Request) {})
	framework := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		login.ServeHTTP(wrappedWriter{w}, r)
		w.WriteHeader(http.StatusUnauthorized)
	})
	assertStatuses(t, framework, newUserRequest("user1"), 401, 401, 401, 401, 401, 429)
	assert.Equal(t, "warning count", logs.Count("level=WARN"), 1)
	assert.Equal(t, "warnings that name RefundIf", len(regexp.MustCompile(`level=WARN .*RefundIf.* quota=login`).FindAllString(logs.String(), -1)), 1)
}

func TestRefundIf_ReceivesStatusSentBeforeDisconnect(t *testing.T) {
	for name, tc := range map[string]struct {
		before, after func(http.ResponseWriter)
		want          int
	}{
		"status":  {func(w http.ResponseWriter) { w.WriteHeader(204); flushResponse(t, w) }, func(http.ResponseWriter) {}, 204},
		"failure": {func(w http.ResponseWriter) { w.WriteHeader(401); flushResponse(t, w) }, func(w http.ResponseWriter) { w.WriteHeader(200) }, 401},
		"flush":   {func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }, func(http.ResponseWriter) {}, 200},
		"proxy":   {func(w http.ResponseWriter) { flushResponse(t, w) }, func(http.ResponseWriter) { panic(http.ErrAbortHandler) }, 200},
		"hints":   {func(w http.ResponseWriter) { w.WriteHeader(103) }, func(http.ResponseWriter) {}, 0},
	} {
		got := 0
		cfg := newChargesConfig(ratelimiter.Charge{Quota: limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "q", newHourlyRule(5)), Key: "k", N: 1})
		cfg.RefundIf = func(status int) bool { got = status; return true }
		sendOverTCP(t, func(disconnect func()) http.Handler {
			return wrapHandler(t, cfg, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				tc.before(w)
				disconnect()
				<-r.Context().Done()
				tc.after(w)
			}))
		})
		assert.Equal(t, name, got, tc.want)
	}
}

func TestRefundIf_NoLockoutForDisconnectAfterSuccessfulLogin(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		var disconnect context.CancelFunc
		h, _ := newLoginHandler(t, rl, func(w http.ResponseWriter, _ *http.Request) {
			flushResponse(t, w)
			disconnect()
		})
		for range 10 {
			var ctx context.Context
			ctx, disconnect = context.WithCancel(t.Context())
			assertStatuses(t, h, newUserRequest("user1").WithContext(ctx), 200)
			disconnect()
		}
	})
}
