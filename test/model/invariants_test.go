package model

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// Mixed traces rarely have many unsettled charges on one bucket that are refunded out of order while it refills.
func TestTraces_RefundsKeepBucketWithinUpperBound(t *testing.T) {
	forEachSeed(100, func(seed uint64) {
		tr, k := newTrace(t), &tracedKey{name: "k"}
		tr.generator, tr.seed, tr.steady = newGenerator(t, seed), seed, true
		rule := algo.Rule{Algorithm: algo.TokenBucket, Limit: tr.generateUpTo(7), Window: 2 + tr.generateUpTo(30), Capacity: tr.generateUpTo(12)}
		tr.plans = [2]*algo.RuleSet{newRuleSet(rule), newRuleSet(rule)}
		for range eventsPerTrace {
			tr.advanceClock(pickRandom[int64](tr.generator, 0, 0, 1, tr.generateUpTo(1+rule.Window/rule.Limit)))
			tr.runBatch(newSingleCall(tr.generateKeyOp(k, pickRandom(tr.generator, algo.Consume, algo.Consume, algo.Refund))))
		}
	})
}
