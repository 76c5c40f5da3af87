// Package connectlimit provides a rate limiting interceptor for connect-go handlers, over Connect, gRPC and gRPC-Web.
//
// A call that exceeds its limit fails with resource_exhausted. The error has RetryInfo and QuotaFailure details.
package connectlimit

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/admission"
	"github.com/ratelimiter/ratelimiter/internal/interceptor"
)

// CodeOK is the code that [Config.RefundIf] receives for a success. connect-go defines no constant for it.
const CodeOK connect.Code = 0

// Config configures [New]. The method argument has the form "/package.Service/Method".
type Config struct {
	// Charges returns a call's charges, which are applied atomically. It is required. If it returns no charges, or one
	// with a nil Quota or N < 1, the call fails with the code internal, and the first such error is logged.
	Charges func(ctx context.Context, method string, header http.Header, peer connect.Peer) []ratelimiter.Charge
	// Skip reports whether a call bypasses the limits and is not counted.
	Skip func(ctx context.Context, method string, header http.Header, peer connect.Peer) bool
	// RefundIf reports whether to refund the charges, given the call's final code, which is [CodeOK] for a success.
	// Nothing is refunded after a panic, a client disconnect or the call's deadline.
	RefundIf func(connect.Code) bool
}

// New returns an interceptor that limits a handler's calls. A stream is charged when it opens, and holds its
// concurrency permits until its handler returns. On a client the interceptor has no effect.
//
// New panics if cfg.Charges is nil.
func New(cfg Config) connect.Interceptor {
	if cfg.Charges == nil {
		panic("connectlimit: Config.Charges is required")
	}
	return &limitInterceptor{cfg, interceptor.Controller[connect.Code]{RefundIf: cfg.RefundIf, FinalCode: errorToCode, Reject: newRejectionError}}
}

// ClientIPKey is [ratelimiter.RateLimiter.ClientIPKey] for a call's headers and peer. It returns the same keys as for
// HTTP requests.
func ClientIPKey(rl *ratelimiter.RateLimiter, cfg ratelimiter.ClientIPConfig) (func(http.Header, connect.Peer) string, error) {
	key, err := rl.ClientIPKey(cfg)
	if err != nil {
		return nil, err
	}
	return func(header http.Header, peer connect.Peer) string {
		return key(&http.Request{Header: header, RemoteAddr: peer.Addr})
	}, nil
}

type limitInterceptor struct {
	cfg        Config
	controller interceptor.Controller[connect.Code]
}

func (i *limitInterceptor) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		spec := req.Spec()
		if spec.IsClient {
			return next(ctx, req)
		}
		var resp connect.AnyResponse
		err := i.run(ctx, spec.Procedure, req.Header(), req.Peer(), func(ctx context.Context) (err error) {
			resp, err = next(ctx, req)
			return err
		})
		return resp, err
	}
}

func (i *limitInterceptor) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return i.run(ctx, conn.Spec().Procedure, conn.RequestHeader(), conn.Peer(), func(ctx context.Context) error {
			return next(ctx, conn)
		})
	}
}

func (*limitInterceptor) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

func (i *limitInterceptor) run(ctx context.Context, method string, header http.Header, peer connect.Peer, handler func(context.Context) error) error {
	if i.cfg.Skip != nil && i.cfg.Skip(ctx, method, header, peer) {
		return handler(ctx)
	}
	return i.controller.Run(ctx, i.cfg.Charges(ctx, method, header, peer), handler)
}

// errorToCode maps a handler's error to a code in the same way as connect-go.
func errorToCode(err error) connect.Code {
	connectErr, hasCode := errors.AsType[*connect.Error](err)
	switch {
	case err == nil:
		return CodeOK
	case hasCode:
		return connectErr.Code()
	case errors.Is(err, context.Canceled):
		return connect.CodeCanceled
	case errors.Is(err, context.DeadlineExceeded):
		return connect.CodeDeadlineExceeded
	}
	return connect.CodeUnknown
}

func newRejectionError(_ context.Context, code connect.Code, rejection admission.Rejection) error {
	connectErr := connect.NewError(code, errors.New(rejection.Message()))
	connectErr.Meta().Set(interceptor.PushbackTrailer, interceptor.Pushback(rejection))
	if rejection.RetryAfter > 0 {
		connectErr.Meta().Set("Retry-After", strconv.FormatInt(rejection.RetrySeconds(), 10))
		addDetail(connectErr, &errdetails.RetryInfo{RetryDelay: durationpb.New(rejection.RetryAfter)})
	}
	if rejection.Quota != "" {
		addDetail(connectErr, &errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{
			{Subject: rejection.Quota, QuotaId: rejection.Quota, Description: string(rejection.Code)},
		}})
	}
	return connectErr
}

// addDetail adds message to connectErr. It omits a detail that cannot be encoded, so that the rejection is still sent.
func addDetail(connectErr *connect.Error, message proto.Message) {
	detail, err := connect.NewErrorDetail(message)
	if err == nil {
		connectErr.AddDetail(detail)
	}
}
