// Package grpclimit provides rate limiting interceptors for grpc-go servers.
//
// A call that exceeds its limit fails with RESOURCE_EXHAUSTED. The error has RetryInfo and QuotaFailure details, and
// the grpc-retry-pushback-ms trailer, which grpc-go's built-in retries honor.
package grpclimit

import (
	"context"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/admission"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
	"github.com/ratelimiter/ratelimiter/internal/interceptor"
)

// Config configures [Unary] and [Stream]. The method argument has the form "/package.Service/Method".
type Config struct {
	// Charges returns a call's charges, which are applied atomically. It is required. If it returns no charges, or one
	// with a nil Quota or N < 1, the call fails with INTERNAL, and the first such error is logged.
	Charges func(ctx context.Context, method string) []ratelimiter.Charge
	// Skip reports whether a call bypasses the limits and is not counted.
	Skip func(ctx context.Context, method string) bool
	// RefundIf reports whether to refund the charges, given the call's final code, which is OK for a success. Nothing
	// is refunded after a panic, a client disconnect or the call's deadline.
	RefundIf func(codes.Code) bool
}

func (cfg Config) shouldSkip(ctx context.Context, method string) bool {
	return cfg.Skip != nil && cfg.Skip(ctx, method)
}

func (cfg Config) newController() *interceptor.Controller[codes.Code] {
	if cfg.Charges == nil {
		panic("grpclimit: Config.Charges is required")
	}
	return &interceptor.Controller[codes.Code]{RefundIf: cfg.RefundIf, FinalCode: errorToCode, Reject: newRejectionError}
}

// Unary returns an interceptor that limits unary calls. It panics if cfg.Charges is nil.
func Unary(cfg Config) grpc.UnaryServerInterceptor {
	controller := cfg.newController()
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if cfg.shouldSkip(ctx, info.FullMethod) {
			return handler(ctx, req)
		}
		var resp any
		err := controller.Run(ctx, cfg.Charges(ctx, info.FullMethod), func(ctx context.Context) (err error) {
			resp, err = handler(ctx, req)
			return err
		})
		return resp, err
	}
}

// Stream returns an interceptor that charges a stream when it opens, and holds its concurrency permits until its
// handler returns. It panics if cfg.Charges is nil.
func Stream(cfg Config) grpc.StreamServerInterceptor {
	controller := cfg.newController()
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx := stream.Context()
		if cfg.shouldSkip(ctx, info.FullMethod) {
			return handler(srv, stream)
		}
		return controller.Run(ctx, cfg.Charges(ctx, info.FullMethod), func(ctx context.Context) error {
			return handler(srv, &reservedStream{stream, ctx})
		})
	}
}

// reservedStream is a ServerStream whose context contains its reservation.
type reservedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *reservedStream) Context() context.Context { return s.ctx }

// ClientIPKey is [ratelimiter.RateLimiter.ClientIPKey] for a call's context. It reads the proxy header from the
// incoming metadata, and returns the same keys as for HTTP requests.
func ClientIPKey(rl *ratelimiter.RateLimiter, cfg ratelimiter.ClientIPConfig) (func(context.Context) string, error) {
	key, err := hooks.Get(rl).NewRPCKeyFunc(cfg, metadata.ValueFromIncomingContext)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) string { return key(ctx, readPeerAddress(ctx)) }, nil
}

// readPeerAddress returns the peer's address in the format of http.Request.RemoteAddr.
func readPeerAddress(ctx context.Context) string {
	p, ok := peer.FromContext(ctx)
	if !ok || p.Addr == nil {
		return ""
	}
	return p.Addr.String()
}

// errorToCode maps a handler's error to a code in the same way as the grpc-go server.
func errorToCode(err error) codes.Code {
	st, ok := status.FromError(err)
	if !ok {
		st = status.FromContextError(err)
	}
	return st.Code()
}

// newRejectionError returns the status error for rejection, and sets the pushback trailer. It sets no header, because
// a client retries only after a trailers-only response.
func newRejectionError(ctx context.Context, code codes.Code, rejection admission.Rejection) error {
	// SetTrailer fails only if the client has disconnected.
	_ = grpc.SetTrailer(ctx, metadata.Pairs(interceptor.PushbackTrailer, interceptor.Pushback(rejection)))

	var details []protoadapt.MessageV1
	if rejection.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(rejection.RetryAfter)})
	}
	if rejection.Quota != "" {
		details = append(details, &errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{
			{Subject: rejection.Quota, QuotaId: rejection.Quota, Description: string(rejection.Code)},
		}})
	}
	base := status.New(code, rejection.Message())
	detailed, err := base.WithDetails(details...)
	if err != nil {
		return base.Err()
	}
	return detailed.Err()
}
