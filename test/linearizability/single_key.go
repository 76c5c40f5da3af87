package linearizability

import (
	"context"
	"time"
)

var singleKeyWorkloads = []workload{
	{name: "Allow", callersPerReplica: 5, callsPerCaller: 4, call: callCounter},
	{name: "quota", callersPerReplica: 5, callsPerCaller: 4, call: callQuota},
	{name: "quota with a hot denied key", callersPerReplica: 5, callsPerCaller: 16, call: func(ctx context.Context, c *caller) (transition, error) {
		return callAllowN(ctx, c, 1)
	}},
}

func resetState(state) (bool, state) { return true, state{} }

func callCounter(ctx context.Context, c *caller) (transition, error) {
	switch c.rng.IntN(14) {
	case 0:
		return resetState, c.Reset(ctx, c.key)
	case 1, 2:
		res, err := c.Peek(ctx, c.key)
		return func(s state) (bool, state) { return !res.Allowed && res.Count == s.count, s }, err
	}
	res, err := c.Allow(ctx, c.key, limit, time.Hour)
	return func(s state) (bool, state) {
		s.count++ // a denied call counts too
		return res.Allowed == (s.count <= limit) && res.Count == s.count, s
	}, err
}

func callQuota(ctx context.Context, c *caller) (transition, error) {
	switch c.rng.IntN(11) {
	case 0:
		return resetState, c.quotas[0].Reset(ctx, c.key)
	case 1:
		res, err := c.quotas[0].Peek(ctx, c.key)
		return func(s state) (bool, state) { return res.Allowed == (s.count < limit) && res.Count == s.count, s }, err
	case 2, 3:
		return callAllowN(ctx, c, 3)
	}
	return callAllowN(ctx, c, 1)
}

func callAllowN(ctx context.Context, c *caller, cost int64) (transition, error) {
	res, err := c.quotas[0].AllowN(ctx, c.key, cost)
	return func(s state) (bool, state) {
		allowed := s.count+cost <= limit
		if allowed {
			s.count += cost
		}
		return res.Allowed == allowed && res.Count == s.count, s
	}, err
}
