package model

import (
	"maps"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// keyModel is the reference model of one key of a quota. The zero value is an unused key.
type keyModel struct {
	usages     map[algo.Rule]usageModel     // by identity
	backoffs   map[algo.Rule]lockoutBackoff // by identity
	blockEnd   int64
	tombstone  tombstone
	priority   waiterPriority
	denying    bool
	lastWrite  int64
	generation int64 // the serial of the call that started it; a receipt from another generation is stale
}

// receipt is the model's equivalent of algo.Receipt.
type receipt struct {
	generation, at, n int64
	buckets           map[algo.Rule]bucketLevel // by identity
}

// bucketLevel is the state of a bucket just after a charge.
type bucketLevel struct{ queueLength, refunded int64 }

// modelOp is an algo.Op with the other inputs of the model.
type modelOp struct {
	algo.Op
	original receipt // for a Refund
	clock    int64
	serial   int64
}

// outcome is the expected result of a modelOp. The Receipt of its ResultDetail has no ID or Levels.
type outcome struct {
	algo.Result
	algo.ResultDetail
	receipt receipt
}

// evaluation is a modelOp in progress, on a copy of the key.
type evaluation struct {
	keyModel
	modelOp
	outcome
	rules   []algo.Rule
	args    algo.OpArgs
	now     int64
	changed bool
}

func ruleIdentity(r algo.Rule) algo.Rule { return algo.Rule{Algorithm: r.Algorithm, Window: r.Window} }

func (m *keyModel) usage(r algo.Rule) usageModel { return m.usages[ruleIdentity(r)] }

func (m *keyModel) setUsage(r algo.Rule, u usageModel) { m.usages[ruleIdentity(r)] = u }

// expiresAt returns the expected expiry of the stored key, or 0 if the key must not exist.
func (m *keyModel) expiresAt() int64 {
	t := max(m.blockEnd, m.tombstone.until, m.priority.until)
	for _, u := range m.usages {
		t = max(t, u.expiresAt())
	}
	for _, backoff := range m.backoffs {
		t = max(t, backoff.until)
	}
	return t
}

// advanceTo returns a copy of m without the state that has expired by time t.
func (m *keyModel) advanceTo(t int64) keyModel {
	next := *m
	next.usages, next.backoffs, next.lastWrite = map[algo.Rule]usageModel{}, map[algo.Rule]lockoutBackoff{}, t
	maps.Copy(next.usages, m.usages)
	maps.Copy(next.backoffs, m.backoffs)
	maps.DeleteFunc(next.usages, func(_ algo.Rule, u usageModel) bool { return t >= u.expiresAt() })
	maps.DeleteFunc(next.backoffs, func(_ algo.Rule, backoff lockoutBackoff) bool { return t >= backoff.until })
	if t >= m.tombstone.until {
		next.tombstone = tombstone{}
	}
	if t >= m.priority.until {
		next.priority = waiterPriority{}
	}
	return next
}

// handleClockJump shifts the key's timestamps back if the clock is more than a second behind the last write, so that
// the jump counts as no elapsed time.
func (m *keyModel) handleClockJump(op modelOp) {
	offset := m.lastWrite - op.clock
	if offset <= second {
		return
	}
	for r, u := range m.usages {
		m.usages[r] = u.shiftTimestamps(r, offset)
	}
	for r, backoff := range m.backoffs {
		shiftTimestamps(offset, &backoff.until)
		m.backoffs[r] = backoff
	}
	shiftTimestamps(offset, &m.lastWrite, &m.blockEnd, &m.tombstone.until, &m.tombstone.lockouts, &m.tombstone.block, &m.priority.until, &m.priority.since)
	m.generation = op.serial
}

// apply evaluates op. With dryRun, an attempt only reports whether it would be allowed.
func (m *keyModel) apply(op modelOp, dryRun bool) outcome {
	lastWrite := m.lastWrite
	m.handleClockJump(op)
	now := max(op.clock, m.lastWrite)
	e := evaluation{keyModel: m.advanceTo(now), modelOp: op, rules: op.Rules.Rules, now: now, changed: m.lastWrite != lastWrite}
	if now >= m.expiresAt() {
		e.generation, e.denying = op.serial, false
	}
	if op.Args != nil {
		e.args = *op.Args
	}
	if op.Kind == algo.Reset {
		e.reset()
	}
	for _, r := range e.rules {
		e.setUsage(r, e.usage(r).advanceTo(r, now))
	}
	e.restoreBlock(e.args.CachedBans.Block)
	e.restoreLockout(e.args.CachedBans.Lockout)
	e.execute(dryRun)
	e.fillResult()

	if e.changed {
		*m = e.advanceTo(now)
		if now >= m.expiresAt() {
			*m = keyModel{}
		}
	}
	return e.outcome
}

// applyTransaction evaluates ops on distinct keys atomically. Either all attempts are admitted or none, not counting
// shadow ones, and only the first denial is recorded.
func applyTransaction(keys []*keyModel, ops []modelOp) []outcome {
	outcomes, deniedIndex := make([]outcome, len(keys)), -1
	for i, op := range ops {
		if len(keys) > 1 && op.Kind.IsAttempt() {
			outcomes[i] = keys[i].apply(op, true)
			if deniedIndex < 0 && !outcomes[i].Allowed && !op.Shadow {
				deniedIndex = i
			}
		}
	}
	for i, op := range ops {
		if deniedIndex < 0 || i == deniedIndex {
			restoredInDryRun := outcomes[i].Restored
			outcomes[i] = keys[i].apply(op, false)
			outcomes[i].Restored = outcomes[i].Restored || restoredInDryRun
		}
	}
	return outcomes
}

func (e *evaluation) execute(dryRun bool) {
	switch e.Kind {
	case algo.Reset:
	case algo.Block:
		e.setBlock()
	case algo.Pause:
		e.blockEnd, e.changed = max(e.blockEnd, e.now+e.N), true
	case algo.Charge:
		e.add(e.N)
	case algo.Renew:
		e.releasePermits()
		e.add(e.N)
	case algo.Refund:
		e.refund()
	case algo.Credit:
		for _, r := range e.rules {
			u, changed := e.usage(r).credit(r, e.N, e.now)
			e.updateUsage(r, u, changed)
		}
	default:
		e.evaluateAttempt(dryRun)
	}
}

// updateUsage stores u as the usage of r. changed is whether u differs from the previous usage.
func (e *evaluation) updateUsage(r algo.Rule, u usageModel, changed bool) {
	e.setUsage(r, u)
	e.changed = e.changed || changed
}

func (e *evaluation) add(n int64) {
	for _, r := range e.rules {
		e.setUsage(r, e.usage(r).add(r, n, e.args.Holder, e.now))
	}
	e.changed = true
}

func (e *evaluation) releasePermits() {
	u, changed := e.usage(e.rules[0]).release(e.args.Holder)
	e.updateUsage(e.rules[0], u, changed)
}

func (e *evaluation) refund() {
	if e.rules[0].Algorithm == algo.Concurrency {
		e.releasePermits()
		return
	}
	if e.original.generation != e.generation {
		return
	}
	for _, r := range e.rules {
		u, changed := e.usage(r).refund(r, e.original, e.N, e.now)
		e.updateUsage(r, u, changed)
		if e.usage(r).lockoutEnd > 0 && e.usage(r).available(r, e.now) > 0 {
			e.liftLockout(r)
		}
	}
}
