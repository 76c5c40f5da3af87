package algo

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// grant is an allowed attempt. kept is the number of tokens consumed, minus those that the caller has refunded.
type grant struct {
	at, kept int64
	receipt  Receipt
}

// checkRateBound returns an error if, in any interval that ends at now, callers kept more tokens than the bucket's
// burst plus its refill. It computes in units of 1/Window tokens to avoid rounding.
func checkRateBound(r *Rule, grants []*grant, now int64) error {
	var kept int64
	for _, g := range slices.Backward(grants) {
		kept += g.kept
		if kept*r.Window > r.Capacity*r.Window+r.Limit*(now-g.at) {
			return fmt.Errorf("callers kept %d tokens in %d ms, more than burst plus refill", kept, now-g.at)
		}
	}
	return nil
}

// runRandomRefunds consumes and refunds tokens in random order, and returns the number that the bucket accepted back.
func runRandomRefunds(rng *rand.Rand, r Rule) (refunded int64, err error) {
	var state State
	var grants, unsettled []*grant
	now, rules := int64(epoch), &RuleSet{[]Rule{r}}
	apply := func(op Op) (result Result, detail ResultDetail) {
		op.Rules = rules
		state.Apply(&op, ClockReading{Clock: now, NewID: rng.Uint32()}, &result, &detail)
		return result, detail
	}

	tokenInterval := r.Window/r.Limit + 1
	for range 120 {
		maxDelays := []int64{0, 0, 0, 1, tokenInterval, tokenInterval * r.Capacity / 2}
		now += rng.Int64N(1 + maxDelays[rng.IntN(len(maxDelays))])

		if len(unsettled) > 0 && rng.IntN(5) < 2 {
			i := max(rng.IntN(2*len(unsettled))-len(unsettled), 0) // biased toward the oldest
			g := unsettled[i]
			unsettled = slices.Delete(unsettled, i, i+1)
			n := min(1+rng.Int64N(2*g.kept), g.kept) // full and partial refunds are equally likely
			before, _ := apply(Op{Kind: Peek, N: 1})
			after, _ := apply(Op{Kind: Refund, N: n, Args: &OpArgs{Receipt: g.receipt}})
			g.kept, refunded = g.kept-n, refunded+before.Count-after.Count
			continue
		}

		kinds := []Kind{Consume, Acquire, ConsumeUpTo, ConsumeUpTo, Prefetch}
		result, detail := apply(Op{Kind: kinds[rng.IntN(len(kinds))], N: 1 + rng.Int64N(r.Capacity)})
		if !result.Allowed {
			continue
		}
		g := &grant{at: now, kept: detail.Receipt.N, receipt: detail.Receipt}
		grants = append(grants, g)
		if rng.IntN(4) > 0 {
			unsettled = append(unsettled, g)
		}
		if err := checkRateBound(&r, grants, now); err != nil {
			return refunded, err
		}
	}
	return refunded, nil
}

func TestRefund_TokenBucketNeverExceedsBurstPlusRefill(t *testing.T) {
	const seedCount = 3000
	var refunded int64
	for seed := range uint64(seedCount) {
		rng := rand.New(rand.NewPCG(seed, 0))
		windows, bursts := []int64{3, 10, 97, second}, []int64{3, 10, 10, 200}
		r := Rule{
			Algorithm: TokenBucket, Limit: 1 + rng.Int64N(12),
			Window: windows[rng.IntN(len(windows))], Capacity: 1 + rng.Int64N(bursts[rng.IntN(len(bursts))]),
		}
		n, err := runRandomRefunds(rng, r)
		if err != nil {
			t.Fatalf("seed %d, limit %d, window %d ms, burst %d: %v", seed, r.Limit, r.Window, r.Capacity, err)
		}
		refunded += n
	}
	// A bucket that ignored every refund would also satisfy the bound.
	if refunded < 10*seedCount {
		t.Errorf("refunded tokens: got %d, want at least %d", refunded, 10*seedCount)
	}
}
