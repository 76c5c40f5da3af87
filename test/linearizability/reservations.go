package linearizability

import (
	"context"
	"fmt"
	"slices"

	"github.com/ratelimiter/ratelimiter"
)

const (
	accountCount = 3         // each is a key of one of the quotas
	maxCalls     = 3 * 3 * 6 // replicas * callersPerReplica * callsPerCaller
)

// reservationWorkload charges two or three accounts at a time, in random order.
var reservationWorkload = workload{name: "reservations", callersPerReplica: 3, callsPerCaller: 6, call: callReservations}

// heldReservation is an allowed reservation, with the ID of the call that made it.
type heldReservation struct {
	*ratelimiter.Reservation
	id int
}

func (c *caller) lookUpAccount(i int) (*ratelimiter.Quota, string) {
	return c.quotas[i%len(c.quotas)], fmt.Sprint(c.key, "/", i)
}

func (s *state) used(account int) (sum int64) {
	for _, cost := range s.costs[account] {
		sum += int64(cost)
	}
	return sum
}

func callReservations(ctx context.Context, c *caller) (transition, error) {
	switch choice := c.rng.IntN(12); {
	case choice == 0:
		return callReset(ctx, c, c.rng.IntN(accountCount))
	case choice < 4:
		return callInspect(ctx, c, c.rng.IntN(accountCount))
	case choice < 8 && len(c.reservations) > 0:
		return callCancel(ctx, c)
	}
	return callReserve(ctx, c, c.rng.Perm(accountCount)[c.rng.IntN(2):], 1+c.rng.Int64N(4))
}

// callReserve expects Reserve to charge every account or none, and Remaining to show how many more such calls would be
// allowed.
func callReserve(ctx context.Context, c *caller, charged []int, cost int64) (transition, error) {
	var charges []ratelimiter.Charge
	for _, account := range charged {
		quota, key := c.lookUpAccount(account)
		charges = append(charges, ratelimiter.Charge{Quota: quota, Key: key, N: cost})
	}
	r, err := ratelimiter.Reserve(ctx, charges...)
	id := c.id
	if r.Allowed {
		c.reservations = append(c.reservations, heldReservation{r, id})
	}
	return func(s state) (bool, state) {
		available := int64(limit)
		for _, account := range charged {
			available = min(available, limit-s.used(account))
		}
		if available < cost {
			return !r.Allowed, s
		}
		for _, account := range charged {
			s.costs[account][id] = uint8(cost)
		}
		return r.Allowed && r.Remaining/cost == (available-cost)/cost, s
	}, err
}

// callCancel cancels the caller's oldest reservation. An account that was reset since is not refunded.
func callCancel(ctx context.Context, c *caller) (transition, error) {
	oldest := c.reservations[0]
	c.reservations = c.reservations[1:]
	return func(s state) (bool, state) {
		for account := range s.costs {
			s.costs[account][oldest.id] = 0
		}
		return true, s
	}, oldest.Cancel(ctx)
}

func callInspect(ctx context.Context, c *caller, account int) (transition, error) {
	quota, key := c.lookUpAccount(account)
	inspection, err := quota.Inspect(ctx, key)
	return func(s state) (bool, state) {
		differs := func(rule ratelimiter.RuleUsage) bool { return rule.Used != s.used(account) }
		return len(inspection.Rules) > 0 && !slices.ContainsFunc(inspection.Rules, differs), s
	}, err
}

func callReset(ctx context.Context, c *caller, account int) (transition, error) {
	quota, key := c.lookUpAccount(account)
	return func(s state) (bool, state) {
		clear(s.costs[account][:])
		return true, s
	}, quota.Reset(ctx, key)
}
