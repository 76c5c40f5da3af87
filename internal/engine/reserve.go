package engine

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// RuleProvider returns a quota's current rules for a key, which a reload may change.
type RuleProvider interface {
	Current(key string) *Quota
}

// Charge is a cost of N units, from 1 to the capacity if it is enforced, to one key of a quota.
type Charge struct {
	Engine   *Engine
	Quota    *Quota
	Provider RuleProvider
	Key      string
	N        int64
}

// Reservation is a set of charges that were all made, or all rejected. The zero value has none.
type Reservation struct {
	// Degraded means that a store failed, and a policy decided some charge.
	Degraded bool

	mu       sync.Mutex // held during a settlement
	charges  []reservedCharge
	rejected *reservedCharge // the rejected charge with the longest retry delay; nil if all were allowed
}

// ReservationKey is the context key under which middleware and interceptors put a request's reservation.
type ReservationKey struct{}

// reservedCharge is the sum of a Reservation's charges to one key.
type reservedCharge struct {
	callResult
	receipt         algo.Receipt
	nextAvailableIn int64
	provider        RuleProvider
	// The number of charges that were merged, and the lowest and highest of their estimates.
	mergedCount, lowest, highest int64

	unenforced bool // it was allowed only because it is not enforced, so settling it changes nothing
	settled    bool
	failure    error  // of a settlement that may have been applied, and so cannot be retried
	lease      *lease // for permits
}

// ChargeView is a read-only view of one charge.
type ChargeView struct {
	Request         *Request
	Outcome         *Outcome
	NextAvailableIn int64 // as in algo.Detail; for a quota only

	engine *Engine
}

func (c *reservedCharge) view() ChargeView {
	return ChargeView{&c.req, &c.out, c.nextAvailableIn, c.engine}
}

// Reserve makes all the charges or none. r must be zero.
func (r *Reservation) Reserve(ctx context.Context, charges []Charge) error {
	return r.reserve(ctx, charges, algo.Consume, algo.WaiterPriority{})
}

func (r *Reservation) reserve(ctx context.Context, charges []Charge, kind algo.Kind, priority algo.WaiterPriority) error {
	r.mergeCharges(charges, kind, priority)
	acquiring := r.beginAcquiring()
	defer func() {
		for _, e := range acquiring {
			e.leases.acquirers.Done()
		}
	}()
	list := getCallList()
	defer list.release()
	for i := range r.charges {
		c := &r.charges[i]
		c.err = c.validate(ctx)
		if c.err != nil && c.req.enforced() {
			return r.reject(c)
		}
		if c.needsStore() {
			list.add(c.engine, &c.req)
		}
	}

	var rejectedCall *call
	if len(list.calls) > 0 {
		rejectedCall = attemptAll(ctx, list.calls)
	}
	var rejected *reservedCharge
	rest := list.calls
	for i := range r.charges {
		c := &r.charges[i]
		if !c.needsStore() {
			continue
		}
		executed := rest[0]
		rest = rest[1:]
		c.callResult, c.receipt, c.nextAvailableIn = executed.callResult, executed.detail.Receipt, executed.detail.NextAvailableIn
		r.Degraded = r.Degraded || c.out.Degraded
		if executed == rejectedCall {
			rejected = c
		}
	}
	if rejected != nil {
		return r.reject(r.longestWait(rejected))
	}
	return r.admit(ctx, list.calls)
}

// needsStore reports whether a validated charge must be executed.
func (c *reservedCharge) needsStore() bool { return c.err == nil && c.req.Quota.Mode != Off }

// mergeCharges merges the charges that have the same key and rules.
func (r *Reservation) mergeCharges(charges []Charge, kind algo.Kind, priority algo.WaiterPriority) {
	r.charges = make([]reservedCharge, 0, len(charges))
next:
	for _, charge := range charges {
		for i := range r.charges {
			c := &r.charges[i]
			sameKey := c.engine == charge.Engine && c.req.Namespace == charge.Quota.Namespace && c.req.Key == charge.Key
			if sameKey && c.req.Op.Rules.Equal(charge.Quota.Rules) {
				c.req.Op.N = min(c.req.Op.N+min(charge.N, algo.MaxUsed), algo.MaxUsed)
				c.mergedCount, c.lowest, c.highest = c.mergedCount+1, min(c.lowest, charge.N), max(c.highest, charge.N)
				continue next
			}
		}
		r.charges = r.charges[:len(r.charges)+1]
		c := &r.charges[len(r.charges)-1]
		c.engine, c.provider, c.mergedCount, c.lowest, c.highest = charge.Engine, charge.Provider, 1, charge.N, charge.N
		charge.Quota.InitRequest(&c.req, kind, charge.Key, min(charge.N, algo.MaxUsed))
		if charge.Quota.Rules.LimitsConcurrency() {
			c.req.Op.Args = &algo.OpArgs{Holder: randomID(), Priority: priority}
		} else if priority.Waiter != 0 {
			c.req.Op.Args = &algo.OpArgs{Priority: priority}
		}
	}
}

func randomID() int64 { return 1 + rand.Int64N(algo.MaxID) }

// validate returns the error that prevents a charge from being executed. For a cost above the capacity, it also fills
// in the key's usage.
func (c *reservedCharge) validate(ctx context.Context) error {
	if !c.req.enforced() {
		if err := c.engine.checkUnenforced(&c.req); err != nil || c.req.Quota.Mode == Off {
			return err
		}
	} else if err := c.req.Quota.CheckCost(c.req.Op.N); err != nil {
		c.out = c.engine.PeekUsage(ctx, c.req)
		return err
	}
	return c.engine.validate(ctx, &c.req)
}

// CheckCost returns ErrCostTooHigh for a cost that an enforced quota could never admit.
func (q *Quota) CheckCost(n int64) error {
	if n <= q.Capacity || q.Mode != Enforce {
		return nil
	}
	return fmt.Errorf("%w: quota %q admits %d at most, not %d", ErrCostTooHigh, q.Name, q.Capacity, n)
}

// PeekUsage returns the outcome for a cost above the capacity: the key's current usage, or zero if that cannot be
// read.
func (e *Engine) PeekUsage(ctx context.Context, req Request) (out Outcome) {
	req.Op.Kind, req.Op.N, req.Op.Args = algo.Peek, 1, nil
	if err := e.decide(ctx, &req, &out, nil); err != nil || out.CountedIn == NoStore {
		return Outcome{}
	}
	out.Allowed, out.Reason, out.RetryAfter = false, 0, 0
	return out
}

// longestWait returns the charge to report after a rejection, since a retry succeeds only when all the charges are
// allowed.
func (r *Reservation) longestWait(rejected *reservedCharge) *reservedCharge {
	longest := rejected
	for i := range r.charges {
		c := &r.charges[i]
		bothDecided := rejected.err == nil && c.err == nil
		if bothDecided && c.req.enforced() && c.out.RetryAfter > longest.out.RetryAfter {
			longest = c
		}
	}
	return longest
}

func (r *Reservation) reject(c *reservedCharge) error {
	r.rejected, c.out.Allowed = c, false
	return c.err
}

// admit completes a reservation whose enforced charges were all allowed.
func (r *Reservation) admit(ctx context.Context, calls []*call) error {
	for i := range r.charges {
		c := &r.charges[i]
		c.req.Key = strings.Clone(c.req.Key) // the caller's key may alias a buffer that it reuses before it settles
		c.unenforced = c.err != nil || !c.out.Allowed
		if c.req.enforced() {
			continue
		}
		if err := c.engine.allowUnenforced(ctx, &c.req, &c.out, c.err); err != nil {
			rollBack(calls, &c.callResult, deadlineFor(&c.req))
			c.err = err
			return r.reject(c)
		}
	}
	r.startLeases()
	return nil
}

// Rejected returns the charge that describes a rejected reservation, or false if it was admitted.
func (r *Reservation) Rejected() (ChargeView, bool) {
	if r.rejected == nil {
		return ChargeView{}, false
	}
	return r.rejected.view(), true
}

// MostRestrictive returns the matching charge that allows the fewest further requests of the same cost. Among those
// that allow none, it returns the one with the longest wait.
func (r *Reservation) MostRestrictive(match func(ChargeView) bool) (ChargeView, bool) {
	var best *reservedCharge
	requestsLeft := func(c *reservedCharge) int64 { return c.out.Remaining / c.req.Op.N }
	moreRestrictive := func(c, than *reservedCharge) bool {
		if requestsLeft(c) == 0 && requestsLeft(than) == 0 {
			return c.nextAvailableIn > than.nextAvailableIn
		}
		return requestsLeft(c) < requestsLeft(than)
	}
	for i := range r.charges {
		if c := &r.charges[i]; match(c.view()) && (best == nil || moreRestrictive(c, best)) {
			best = c
		}
	}
	if best == nil {
		return ChargeView{}, false
	}
	return best.view(), true
}

// Summary returns the charge that describes the reservation, which must have one.
func (r *Reservation) Summary() ChargeView {
	if len(r.charges) == 1 || r.rejected != nil {
		return cmp.Or(r.rejected, &r.charges[0]).view()
	}
	if v, ok := r.MostRestrictive(func(v ChargeView) bool { return v.Request.enforced() }); ok {
		return v
	}
	return r.charges[0].view()
}

// HasNamespace reports whether the reservation has a charge in namespace.
func (r *Reservation) HasNamespace(namespace *Namespace) bool {
	for i := range r.charges { // a copy of a charge would race with its settlement
		if r.charges[i].req.Namespace == namespace {
			return true
		}
	}
	return false
}
