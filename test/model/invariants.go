package model

import (
	"math/big"
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// admission holds the time of a call and the units that it was granted, minus its refund.
type admission struct{ at, n int64 }

// checkAdmissions checks that no interval that ends at the last admission exceeds the upper bound of a rule. It does
// not use the model.
func (tr *trace) checkAdmissions(admitted []*admission) {
	end, sum := admitted[len(admitted)-1].at, int64(0)
	for _, first := range slices.Backward(admitted) {
		sum += first.n
		for _, r := range tr.plans[0].Rules {
			bound, bounded := upperBound(r, first.at, end)
			if bounded && big.NewInt(sum).Cmp(bound) > 0 {
				tr.failf("units admitted from %d to %d: got %d, want at most %v under %+v", first.at, end, sum, bound, r)
			}
		}
	}
}

// upperBound returns the maximum number of units that r admits in [start, end], if r has such a bound.
func upperBound(r algo.Rule, start, end int64) (bound *big.Int, bounded bool) {
	span := end - start
	switch r.Algorithm {
	case algo.FixedWindow: // the interval may start at the very end of a window
		return multiply(r.Limit, 1+(span+r.Window-1)/r.Window), true
	case algo.SlidingWindow:
		return multiply(r.Limit, 1+end/r.Window-start/r.Window), true
	case algo.SlidingLog:
		return multiply(r.Limit, 1+span/r.Window), true
	case algo.TokenBucket:
		return add(big.NewInt(r.Capacity), floorDiv(multiply(span, r.Limit), r.Window)), true
	case algo.Calendar:
		periodStart, _ := r.Schedule.Bounds(end)
		return big.NewInt(r.Limit), start >= periodStart
	}
	return big.NewInt(r.Limit), span < r.Lease
}
