package model

import (
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// generateTransaction returns a call that reserves, settles or inspects several keys.
func (tr *trace) generateTransaction(keys []*tracedKey) call {
	var keyOps []keyOp
	kind := pickRandom(tr.generator, algo.Consume, algo.Consume, algo.Consume, algo.Consume, algo.Acquire, algo.Refund, algo.Refund, algo.Inspect)
	for _, k := range keys {
		p := tr.generateKeyOp(k, kind)
		p.op.Shadow = kind.IsAttempt() && tr.drawOneIn(5)
		keyOps = append(keyOps, p)
	}
	return newSingleCall(keyOps...)
}

// generateSimilarCalls returns one call of the same kind for each key. Calls without OpArgs are equal, and may be
// repeated.
func (tr *trace) generateSimilarCalls(keys []*tracedKey) (calls []call) {
	kind, repeats := tr.generateKind(), pickRandom(tr.generator, 1, 1, 1, 2, 2+tr.IntN(10))
	var shared algo.Op
	for _, k := range keys {
		c := newSingleCall(tr.generateKeyOp(k, kind))
		op := &c.keyOps[0].op
		switch {
		case op.Args == nil && shared.Rules == nil:
			shared, c.repeats = *op, repeats
		case op.Args == nil:
			*op, c.repeats = shared, repeats
		case op.Kind == algo.Consume && op.Args.Holder == 0: // callers may share their cached bans
			c.repeats = repeats
		}
		calls = append(calls, c)
	}
	return calls
}

func (tr *trace) generateKind() algo.Kind {
	switch percentile := tr.IntN(100); {
	case percentile < 40:
		return algo.Consume
	case percentile < 52:
		return algo.Acquire
	case percentile < 70:
		return algo.Refund
	case percentile < 86:
		return pickRandom(tr.generator, algo.Peek, algo.Inspect, algo.ConsumeUpTo, algo.Prefetch)
	case percentile < 94 || tr.steady:
		return pickRandom(tr.generator, algo.Charge, algo.Charge, algo.Block, algo.Block, algo.Pause)
	}
	return pickRandom(tr.generator, algo.Reset, algo.Credit)
}

// generateKeyOp returns an operation of the given kind, or of the closest kind that is valid for the key and the plan.
func (tr *trace) generateKeyOp(k *tracedKey, kind algo.Kind) keyOp {
	plan := tr.pickPlan()
	p := keyOp{key: k, op: algo.Op{Kind: kind, Rules: plan, N: tr.generateCost(plan), WriteTombstone: tr.writesTombstones}}
	var args algo.OpArgs
	switch {
	case kind == algo.Refund && len(k.reservations) > 0:
		p.refundTarget = tr.popRecentReservation(k)
		units := p.refundTarget.receipt.n
		p.op.Rules, p.op.N, args.Holder = p.refundTarget.rules, units, p.refundTarget.holder
		if !p.op.Rules.LimitsConcurrency() && tr.drawOneIn(2) {
			p.op.N = tr.generateUpTo(units)
		}
	case kind == algo.Refund, kind == algo.Peek, kind == algo.Inspect:
		p.op.Kind, p.op.N = pickRandom(tr.generator, algo.Peek, algo.Inspect), 1
	case kind == algo.Reset:
		p.op.N = 0
	case kind == algo.Block, kind == algo.Pause:
		p.op.N = min(tr.generateDelay(plan, tr.clock), maxDuration)
		if kind == algo.Block && tr.drawOneIn(2) {
			p.op.N = 0
		}
	case plan.LimitsConcurrency():
		args.Holder = tr.convertToPermitOp(k, &p.op)
	case (kind == algo.Charge || kind == algo.Credit) && tr.extreme && tr.drawOneIn(2):
		p.op.N = tr.generateUpTo(maxCount)
	}
	if kind == algo.Acquire && tr.drawOneIn(2) {
		args.Priority = algo.WaiterPriority{Waiter: pickRandom[int64](tr.generator, 1, 2, algo.MaxID), Waited: tr.generateUpTo(3 * second)}
	}
	if tr.drawOneIn(2) {
		args.CachedBans = k.bans.snapshotAt(tr.elapsed)
	}
	if p.refundTarget != nil || args.Holder != 0 || args.Priority.Waiter != 0 || args.CachedBans.Block.Left+args.CachedBans.Lockout.Left > 0 {
		p.op.Args = &args
	}
	return p
}

func (tr *trace) popRecentReservation(k *tracedKey) *reservation {
	i := max(len(k.reservations)-pickRandom(tr.generator, 1, 1, 2, 1+tr.IntN(8)), 0)
	popped := k.reservations[i]
	k.reservations = slices.Delete(k.reservations, i, i+1)
	return popped
}

// convertToPermitOp makes op acquire or renew permits, and returns their holder ID.
func (tr *trace) convertToPermitOp(k *tracedKey, op *algo.Op) (holder int64) {
	if op.Kind == algo.Consume || op.Kind == algo.Acquire {
		return 1 + tr.Int64N(algo.MaxID)
	}
	op.Kind, holder = algo.Renew, 1+tr.Int64N(algo.MaxID) // as for permits acquired during an outage
	if len(k.reservations) > 0 {
		if r := pickRandom(tr.generator, k.reservations...); r.holder != 0 {
			op.N, holder = r.receipt.n, r.holder
		}
	}
	return holder
}
