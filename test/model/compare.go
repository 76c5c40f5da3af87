package model

import (
	"fmt"
	"reflect"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// tracedKey holds the model of one key, and the state that its callers keep.
type tracedKey struct {
	name         string
	model        keyModel
	reservations []*reservation
	admitted     []*admission
	bans         banCache
}

// reservation is an admitted call.
type reservation struct {
	*admission
	rules         *algo.RuleSet
	holder        int64
	receipt       receipt
	storeReceipts []algo.Receipt // one for each implementation, since their IDs differ
}

// keyOp is one operation on one key.
type keyOp struct {
	key          *tracedKey
	op           algo.Op
	refundTarget *reservation // for a Refund
}

// call is one keyOp, which may be repeated, or several that form a transaction. Implementations receive the repeats
// merged, and the model receives them one at a time.
type call struct {
	keyOps  []keyOp
	repeats int
}

func newSingleCall(keyOps ...keyOp) call { return call{keyOps, 1} }

// runBatch runs a batch of calls on distinct keys, and returns the last result. It fails the test unless the model and
// all implementations agree.
func (tr *trace) runBatch(calls ...call) (last algo.Result) {
	tr.history = append(tr.history, batchLog{tr.clock, calls})
	batches := make([][]batcher.MergedCalls, len(tr.implementations))
	for s, impl := range tr.implementations {
		for _, c := range calls {
			batches[s] = append(batches[s], c.toMergedCalls(s))
		}
		err := impl.Exchange(tr.clock, batches[s])
		if err != nil {
			tr.failf("%s: %v", impl, err)
		}
	}
	for i, c := range calls {
		results := make([]*batcher.Call, len(tr.implementations))
		for s := range results {
			results[s] = batches[s][i].First
		}
		for range c.repeats {
			last = tr.compareResults(c, results)
			for s := range results {
				results[s] = results[s].Next
			}
		}
		for _, p := range c.keyOps {
			tr.compareStored(p.key)
		}
	}
	return last
}

// toMergedCalls converts c to the input of the implementation with index impl.
func (c call) toMergedCalls(impl int) batcher.MergedCalls {
	merged := batcher.MergedCalls{Count: c.repeats}
	for range c.repeats {
		merged.First = &batcher.Call{Next: merged.First}
		for _, p := range c.keyOps {
			if p.refundTarget != nil {
				args := *p.op.Args
				args.Receipt = p.refundTarget.storeReceipts[impl]
				p.op.Args = &args
			}
			merged.First.Items = append(merged.First.Items, batcher.Item{Key: p.key.name, Op: p.op})
		}
	}
	return merged
}

// compareResults applies c to the model once, and compares each implementation's result with the model's outcome.
func (tr *trace) compareResults(c call, results []*batcher.Call) algo.Result {
	tr.serial++
	models, ops := make([]*keyModel, len(c.keyOps)), make([]modelOp, len(c.keyOps))
	for i, p := range c.keyOps {
		models[i], ops[i] = &p.key.model, modelOp{Op: p.op, clock: tr.clock, serial: tr.serial}
		if p.refundTarget != nil {
			ops[i].original = p.refundTarget.receipt
		}
		tr.coverage.addOp(models[i], ops[i])
	}
	outcomes := applyTransaction(models, ops)
	for i, want := range outcomes {
		p, storeReceipts := c.keyOps[i], make([]algo.Receipt, len(results))
		for s, impl := range tr.implementations {
			got := results[s].Items[i].Reply
			storeReceipts[s] = got.Detail.Receipt
			want.Receipt.ID, want.Receipt.Levels = storeReceipts[s].ID, storeReceipts[0].Levels
			if got.Err != nil || got.Result != want.Result || !reflect.DeepEqual(got.Detail, want.ResultDetail) {
				tr.failf("key %s, %s: result differs from the model's: error %v\ngot  %+v %+v\nwant %+v %+v",
					p.key.name, impl, got.Err, got.Result, got.Detail, want.Result, want.ResultDetail)
			}
		}
		tr.coverage.addOutcome(ops[i], want)
		tr.recordOutcome(p, want, storeReceipts)
	}
	return outcomes[len(outcomes)-1].Result
}

// recordOutcome saves the bans and the receipt of o, as a caller would.
func (tr *trace) recordOutcome(p keyOp, o outcome, storeReceipts []algo.Receipt) {
	p.key.bans.observe(o.Bans, tr.elapsed)
	if p.refundTarget != nil {
		p.refundTarget.n -= p.op.N
	}
	if o.receipt.n == 0 {
		return
	}
	created := &reservation{admission: &admission{o.receipt.at, o.receipt.n}, rules: p.op.Rules, receipt: o.receipt, storeReceipts: storeReceipts}
	if p.op.Args != nil {
		created.holder = p.op.Args.Holder
	}
	p.key.reservations, p.key.admitted = append(p.key.reservations, created), append(p.key.admitted, created.admission)
	if tr.steady {
		tr.checkAdmissions(p.key.admitted)
	}
}

// compareStored checks that every implementation stored the model's expiry, and the same bytes as Go.
func (tr *trace) compareStored(k *tracedKey) {
	want, _ := tr.implementations[0].ReadStored(k.name)
	for _, impl := range tr.implementations {
		got, expires := impl.ReadStored(k.name)
		if expires != k.model.expiresAt() || stripID(got) != stripID(want) {
			tr.failf("key %s: %s stored %s with expiry %d\nGo stored %s\nthe model has %+v with expiry %d",
				k.name, impl, formatValue(got), expires, formatValue(want), k.model, k.model.expiresAt())
		}
	}
}

// stripID removes the random ID from a stored value.
func stripID(value string) string {
	if len(value) < 6 {
		return value
	}
	return value[:2] + value[6:]
}

func formatValue(value string) string {
	var s algo.State
	err := s.Decode(value)
	if err != nil {
		return fmt.Sprintf("%x (%v)", value, err)
	}
	return fmt.Sprintf("%+v", s)
}
