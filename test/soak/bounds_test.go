//go:build soak

package soak_test

import (
	"slices"
	"testing"

	"github.com/ratelimiter/ratelimiter"
)

func (c callCounts) add(other callCounts) callCounts {
	return callCounts{
		Calls: c.Calls + other.Calls, StoreResults: c.StoreResults + other.StoreResults,
		StoreAdmitted: c.StoreAdmitted + other.StoreAdmitted, PolicyAdmitted: c.PolicyAdmitted + other.PolicyAdmitted,
	}
}

// policyBound returns the maximum number of one replica's calls that the policy may admit while the store is
// unavailable.
func policyBound(k key, calls int) int {
	switch {
	case k.Policy == ratelimiter.StorageFailOpen:
		return calls
	case k.Policy == ratelimiter.StorageFailClosed:
		return 0
	case k.Quota:
		return limit / replicaCount
	default:
		return limit
	}
}

// storeBound returns the limit, plus the limit for each restart that may have erased the key. A key that may be
// evicted repeatedly is bounded only by its number of calls.
func storeBound(k key, calls int, loss *dataLoss) int {
	inUse := func(second int64) bool { return k.Second <= second && second <= k.Second+2 }
	if slices.ContainsFunc(loss.evictions, inUse) {
		return calls
	}
	bound := k.limit()
	for _, second := range loss.restarts {
		if inUse(second) {
			bound += k.limit()
		}
	}
	return bound
}

// minAdmitted returns the limit, minus the prefetched units that three replicas may leave unused when a key's second
// ends.
func minAdmitted(k key) int {
	if k.Prefetched {
		return k.limit() / 2
	}
	return k.limit()
}

// checkAdmissions checks that no key exceeds its bound, and that a key with no failed call admits exactly the limit.
func checkAdmissions(t *testing.T, replicas []*replica, loss *dataLoss, healthySeconds []int64) {
	totals := map[key]callCounts{}
	for _, r := range replicas {
		for k, replicaCounts := range r.countsByKey {
			totals[k] = totals[k].add(replicaCounts)
			if bound := policyBound(k, replicaCounts.Calls); replicaCounts.PolicyAdmitted > bound {
				t.Errorf("%+v: one replica's policy admitted %d, want at most %d", k, replicaCounts.PolicyAdmitted, bound)
			}
		}
	}
	var total callCounts
	exact := map[bool]int{} // by whether the key is prefetched
	for k, sum := range totals {
		total = total.add(sum)
		switch bound, noFailures := storeBound(k, sum.Calls, loss), sum.StoreResults == sum.Calls; {
		case sum.StoreAdmitted > bound:
			t.Errorf("%+v: the store admitted %d, want at most %d", k, sum.StoreAdmitted, bound)
		case noFailures && sum.StoreAdmitted < min(minAdmitted(k), sum.Calls):
			t.Errorf("%+v: %+v, want at least %d admitted by the store", k, sum, minAdmitted(k))
		case !noFailures && slices.Contains(healthySeconds, k.Second):
			t.Errorf("%+v: %+v, want no failed call more than %v after the last fault", k, sum, recoveryLimit)
		case noFailures && sum.Calls > k.limit() && sum.StoreAdmitted == k.limit():
			exact[k.Prefetched]++
		}
	}
	t.Logf("%d keys, %d of them admitted exactly the limit with no failed call, and %d more with prefetch; %+v", len(totals), exact[false], exact[true], total)
	if exact[false] == 0 || exact[true] == 0 {
		t.Error("no key reached its limit")
	}
}
