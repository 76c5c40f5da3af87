package ratelimiter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/ratelimiter/ratelimiter/internal/admission"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

// Charge is a cost of N units or permits to one key of a quota. N must be at least 1.
type Charge struct {
	Quota *Quota
	Key   string
	N     int64
}

// Reservation is a set of charges whose actual cost can be settled later. If it is never settled, the estimated costs
// remain charged, and it holds its permits for as long as it is reachable.
type Reservation struct {
	// Result describes the most restrictive charge: the one with the longest wait on a denial, and otherwise the one
	// that allows the fewest further requests of the same cost.
	Result

	opaque
}

// opaque hides the charges from users, and exposes them to the interceptor modules.
type opaque = hooks.Opaque[engine.Reservation]

func (r *Reservation) charges() *engine.Reservation { return hooks.Get(&r.opaque) }

// Format prints only the Result, so that logging a reservation reveals no key.
func (r *Reservation) Format(f fmt.State, verb rune) {
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), r.Result)
}

// Reserve makes all the charges or none. The returned Reservation is never nil.
//
// Up to 64 charges are applied as one transaction, in one round trip. If their keys cannot be updated in one
// transaction, as on Cluster, the charges are applied in order and a rejection refunds the earlier ones, which other
// callers may observe briefly.
func Reserve(ctx context.Context, charges ...Charge) (*Reservation, error) {
	r := &Reservation{}
	prepared, err := prepareCharges(make([]engine.Charge, 0, 4), charges)
	if err != nil {
		return r, err
	}
	err = r.charges().Reserve(ctx, prepared)
	r.summarize()
	return r, err
}

// ReserveWait is like [Reserve], but blocks until all the charges are allowed. Like [Quota.WaitN], it triggers no
// lockout, and fails immediately if the wait is known to exceed the deadline of ctx. It holds no units or permits
// while it sleeps.
func ReserveWait(ctx context.Context, charges ...Charge) (*Reservation, error) {
	var last *Reservation
	err := engine.ReserveWait(ctx,
		func() ([]engine.Charge, error) { return prepareCharges(nil, charges) },
		func() *engine.Reservation {
			last = &Reservation{}
			return last.charges()
		})
	if !errors.Is(err, admission.ErrBadCharges) {
		charges[0].Quota.core.metrics.RecordWait(err)
	}
	if last == nil {
		return &Reservation{}, err
	}
	last.summarize()
	return last, err
}

// prepareCharges validates charges, and appends each to prepared with its quota's current rules.
func prepareCharges(prepared []engine.Charge, charges []Charge) ([]engine.Charge, error) {
	if len(charges) == 0 {
		return nil, newBadChargesError(charges, "got no charges")
	}
	for _, c := range charges {
		if c.Quota == nil {
			return nil, newBadChargesError(charges, "a Quota is nil")
		}
		if c.N < 1 {
			return nil, newBadChargesError(charges, fmt.Sprintf("quota %q: the cost must be at least 1, got %d", c.Quota.name, c.N))
		}
		e, compiled := c.Quota.core.engine.Load(), c.Quota.rulesFor(c.Key)
		if e == nil || compiled == nil {
			return nil, ErrNotRunning
		}
		prepared = append(prepared, engine.Charge{Engine: e, Quota: &compiled.Quota, Provider: (*ruleProvider)(c.Quota), Key: c.Key, N: c.N})
	}
	return prepared, nil
}

func newBadChargesError(charges []Charge, problem string) error {
	for _, c := range charges {
		if c.Quota == nil {
			continue
		}
		if e := c.Quota.core.engine.Load(); e != nil {
			return &admission.BadChargesError{Problem: problem, Log: e.Log()}
		}
	}
	return &admission.BadChargesError{Problem: problem, Log: slog.Default()}
}

func (r *Reservation) summarize() {
	summary := r.charges().Summary()
	r.fill(summary.Request.Quota, summary.Outcome)
	r.Degraded = r.charges().Degraded
}

// Settle sets the cost of each charge to actual, and releases the permits. If only is not empty, it settles just the
// charges to those quotas, and leaves the others unsettled. Otherwise the estimated costs, excluding permits, must all
// be equal, unless actual is 0.
//
// If actual is below the estimate, the difference is refunded, only to the store and the window that were charged. A
// token bucket is refunded only the tokens that have not refilled yet. If actual is above the estimate, the difference
// is charged now, even if that leaves the key in debt, and triggers no lockout.
//
// Each charge is settled once, even if ctx is done. After a store error, call Settle again: it retries a charge that
// never reached the store, and returns the same error for one that may have. A nil or rejected reservation has nothing
// to settle.
func (r *Reservation) Settle(_ context.Context, actual int64, only ...*Quota) error {
	if actual < 0 {
		return fmt.Errorf("ratelimiter: Settle: actual must be >= 0, got %d", actual)
	}
	if r == nil || !r.Allowed {
		return nil
	}
	namespaces := make([]*engine.Namespace, 0, 4)
	for _, q := range only {
		if q == nil {
			return errors.New("ratelimiter: Settle: only contains a nil Quota")
		}
		if !r.charges().HasNamespace(q.namespace) {
			return fmt.Errorf("ratelimiter: Settle: the reservation has no charge to quota %q", q.name)
		}
		namespaces = append(namespaces, q.namespace)
	}
	return r.charges().Settle(actual, namespaces)
}

// Cancel refunds every unsettled charge. It is [Reservation.Settle] with an actual cost of 0.
func (r *Reservation) Cancel(ctx context.Context) error { return r.Settle(ctx, 0) }

// ruleProvider adapts a handle to [engine.RuleProvider], through which a reservation reads the current rules when it
// is settled.
type ruleProvider Quota

func (s *ruleProvider) Current(key string) *engine.Quota { return &(*Quota)(s).rulesFor(key).Quota }
