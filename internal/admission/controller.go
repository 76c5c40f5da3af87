// Package admission implements the request admission steps that the HTTP middleware and the
// RPC interceptors share, which need more than a reservation's public methods. Each runs a handler like this:
//
//	reservation, err := ratelimiter.Reserve(ctx, charges...)
//	if rejection, rejected := controller.Check(reservation, err); rejected {
//		return send(rejection)
//	}
//	defer admission.ReleasePermits(reservation)
//	return handler(admission.WithReservation(ctx, reservation))
package admission

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

// Reservation is a *ratelimiter.Reservation, which this package cannot import.
type Reservation = hooks.Owner[engine.Reservation]

// WithReservation returns a context for which ratelimiter.ReservationFrom returns r.
func WithReservation(ctx context.Context, r Reservation) context.Context {
	return context.WithValue(ctx, engine.ReservationKey{}, r)
}

// ReleasePermits releases r's concurrency permits. Its other charges can still be settled or canceled. It returns no
// error, because the engine logs a store error and retries.
func ReleasePermits(r Reservation) { _ = hooks.Get(r).ReleasePermits() }

// IsClientGone reports whether ctx is canceled or its deadline has passed. A response produced after that is never
// refunded: the handler may just have aborted, which a client can cause deliberately.
func IsClientGone(ctx context.Context) bool {
	// A query with the same deadline can fail shortly before ctx.Err is set.
	deadline, hasDeadline := ctx.Deadline()
	return ctx.Err() != nil || hasDeadline && !time.Now().Before(deadline)
}

// BadChargesError wraps [ErrBadCharges] with the cause and the logger to report it to.
type BadChargesError struct {
	Problem string
	Log     *slog.Logger // the logger of a limiter that the charges refer to, or else slog.Default
}

func (e *BadChargesError) Error() string { return ErrBadCharges.Error() + ": " + e.Problem }
func (e *BadChargesError) Unwrap() error { return ErrBadCharges }

// Controller holds the state of one middleware or interceptor. The zero value is ready to use, and safe for concurrent
// use.
type Controller struct{ logBadChargesOnce sync.Once }

// Check converts the results of Reserve to a Rejection, and reports whether the call is rejected. It logs the first
// BadChargesError, because the client's response omits the cause.
func (c *Controller) Check(r Reservation, err error) (rejection Rejection, rejected bool) {
	if badCharges, ok := errors.AsType[*BadChargesError](err); ok {
		c.logBadChargesOnce.Do(func() { badCharges.Log.Error("Charges gave bad charges, so such requests fail", "error", err) })
	}
	v, rejected := hooks.Get(r).Rejected()
	if !rejected && err == nil {
		return Rejection{}, false
	}
	if !rejected {
		return NewRejection("", 0, 0, err), true
	}
	return RejectionOf(v, err), true
}

// RejectionOf returns the Rejection for a charge that was denied, or that failed with err.
func RejectionOf(v engine.ChargeView, err error) Rejection {
	quota := ""
	if v.Request.Quota != nil {
		quota = v.Request.Quota.Name
	}
	return NewRejection(quota, v.Outcome.Reason, duration.FromMillis(v.Outcome.RetryAfter), err)
}
