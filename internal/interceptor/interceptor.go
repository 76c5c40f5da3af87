// Package interceptor contains the logic that the gRPC and Connect interceptors share. It imports neither library, so
// that the root module depends on neither.
package interceptor

import (
	"context"
	"strconv"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/admission"
)

// Code is codes.Code or connect.Code. Both protocols use the same numeric values.
type Code interface{ ~uint32 }

const (
	codeInvalidArgument   = 3
	codeResourceExhausted = 8
	codeInternal          = 13
	codeUnavailable       = 14
)

// PushbackTrailer is the name of the trailer that sets a gRPC client's retry delay.
const PushbackTrailer = "grpc-retry-pushback-ms"

// Controller applies rate limits to RPC handlers. It is safe for concurrent use, and must not be copied.
type Controller[C Code] struct {
	// RefundIf reports whether to refund the charges, given the call's final code. It may be nil.
	RefundIf func(C) bool
	// FinalCode returns the code that the client receives when a handler returns err, which may be nil.
	FinalCode func(err error) C
	// Reject converts a rejection to the protocol's error type.
	Reject func(ctx context.Context, code C, rejection admission.Rejection) error

	admission admission.Controller
}

// Run reserves the charges, and calls handler if they are allowed. It always releases the permits when handler exits.
// Nothing is refunded if handler panics, or returns after the client has disconnected or the deadline has passed.
func (c *Controller[C]) Run(ctx context.Context, charges []ratelimiter.Charge, handler func(context.Context) error) error {
	reservation, err := ratelimiter.Reserve(ctx, charges...)
	rejection, rejected := c.admission.Check(reservation, err)
	if rejected {
		return c.Reject(ctx, toRPCCode[C](rejection), rejection)
	}
	defer admission.ReleasePermits(reservation)

	err = handler(admission.WithReservation(ctx, reservation))
	mayRefund := c.RefundIf != nil && !admission.IsClientGone(ctx)
	if mayRefund && c.RefundIf(c.FinalCode(err)) {
		_ = reservation.Cancel(ctx) // a store error is logged and counted, and must not replace the handler's result
	}
	return err
}

func toRPCCode[C Code](rejection admission.Rejection) C {
	switch rejection.Status {
	case admission.StatusTooManyRequests:
		return codeResourceExhausted
	case admission.StatusBadRequest:
		return codeInvalidArgument
	case admission.StatusInternalError:
		return codeInternal
	default:
		return codeUnavailable
	}
}

// Pushback returns the value of [PushbackTrailer], in milliseconds. A negative value disables the client's retry.
func Pushback(rejection admission.Rejection) string {
	if rejection.RetryAfter == 0 {
		return "-1"
	}
	return strconv.FormatInt(rejection.RetryAfter.Milliseconds(), 10)
}
