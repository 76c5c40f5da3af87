package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

const eventsPerTrace = 100

// traceStart is far in the future, so that an implementation expires no key by its own clock.
var traceStart = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()

// trace runs random calls on the model and the implementations.
type trace struct {
	generator
	tb              testing.TB
	seed            uint64
	implementations []Implementation // the first is goImplementation
	coverage        Coverage
	// A steady trace has one plan, and no reset, credit, eviction or backward clock jump, so the units that it admits
	// have a simple upper bound.
	steady           bool
	writesTombstones bool // as on a shared store

	plans   [2]*algo.RuleSet // the rules of two replicas, which differ during a reload
	keys    []*tracedKey
	clock   int64 // the store's clock
	elapsed int64 // the replicas' clock
	serial  int64
	history []batchLog
}

// batchLog records one batch, for the failure message.
type batchLog struct {
	clock int64
	calls []call
}

func newTrace(tb testing.TB, implementations ...Implementation) *trace {
	goImpl := &goImplementation{withDetail: stateMap{}, withoutDetail: stateMap{}}
	return &trace{tb: tb, implementations: append([]Implementation{goImpl}, implementations...), coverage: Coverage{}, clock: traceStart}
}

// Run runs count traces, with consecutive seeds starting at first, and fails at the first mismatch. The
// implementations must not have run those seeds before.
func Run(tb testing.TB, first, count uint64, implementations ...Implementation) Coverage {
	coverage := Coverage{}
	for seed := first; seed < first+count; seed++ {
		tr := newTrace(tb, implementations...)
		tr.generator, tr.seed, tr.coverage = newGenerator(tb, seed), seed, coverage
		tr.steady, tr.writesTombstones = tr.drawOneIn(4), !tr.drawOneIn(4)
		tr.clock += tr.Int64N(maxDuration)
		tr.plans[0] = tr.generatePlan()
		tr.plans[1] = tr.plans[0]
		for i := range pickRandom(tr.generator, 1, 1, 2, 3, 6) {
			tr.keys = append(tr.keys, &tracedKey{name: fmt.Sprint(seed, ":", i)})
		}
		for range eventsPerTrace {
			tr.runRandomEvent()
		}
	}
	return coverage
}

func (tr *trace) failf(format string, args ...any) {
	var history strings.Builder
	for _, entry := range tr.history {
		fmt.Fprintf(&history, "at %d:\n", entry.clock)
		for i, c := range entry.calls {
			for _, p := range c.keyOps {
				fmt.Fprintf(&history, "  call %d, %d repeats: key %s, kind %d, N %d, shadow %t, rules %v, args %v\n",
					i, c.repeats, p.key.name, p.op.Kind, p.op.N, p.op.Shadow, p.op.Rules.Rules, p.op.Args)
			}
		}
	}
	tr.tb.Fatalf("%sseed %d: %s", &history, tr.seed, fmt.Sprintf(format, args...))
}

func (tr *trace) advanceClock(ms int64) { tr.clock, tr.elapsed = tr.clock+ms, tr.elapsed+ms }

func (tr *trace) pickPlan() *algo.RuleSet { return pickRandom(tr.generator, tr.plans[:]...) }

// runRandomEvent runs one random event, usually a batch of calls.
func (tr *trace) runRandomEvent() {
	plan, k := tr.pickPlan(), pickRandom(tr.generator, tr.keys...)
	if tr.drawOneIn(3) {
		tr.advanceClock(tr.generateDelay(plan, tr.clock))
	}
	switch percentile := tr.IntN(100); {
	case percentile < 6:
		tr.checkRetryAfter(k, plan)
	case percentile < 8:
		tr.cacheOutageBan(k, plan)
	case percentile < 88 || tr.steady:
		tr.runBatch(tr.generateBatch()...)
	case percentile < 90:
		tr.evictKey(k)
	case percentile < 95:
		jump := pickRandom(tr.generator, 1, tr.generateUpTo(second), second, second+1, second+tr.generateDelay(plan, tr.clock))
		tr.clock = max(tr.clock-jump, traceStart)
	default:
		changed := tr.generateNextPlan(plan)
		tr.plans = [2]*algo.RuleSet{changed, pickRandom(tr.generator, changed, plan)}
	}
}

func (tr *trace) evictKey(k *tracedKey) {
	k.model = keyModel{}
	for _, impl := range tr.implementations {
		impl.Evict(k.name)
	}
}

// generateBatch returns calls on a random subset of the keys, in random order: transactions, equal calls and distinct
// calls.
func (tr *trace) generateBatch() (calls []call) {
	keys := slices.Clone(tr.keys)
	tr.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	keys = keys[tr.IntN(len(keys)):]
	for len(keys) > 0 {
		group := keys[:1+tr.IntN(len(keys))]
		keys = keys[len(group):]
		if len(group) > 1 && tr.drawOneIn(2) {
			calls = append(calls, tr.generateTransaction(group))
		} else {
			calls = append(calls, tr.generateSimilarCalls(group)...)
		}
	}
	return calls
}

// checkRetryAfter checks that a denied call is allowed after RetryAfter, and not earlier.
func (tr *trace) checkRetryAfter(k *tracedKey, plan *algo.RuleSet) {
	if plan.LimitsConcurrency() {
		return // its RetryAfter is only an estimate
	}
	cost := tr.generateCost(plan)
	runOp := func(kind algo.Kind) algo.Result {
		return tr.runBatch(newSingleCall(keyOp{key: k, op: algo.Op{Kind: kind, Rules: plan, N: cost}}))
	}
	denial := runOp(algo.Consume)
	if denial.Allowed {
		return
	}
	tr.advanceClock(denial.RetryAfter - 1)
	early := runOp(algo.Peek)
	if early.Allowed || early.RetryAfter != 1 {
		tr.failf("1 ms before RetryAfter: got %+v, want a denial with RetryAfter 1", early)
	}
	tr.advanceClock(1)
	onTime := runOp(algo.Consume)
	if !onTime.Allowed {
		tr.failf("at RetryAfter: got %+v, want Allowed", onTime)
	}
}
