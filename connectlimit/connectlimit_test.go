package connectlimit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/connectlimit"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

const echoMethod, watchMethod = "/test.Service/Echo", "/test.Service/Watch"

type stringValue = wrapperspb.StringValue

func handleEcho(ctx context.Context, req *stringValue) (*stringValue, error) {
	switch req.Value {
	case "fail":
		return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("wrong password"))
	case "panic":
		panic(http.ErrAbortHandler)
	case "settle":
		return req, ratelimiter.ReservationFrom(ctx).Settle(ctx, 3)
	}
	return req, nil
}

func handleWatch(ctx context.Context, req *stringValue, stream *connect.ServerStream[stringValue]) error {
	err := stream.Send(req)
	<-ctx.Done()
	return err
}

type testClients struct {
	echo, watch   *connect.Client[stringValue, stringValue]
	firstCallDone <-chan struct{} // closed when the server has finished its first call
}

// startServer starts a server and returns its clients. They use the interceptor too, which must charge nothing on a client.
func startServer(t *testing.T, protocol connect.ClientOption, cfg connectlimit.Config) testClients {
	limits := connect.WithInterceptors(connectlimit.New(cfg))
	mux := http.NewServeMux()
	mux.Handle(echoMethod, connect.NewUnaryHandlerSimple(echoMethod, handleEcho, limits))
	mux.Handle(watchMethod, connect.NewServerStreamHandlerSimple(watchMethod, handleWatch, limits))
	firstCallDone, markDone := context.WithCancel(t.Context())
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer markDone()
		mux.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return testClients{
		connect.NewClient[stringValue, stringValue](server.Client(), server.URL+echoMethod, protocol, limits),
		connect.NewClient[stringValue, stringValue](server.Client(), server.URL+watchMethod, protocol, limits),
		firstCallDone.Done(),
	}
}

func (c testClients) call(ctx context.Context, action string, forwardedFor ...string) error {
	req := connect.NewRequest(wrapperspb.String(action))
	req.Header()["X-Forwarded-For"] = forwardedFor
	_, err := c.echo.CallUnary(ctx, req)
	return err
}

func (c testClients) assertCode(t *testing.T, action string, want connect.Code, forwardedFor ...string) {
	t.Helper()
	err := c.call(t.Context(), action, forwardedFor...)
	got := connectlimit.CodeOK
	if err != nil {
		got = connect.CodeOf(err)
	}
	if got != want {
		t.Fatalf("got error %v, want code %v", err, want)
	}
}

// assertRejected makes a call, checks that it fails with resource_exhausted, and returns its error.
func (c testClients) assertRejected(t *testing.T) *connect.Error {
	t.Helper()
	err := c.call(t.Context(), "")
	connectErr, ok := errors.AsType[*connect.Error](err)
	if !ok || connectErr.Code() != connect.CodeResourceExhausted {
		t.Fatalf("got error %v, want code resource_exhausted", err)
	}
	return connectErr
}

func runForEachProtocol(t *testing.T, test func(*testing.T, connect.ClientOption)) {
	protocols := map[string]connect.ClientOption{"Connect": connect.WithClientOptions(), "gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb()}
	for name, protocol := range protocols {
		t.Run(name, func(t *testing.T) { test(t, protocol) })
	}
}

func newQuota(tb testing.TB, rule ratelimiter.Rule) (*ratelimiter.RateLimiter, *ratelimiter.Quota) {
	rl := assert.For(tb).Must(ratelimiter.Open(tb.Context(), "memory://"))
	tb.Cleanup(func() { _ = rl.Shutdown(context.Background()) })
	return rl, assert.For(tb).Must(rl.NewQuota("api", ratelimiter.QuotaConfig{Rules: []ratelimiter.Rule{rule}, OnStoreError: ratelimiter.StorageFailClosed}))
}

func newHourlyRule(limit int64) ratelimiter.Rule {
	return ratelimiter.Rule{Algorithm: ratelimiter.FixedWindow, Limit: limit, Window: time.Hour}
}

func newConfig(q *ratelimiter.Quota, key string, n int64) connectlimit.Config {
	return connectlimit.Config{Charges: func(context.Context, string, http.Header, connect.Peer) []ratelimiter.Charge {
		return []ratelimiter.Charge{{Quota: q, Key: key, N: n}}
	}}
}

// readUsage returns the usage of the key "k" under q's only rule.
func readUsage(t *testing.T, q *ratelimiter.Quota) int64 {
	t.Helper()
	rules := assert.For(t).Must(q.Inspect(t.Context(), "k")).Rules
	if len(rules) != 1 {
		t.Fatalf("Inspect: got %d rules, want 1", len(rules))
	}
	return rules[0].Used
}

// waitForPermitRelease polls until the key "k" holds no permit of q.
func waitForPermitRelease(t *testing.T, q *ratelimiter.Quota) {
	t.Helper()
	const timeout = 20 * time.Second
	for deadline := time.Now().Add(timeout); readUsage(t, q) > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("permit not released after %v", timeout)
		}
	}
}

// parseDetails returns the retry delay and the quota violation of a rejection.
func parseDetails(t *testing.T, connectErr *connect.Error) (time.Duration, *errdetails.QuotaFailure_Violation) {
	t.Helper()
	var details []proto.Message
	for _, detail := range connectErr.Details() {
		details = append(details, assert.For(t).Must(detail.Value()))
	}
	if len(details) != 2 {
		t.Fatalf("got details %v, want 2", details)
	}
	retryInfo, _ := details[0].(*errdetails.RetryInfo)
	quotaFailure, _ := details[1].(*errdetails.QuotaFailure)
	if retryInfo == nil || len(quotaFailure.GetViolations()) != 1 {
		t.Fatalf("got details %v, want RetryInfo and a QuotaFailure with 1 violation", details)
	}
	return retryInfo.GetRetryDelay().AsDuration(), quotaFailure.Violations[0]
}

func TestInterceptor_RejectionHasQuotaAndRetryDelay(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		_, q := newQuota(t, newHourlyRule(3))
		client := startServer(t, protocol, newConfig(q, "k", 1))
		client.assertCode(t, "settle", connectlimit.CodeOK)
		connectErr := client.assertRejected(t)
		delay, violation := parseDetails(t, connectErr)
		pushback := assert.For(t).Must(time.ParseDuration(connectErr.Meta().Get("grpc-retry-pushback-ms") + "ms"))
		if delay <= 0 || delay != pushback || violation.Subject != "api" || connectErr.Meta().Get("Retry-After") == "" {
			t.Errorf("got delay %v, violation %v and metadata %v; want a positive delay equal to the pushback, quota api and Retry-After",
				delay, violation, connectErr.Meta())
		}
	})
}

func TestInterceptor_LockoutOmitsCountAndKey(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		rule := newHourlyRule(1)
		rule.Lockout = time.Hour
		_, q := newQuota(t, rule)
		client := startServer(t, protocol, newConfig(q, "secret", 1))
		client.assertCode(t, "", connectlimit.CodeOK)
		client.assertCode(t, "", connect.CodeResourceExhausted)
		connectErr := client.assertRejected(t)
		_, violation := parseDetails(t, connectErr)
		want := &errdetails.QuotaFailure_Violation{Subject: "api", QuotaId: "api", Description: "locked_out"}
		sent := strings.ToLower(fmt.Sprint(connectErr, connectErr.Meta()))
		if !proto.Equal(violation, want) || strings.Contains(sent, "secret") || strings.Contains(sent, "ratelimit") {
			t.Errorf("got violation %v and response %q, want %v with no key and no rate limit headers", violation, sent, want)
		}
	})
}

func TestInterceptor_ErrorCodesAndSkip(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		rl, q := newQuota(t, newHourlyRule(1))
		startServer(t, protocol, newConfig(q, "k", 2)).assertCode(t, "", connect.CodeResourceExhausted)
		startServer(t, protocol, newConfig(q, "", 1)).assertCode(t, "", connect.CodeInvalidArgument)
		invalid := newConfig(q, "k", 0)
		startServer(t, protocol, invalid).assertCode(t, "", connect.CodeInternal)
		invalid.Skip = func(_ context.Context, method string, _ http.Header, _ connect.Peer) bool {
			return method == echoMethod
		}
		startServer(t, protocol, invalid).assertCode(t, "", connectlimit.CodeOK)
		assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
		startServer(t, protocol, newConfig(q, "k", 1)).assertCode(t, "", connect.CodeUnavailable)
	})
}

func TestRefundIf_CountsOnlyFailures(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		_, q := newQuota(t, newHourlyRule(1))
		cfg := newConfig(q, "k", 1)
		cfg.RefundIf = func(code connect.Code) bool { return code == connectlimit.CodeOK }
		client := startServer(t, protocol, cfg)
		client.assertCode(t, "", connectlimit.CodeOK)
		client.assertCode(t, "fail", connect.CodeUnauthenticated)
		client.assertCode(t, "", connect.CodeResourceExhausted)
	})
}

func TestInterceptor_StreamHoldsPermitUntilDisconnect(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		_, q := newQuota(t, ratelimiter.Rule{Algorithm: ratelimiter.Concurrency, Limit: 1, Window: time.Hour})
		client := startServer(t, protocol, newConfig(q, "k", 1))
		ctx, disconnect := context.WithCancel(t.Context())
		defer disconnect()
		stream := assert.For(t).Must(client.watch.CallServerStream(ctx, connect.NewRequest(&stringValue{})))
		if !stream.Receive() {
			t.Fatal(stream.Err())
		}
		client.assertCode(t, "", connect.CodeResourceExhausted)
		disconnect()
		_ = stream.Close()
		waitForPermitRelease(t, q)
		client.assertCode(t, "", connectlimit.CodeOK)
	})
}

func TestClientIPKey_ReadsHeaderOnlyFromTrustedProxy(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		for proxies, wantSecondCode := range map[string]connect.Code{"127.0.0.0/8": connectlimit.CodeOK, "10.0.0.0/8": connect.CodeResourceExhausted} {
			rl, q := newQuota(t, newHourlyRule(1))
			key := assert.For(t).Must(connectlimit.ClientIPKey(rl, ratelimiter.ClientIPConfig{TrustedProxies: []netip.Prefix{netip.MustParsePrefix(proxies)}}))
			client := startServer(t, protocol, connectlimit.Config{
				Charges: func(_ context.Context, _ string, header http.Header, peer connect.Peer) []ratelimiter.Charge {
					return []ratelimiter.Charge{{Quota: q, Key: key(header, peer), N: 1}}
				},
			})
			client.assertCode(t, "", connectlimit.CodeOK, "192.0.2.1")
			client.assertCode(t, "", wantSecondCode, "192.0.2.2")
			client.assertCode(t, "", connect.CodeResourceExhausted, "192.0.2.3, 192.0.2.1")
		}
	})
}

func TestNew_PanicsWithoutCharges(t *testing.T) {
	defer func() { _ = recover() }()
	connectlimit.New(connectlimit.Config{})
	t.Error("got no panic, want one for a nil Config.Charges")
}

func refundAlways(connect.Code) bool { return true }

func TestRefundIf_SkippedAfterDisconnect(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		_, q := newQuota(t, newHourlyRule(1))
		cfg := newConfig(q, "k", 1)
		cfg.RefundIf = refundAlways
		client := startServer(t, protocol, cfg)

		ctx, disconnect := context.WithCancel(t.Context())
		defer disconnect()
		stream := assert.For(t).Must(client.watch.CallServerStream(ctx, connect.NewRequest(&stringValue{})))
		assert.Equal(t, "received", stream.Receive(), true)
		disconnect()
		_ = stream.Close()
		<-client.firstCallDone
		assert.Equal(t, "used units", readUsage(t, q), 1)
	})
}

// The client sets a timeout header, and stays connected to read the response.
func TestRefundIf_SkippedAfterDeadline(t *testing.T) {
	blockUntilDone := func(ctx context.Context, _ *stringValue) (*stringValue, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	handlerFactories := map[string]func(*ratelimiter.Quota) http.Handler{
		"interceptor": func(q *ratelimiter.Quota) http.Handler {
			cfg := newConfig(q, "k", 1)
			cfg.RefundIf = refundAlways
			return connect.NewUnaryHandlerSimple(echoMethod, blockUntilDone, connect.WithInterceptors(connectlimit.New(cfg)))
		},
		"HTTP middleware": func(q *ratelimiter.Quota) http.Handler {
			limit := assert.For(t).Must(ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
				Quota: q, KeyFunc: func(*http.Request) string { return "k" }, RefundIf: func(int) bool { return true },
			}))
			return limit(connect.NewUnaryHandlerSimple(echoMethod, blockUntilDone))
		},
	}
	const emptyFrame = "\x00\x00\x00\x00\x00"
	for name, newHandler := range handlerFactories {
		for _, call := range []struct{ contentType, body, header, timeout string }{
			{"application/proto", "", "Connect-Timeout-Ms", "20"},
			{"application/grpc", emptyFrame, "Grpc-Timeout", "20m"},
			{"application/grpc-web", emptyFrame, "Grpc-Timeout", "20000u"},
		} {
			synctest.Test(t, func(t *testing.T) {
				_, q := newQuota(t, newHourlyRule(1))
				r := httptest.NewRequest(http.MethodPost, echoMethod, strings.NewReader(call.body))
				r.Header.Set("Content-Type", call.contentType)
				r.Header.Set(call.header, call.timeout)
				newHandler(q).ServeHTTP(httptest.NewRecorder(), r)
				assert.Equal(t, name+", "+call.contentType, readUsage(t, q), 1)
			})
		}
	}
}

func TestInterceptor_PanicReleasesPermitsWithoutRefund(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		_, windowQuota := newQuota(t, newHourlyRule(1))
		_, concurrencyQuota := newQuota(t, ratelimiter.Rule{Algorithm: ratelimiter.Concurrency, Limit: 1, Window: time.Hour})
		for q, want := range map[*ratelimiter.Quota]int64{windowQuota: 1, concurrencyQuota: 0} {
			cfg := newConfig(q, "k", 1)
			cfg.RefundIf = refundAlways
			if startServer(t, protocol, cfg).call(t.Context(), "panic") == nil {
				t.Error("handler panic was not propagated")
			}
			assert.Equal(t, "used units", readUsage(t, q), want)
		}
	})
}

func BenchmarkUnary(b *testing.B) {
	_, q := newQuota(b, newHourlyRule(1e12))
	req, resp := connect.NewRequest(&stringValue{}), connect.NewResponse(&stringValue{})
	call := connectlimit.New(newConfig(q, "k", 1)).WrapUnary(func(context.Context, connect.AnyRequest) (connect.AnyResponse, error) {
		return resp, nil
	})
	b.ReportAllocs()
	for b.Loop() {
		assert.For(b).Must(call(b.Context(), req))
	}
}
