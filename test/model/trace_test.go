package model

import (
	"cmp"
	"flag"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
)

var (
	traceCount = flag.Uint64("traces", 0, "number of seeds for each trace test; 0 selects the test's default")
	firstSeed  = flag.Uint64("seed", 0, "first seed")
)

func forEachSeed(defaultCount uint64, run func(seed uint64)) {
	for i := range cmp.Or(*traceCount, defaultCount) {
		run(*firstSeed + i)
	}
}

// runTraces fails a default run that does not cover a feature, since the run would prove nothing about it.
func runTraces(t *testing.T, defaultCount uint64, implementations ...Implementation) {
	coverage := Run(t, *firstSeed, cmp.Or(*traceCount, defaultCount), implementations...)
	t.Log(coverage)
	for name, count := range coverage {
		if count == 0 && *traceCount == 0 {
			t.Errorf("coverage of %q: got 0, want at least 1", name)
		}
	}
}

func TestTraces_GoAndStoreMatchModel(t *testing.T) {
	runTraces(t, 60, NewStoreImplementation(t, mapstore.New()))
}

func TestTraces_LuaMatchesModel(t *testing.T) {
	s := startLuaImplementation(t)
	runTraces(t, 30, s)
	t.Logf("%d batches needed %d script calls", s.batches, s.scriptCalls)
	if s.scriptCalls <= s.batches && *traceCount == 0 {
		t.Errorf("got %d script calls for %d batches, want more: no batch was resent for a stale calendar period", s.scriptCalls, s.batches)
	}
}

// Random traces rarely reach this state: the bucket is full earlier than at its old rate, which must clear its old
// lockout as its expiry would have.
func TestLuaLockout_RestartsAfterRaisedLimitRefillsBucket(t *testing.T) {
	tr, k := newTrace(t, startLuaImplementation(t)), &tracedKey{name: "k"}
	runTwice := func(kind algo.Kind, limit int64) algo.Result {
		rule := algo.Rule{Algorithm: algo.TokenBucket, Limit: limit, Window: 1000, Capacity: 1, Lockout: 5}
		return tr.runBatch(call{[]keyOp{{key: k, op: algo.Op{Kind: kind, Rules: newRuleSet(rule), N: 1}}}, 2})
	}
	runTwice(algo.Consume, 1)
	tr.advanceClock(10)
	runTwice(algo.Charge, 100)
	result := runTwice(algo.Consume, 100)
	if result.Reason != algo.LockedOut {
		t.Errorf("result: got %+v, want reason LockedOut", result)
	}
}

func newRuleSet(rules ...algo.Rule) *algo.RuleSet { return &algo.RuleSet{Rules: rules} }

func TestLuaMergedCalls_EqualSerialCallsForEveryKind(t *testing.T) {
	tr, k, plan := newTrace(t, startLuaImplementation(t)), &tracedKey{name: "k"}, newRuleSet()
	for algorithm := range algo.TokenBucket + 1 {
		plan.Rules = append(plan.Rules, algo.Rule{Algorithm: algorithm, Limit: 100, Capacity: 100, Window: 1000, Lockout: 50})
	}
	for _, kind := range []algo.Kind{
		algo.Consume, algo.Refund, algo.Acquire, algo.Charge, algo.Peek, algo.Credit, algo.Reset, algo.Prefetch, algo.ConsumeUpTo, algo.Block, algo.Pause,
	} {
		p := keyOp{key: k, op: algo.Op{Kind: kind, Rules: plan, N: 3, WriteTombstone: true}}
		if kind == algo.Refund {
			p.op.N, p.op.Args, p.refundTarget = 2, &algo.OpArgs{}, k.reservations[0]
		}
		tr.runBatch(call{[]keyOp{p}, 40})
		tr.advanceClock(1)
	}
}

// A key that is locked out but has refilled differs in only one field from a key that the fast path admits.
func TestLuaFastPath_KeepsLockoutAfterRefill(t *testing.T) {
	tr := newTrace(t, startLuaImplementation(t))
	rule := algo.Rule{Algorithm: algo.TokenBucket, Limit: 1, Window: second, Capacity: 2, Lockout: minute}
	consumeOp := keyOp{key: &tracedKey{name: "k"}, op: algo.Op{Kind: algo.Consume, Rules: newRuleSet(rule), N: 1}}
	tr.runBatch(call{[]keyOp{consumeOp}, 3})
	tr.advanceClock(second)
	result := tr.runBatch(newSingleCall(consumeOp))
	if result.Reason != algo.LockedOut {
		t.Errorf("result: got %+v, want reason LockedOut", result)
	}
}
