package ratelimiter

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// Inspection is the stored state of one key of a quota.
type Inspection struct {
	Rules []RuleUsage
	// BlockedFor is the remaining duration of the key's block, or 0.
	BlockedFor time.Duration
	// RetryAfter is the time until one unit would be allowed if the quota were enforced.
	RetryAfter time.Duration
}

// RuleUsage is the state of one rule in an [Inspection].
type RuleUsage struct {
	Rule Rule
	// Used is the number of units that currently count against the rule. Debt can make it exceed the limit.
	Used int64
	// Remaining is the number of units that the rule has available, ignoring lockouts and blocks.
	Remaining int64
	// ResetIn is the time until Used is 0. For a Calendar rule it is the time until the period ends.
	ResetIn time.Duration
	// LockedFor is the remaining duration of this rule's lockout, or 0.
	LockedFor time.Duration
}

// Inspect atomically reads key's state under each rule, for an operator or a usage page. It consumes nothing, and
// ignores the quota's mode and store-error policy.
func (q *Quota) Inspect(ctx context.Context, key string) (Inspection, error) {
	compiled := q.rulesFor(key)
	if compiled == nil {
		return Inspection{}, ErrNotRunning
	}
	var req engine.Request
	var out engine.Outcome
	var detail algo.ResultDetail
	compiled.InitRequest(&req, algo.Inspect, key, 1)
	req.Policy = engine.ReturnError
	if err := q.core.decide(ctx, &req, &out, &detail); err != nil {
		return Inspection{}, err
	}
	return compiled.newInspection(&out.Result, &detail), nil
}

// KeyUsage is one element of [Quota.Keys].
type KeyUsage struct {
	Key string
	Inspection
}

// Keys iterates, in unspecified order, over the keys that have usage, a lockout or a block, each with the result that
// [Quota.Inspect] would return. A key that has usage only under another plan's rules is included, with zero usage.
// Keys buffers a few hundred keys at a time and blocks no decision, and the loop body may call the quota's methods.
//
// The sequence is not a snapshot. A key that is created or deleted during the iteration may be omitted, and Valkey may
// yield a key twice if many others expire meanwhile.
//
// An error with a non-empty Key means that the key's stored value cannot be decoded, and the iteration continues. Any
// other error ends the sequence, which is then incomplete. That error matches [errors.ErrUnsupported] on a store that
// does not implement store.Scanner, behind a proxy, and under an ACL without +scan.
func (q *Quota) Keys(ctx context.Context) iter.Seq2[KeyUsage, error] {
	return func(yield func(KeyUsage, error) bool) {
		e, def := q.core.engine.Load(), q.definition.Load()
		if e == nil || def == nil {
			yield(KeyUsage{}, ErrNotRunning)
			return
		}
		settings := def.base.Settings
		for keys, err := range e.KeyPages(ctx, settings, q.namespace) {
			if err != nil {
				yield(KeyUsage{}, err)
				return
			}
			if !q.yieldPage(ctx, e, settings, keys, yield) {
				return
			}
		}
	}
}

// yieldPage inspects keys and yields those that are in use. It reports whether the iteration should continue.
func (q *Quota) yieldPage(ctx context.Context, e *engine.Engine, s *engine.Settings, keys []string, yield func(KeyUsage, error) bool) bool {
	keyRules, ruleSets := make([]*compiledRules, len(keys)), make([]*algo.RuleSet, len(keys))
	for i, key := range keys {
		keyRules[i] = q.rulesFor(key)
		ruleSets[i] = keyRules[i].Rules
	}
	for i, r := range e.InspectKeys(ctx, s, q.namespace, keys, ruleSets) {
		more := true
		switch {
		case errors.Is(r.Err, algo.ErrFormat):
			more = yield(KeyUsage{Key: keys[i]}, errcontext.Errorf("ratelimiter", "quota %q: %w", q.name, algo.ErrFormat))
		case r.Err != nil:
			yield(KeyUsage{}, r.Err)
			return false
		case isInUse(&r.Detail):
			more = yield(KeyUsage{keys[i], keyRules[i].newInspection(&r.Result, &r.Detail)}, nil)
		}
		if !more {
			return false
		}
	}
	return true
}

func isInUse(detail *algo.ResultDetail) bool {
	isActive := func(rule algo.RuleState) bool { return rule.Used > 0 || rule.LockedFor > 0 }
	return detail.OtherUsage || detail.Bans.Block.Left > 0 || slices.ContainsFunc(detail.Rules, isActive)
}

func (c *compiledRules) newInspection(result *algo.Result, detail *algo.ResultDetail) Inspection {
	inspection := Inspection{BlockedFor: duration.FromMillis(detail.Bans.Block.Left), RetryAfter: duration.FromMillis(result.RetryAfter)}
	for i, state := range detail.Rules {
		inspection.Rules = append(inspection.Rules, RuleUsage{
			Rule: c.rules[i], Used: state.Used, Remaining: max(c.Rules.Rules[i].Capacity-state.Used, 0),
			ResetIn: duration.FromMillis(state.ResetIn), LockedFor: duration.FromMillis(state.LockedFor),
		})
	}
	return inspection
}
