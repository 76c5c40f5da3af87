package model

import (
	"math/big"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// bucket holds the deficit of a token bucket. The zero value is a full bucket. The deficit is in 1/Window of a token,
// so nothing is rounded. Methods return a modified copy.
type bucket struct {
	deficit  *big.Int // as of asOf
	asOf     int64
	lastFull int64
	fullBy   int64 // when it is full, at the rate of the last charge or refund
	refunded int64 // tokens refunded since it was last full
}

func (b bucket) deficitAt(r algo.Rule, t int64) *big.Int {
	if t < b.fullBy {
		if remaining := add(b.deficit, multiply(-r.Limit, t-b.asOf)); remaining.Sign() > 0 {
			return remaining
		}
	}
	return new(big.Int)
}

// count returns the deficit at time t, rounded up to whole tokens.
func (b bucket) count(r algo.Rule, t int64) int64 {
	return ceilDiv(b.deficitAt(r, t), r.Window).Int64()
}

func (b bucket) advanceTo(r algo.Rule, t int64) bucket {
	b.deficit, b.asOf = b.deficitAt(r, t), t
	if b.deficit.Sign() == 0 {
		return bucket{}
	}
	return b
}

// withDeficit returns the bucket with the given deficit at time t. Any deficit is cleared after maxDuration.
func (b bucket) withDeficit(r algo.Rule, deficit *big.Int, t int64) bucket {
	b.deficit, b.asOf, b.fullBy = deficit, t, t+maxDuration
	b.fullBy = findEarliest(t, func(t int64) bool { return b.deficitAt(r, t).Sign() == 0 })
	return b.advanceTo(r, t)
}

func (b bucket) consume(r algo.Rule, n, t int64) bucket {
	previousCount := b.count(r, t)
	if previousCount == 0 {
		b.lastFull = t
	}
	return b.withDeficit(r, add(b.deficitAt(r, t), multiply(min(n, maxCount-previousCount), r.Window)), t)
}

func (b bucket) credit(r algo.Rule, n, t int64) bucket {
	b.refunded = min(b.refunded+n, maxCount)
	return b.withDeficit(r, add(b.deficitAt(r, t), multiply(-n, r.Window)), t)
}

// refund refunds n tokens of the original charge, but none that may have refilled.
//
// Missing tokens form a FIFO queue, which refills from the front. The charge's tokens were at the back when it was
// made. The number still outstanding is at least the queue length at that time, minus all tokens that have left the
// queue since, by refill or refund. It is also at least the charge minus the tokens refilled since, whatever was
// refunded.
func (b bucket) refund(r algo.Rule, original receipt, n, t int64) (_ bucket, applied bool) {
	queueLength, level := b.count(r, t), original.buckets[ruleIdentity(r)]
	if queueLength == 0 || b.lastFull > original.at {
		return b, false
	}
	// Progress towards the next token has not left the queue yet.
	refilled := add(multiply(r.Limit, t-original.at), add(b.deficitAt(r, t), multiply(-queueLength, r.Window)))
	outstanding := original.n - clampTokens(floorDiv(refilled, r.Window))
	if b.refunded < maxCount {
		outstanding = max(outstanding, level.queueLength-(b.refunded-level.refunded)-clampTokens(ceilDiv(refilled, r.Window)))
	}
	outstanding = min(outstanding, queueLength)
	if outstanding <= 0 {
		return b, false
	}
	if n >= outstanding { // the token at the front is refunded, so its refill progress is discarded
		b.deficit, b.asOf = multiply(queueLength, r.Window), t
	}
	return b.credit(r, min(n, outstanding), t), true
}

// clampTokens converts n to an int64, capped at a value above any possible deficit.
func clampTokens(n *big.Int) int64 {
	if n.Cmp(big.NewInt(10*maxCount)) > 0 {
		return 10 * maxCount
	}
	return n.Int64()
}
