package grpclimit_test

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/grpclimit"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// fakeService selects its behavior by the request's Service field.
type fakeService struct {
	health.UnimplementedHealthServer
}

func (fakeService) Check(ctx context.Context, req *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	switch req.Service {
	case "fail":
		return nil, status.Error(codes.Unauthenticated, "wrong password")
	case "settle":
		return &health.HealthCheckResponse{}, ratelimiter.ReservationFrom(ctx).Settle(ctx, 3)
	}
	return &health.HealthCheckResponse{}, nil
}

func (fakeService) Watch(_ *health.HealthCheckRequest, stream health.Health_WatchServer) error {
	if ratelimiter.ReservationFrom(stream.Context()) == nil {
		return status.Error(codes.DataLoss, "no reservation")
	}
	err := stream.Send(&health.HealthCheckResponse{})
	<-stream.Context().Done()
	return err
}

// startClient is startServer for a test that needs only the client.
func startClient(t *testing.T, cfg grpclimit.Config, opts ...grpc.DialOption) health.HealthClient {
	_, client := startServer(t, cfg, opts...)
	return client
}

func startServer(t *testing.T, cfg grpclimit.Config, opts ...grpc.DialOption) (*grpc.Server, health.HealthClient) {
	listener := assert.For(t).Must(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer(grpc.UnaryInterceptor(grpclimit.Unary(cfg)), grpc.StreamInterceptor(grpclimit.Stream(cfg)))
	health.RegisterHealthServer(server, fakeService{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn := assert.For(t).Must(grpc.NewClient(listener.Addr().String(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	t.Cleanup(func() { _ = conn.Close() })
	return server, health.NewHealthClient(conn)
}

func newQuota(tb testing.TB, rule ratelimiter.Rule) (*ratelimiter.RateLimiter, *ratelimiter.Quota) {
	rl := assert.For(tb).Must(ratelimiter.Open(tb.Context(), "memory://"))
	tb.Cleanup(func() { _ = rl.Shutdown(context.Background()) })
	return rl, assert.For(tb).Must(rl.NewQuota("api", ratelimiter.QuotaConfig{Rules: []ratelimiter.Rule{rule}, OnStoreError: ratelimiter.StorageFailClosed}))
}

func newHourlyRule(limit int64) ratelimiter.Rule {
	return ratelimiter.Rule{Algorithm: ratelimiter.FixedWindow, Limit: limit, Window: time.Hour}
}

func newConfig(q *ratelimiter.Quota, key string, n int64) grpclimit.Config {
	return grpclimit.Config{Charges: func(context.Context, string) []ratelimiter.Charge {
		return []ratelimiter.Charge{{Quota: q, Key: key, N: n}}
	}}
}

func assertCode(ctx context.Context, t *testing.T, client health.HealthClient, action string, want codes.Code) *status.Status {
	t.Helper()
	_, err := client.Check(ctx, &health.HealthCheckRequest{Service: action})
	if status.Code(err) != want {
		t.Fatalf("got error %v, want code %v", err, want)
	}
	return status.Convert(err)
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
func parseDetails(t *testing.T, st *status.Status) (time.Duration, *errdetails.QuotaFailure_Violation) {
	t.Helper()
	details := st.Details()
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

func TestUnary_RejectionHasQuotaAndRetryDelay(t *testing.T) {
	_, q := newQuota(t, newHourlyRule(3))
	client := startClient(t, newConfig(q, "secret", 1))
	assertCode(t.Context(), t, client, "settle", codes.OK)
	st := assertCode(t.Context(), t, client, "", codes.ResourceExhausted)
	delay, violation := parseDetails(t, st)
	if delay <= 0 || delay > time.Hour || violation.QuotaId != "api" || strings.Contains(st.Proto().String(), "secret") {
		t.Errorf("got status %v, want a delay of up to 1h, quota api and no key", st.Proto())
	}
}

func TestUnary_LockoutOmitsCount(t *testing.T) {
	rule := newHourlyRule(1)
	rule.Lockout = time.Hour
	_, q := newQuota(t, rule)
	client := startClient(t, newConfig(q, "k", 1))
	assertCode(t.Context(), t, client, "", codes.OK)
	assertCode(t.Context(), t, client, "", codes.ResourceExhausted)
	_, violation := parseDetails(t, assertCode(t.Context(), t, client, "", codes.ResourceExhausted))
	if violation.Description != "locked_out" || violation.QuotaValue != 0 {
		t.Errorf("got violation %v, want locked_out with no QuotaValue", violation)
	}
}

func TestUnary_ErrorCodesAndSkip(t *testing.T) {
	rl, q := newQuota(t, newHourlyRule(1))
	assertCode(t.Context(), t, startClient(t, newConfig(q, "k", 2)), "", codes.ResourceExhausted)
	assertCode(t.Context(), t, startClient(t, newConfig(q, "", 1)), "", codes.InvalidArgument)
	invalid := newConfig(q, "k", 0)
	assertCode(t.Context(), t, startClient(t, invalid), "", codes.Internal)
	invalid.Skip = func(_ context.Context, method string) bool { return method == health.Health_Check_FullMethodName }
	assertCode(t.Context(), t, startClient(t, invalid), "", codes.OK)
	assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
	assertCode(t.Context(), t, startClient(t, newConfig(q, "k", 1)), "", codes.Unavailable)
}

func TestUnary_ClientRetriesAfterPushback(t *testing.T) {
	t.Parallel()
	_, q := newQuota(t, newHourlyRule(1))
	// The client's own backoff is much shorter than the block, so only the pushback delay lets a retry succeed.
	// maxAttempts allows one more retry than is needed.
	client := startClient(t, newConfig(q, "k", 1), grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 3,
		"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`))
	assert.ErrorIs(t, q.Block(t.Context(), "k", 500*time.Millisecond), nil)
	assertCode(t.Context(), t, client, "", codes.OK)
}

func TestRefundIf_CountsOnlyFailures(t *testing.T) {
	_, q := newQuota(t, newHourlyRule(1))
	cfg := newConfig(q, "k", 1)
	cfg.RefundIf = func(code codes.Code) bool { return code == codes.OK }
	client := startClient(t, cfg)
	assertCode(t.Context(), t, client, "", codes.OK)
	assertCode(t.Context(), t, client, "fail", codes.Unauthenticated)
	assertCode(t.Context(), t, client, "", codes.ResourceExhausted)
}

func TestStream_HoldsPermitUntilDisconnect(t *testing.T) {
	_, q := newQuota(t, ratelimiter.Rule{Algorithm: ratelimiter.Concurrency, Limit: 1, Window: time.Hour})
	client := startClient(t, newConfig(q, "k", 1))
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	assert.For(t).Must(assert.For(t).Must(client.Watch(ctx, &health.HealthCheckRequest{})).Recv())
	assertCode(t.Context(), t, client, "", codes.ResourceExhausted)
	disconnect()
	waitForPermitRelease(t, q)
	assertCode(t.Context(), t, client, "", codes.OK)
}

func TestUnary_PanicReleasesPermitsWithoutRefund(t *testing.T) {
	_, windowQuota := newQuota(t, newHourlyRule(1))
	_, concurrencyQuota := newQuota(t, ratelimiter.Rule{Algorithm: ratelimiter.Concurrency, Limit: 1, Window: time.Hour})
	for q, want := range map[*ratelimiter.Quota]int64{windowQuota: 1, concurrencyQuota: 0} {
		cfg := newConfig(q, "k", 1)
		cfg.RefundIf = func(codes.Code) bool { return true }
		func() {
			defer func() { _ = recover() }()
			_, _ = grpclimit.Unary(cfg)(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { panic("bug") })
			t.Error("handler panic was not propagated")
		}()
		used := readUsage(t, q)
		if used != want {
			t.Errorf("got %d used units, want %d", used, want)
		}
	}
}

func TestClientIPKey_ReadsHeaderOnlyFromTrustedProxy(t *testing.T) {
	for proxies, wantSecondCode := range map[string]codes.Code{"127.0.0.0/8": codes.OK, "10.0.0.0/8": codes.ResourceExhausted} {
		rl, q := newQuota(t, newHourlyRule(1))
		key := assert.For(t).Must(grpclimit.ClientIPKey(rl, ratelimiter.ClientIPConfig{TrustedProxies: []netip.Prefix{netip.MustParsePrefix(proxies)}}))
		client := startClient(t, grpclimit.Config{Charges: func(ctx context.Context, _ string) []ratelimiter.Charge {
			return []ratelimiter.Charge{{Quota: q, Key: key(ctx), N: 1}}
		}})
		newForwardedContext := func(hops string) context.Context {
			return metadata.AppendToOutgoingContext(t.Context(), "x-forwarded-for", hops)
		}
		assertCode(newForwardedContext("192.0.2.1"), t, client, "", codes.OK)
		assertCode(newForwardedContext("192.0.2.2"), t, client, "", wantSecondCode)
		assertCode(newForwardedContext("192.0.2.3, 192.0.2.1"), t, client, "", codes.ResourceExhausted)
	}
}

func TestUnary_PanicsWithoutCharges(t *testing.T) {
	defer func() { _ = recover() }()
	grpclimit.Unary(grpclimit.Config{})
	t.Error("got no panic, want one for a nil Config.Charges")
}

func refundAlways(codes.Code) bool { return true }

func TestRefundIf_SkippedAfterDisconnect(t *testing.T) {
	_, q := newQuota(t, newHourlyRule(1))
	cfg := newConfig(q, "k", 1)
	cfg.RefundIf = refundAlways
	server, client := startServer(t, cfg)

	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	assert.For(t).Must(assert.For(t).Must(client.Watch(ctx, &health.HealthCheckRequest{})).Recv())
	disconnect()
	server.GracefulStop() // waits for the interceptor
	assert.Equal(t, "used units", readUsage(t, q), 1)
}

// expiredContext is a context whose deadline has passed, but whose Err is still nil.
type expiredContext struct{ context.Context }

func (expiredContext) Deadline() (time.Time, bool) { return time.Now(), true }

func TestRefundIf_SkippedAfterDeadline(t *testing.T) {
	_, q := newQuota(t, newHourlyRule(1))
	cfg := newConfig(q, "k", 1)
	cfg.RefundIf = refundAlways
	_, err := grpclimit.Unary(cfg)(expiredContext{t.Context()}, nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) {
		return nil, status.Error(codes.Internal, "the database timed out")
	})
	assert.Equal(t, "code", status.Code(err), codes.Internal)
	assert.Equal(t, "used units", readUsage(t, q), 1)
}

func BenchmarkUnary(b *testing.B) {
	_, q := newQuota(b, newHourlyRule(1e12))
	intercept, info := grpclimit.Unary(newConfig(q, "k", 1)), &grpc.UnaryServerInfo{}
	b.ReportAllocs()
	for b.Loop() {
		assert.For(b).Must(intercept(b.Context(), nil, info, func(_ context.Context, req any) (any, error) { return req, nil }))
	}
}
