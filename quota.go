package ratelimiter

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
	"github.com/ratelimiter/ratelimiter/internal/merge"
)

// Quota is a handle to a named set of rules. A call must satisfy all of them, and they are checked and updated
// atomically. Reloads apply to existing handles. Get a handle from [RateLimiter.NewQuota] or [RateLimiter.Quota], and
// derive one with other rules from [Quota.Plan] or [Quota.With].
type Quota struct {
	*quotaState
	plan   string       // from Plan
	custom *customRules // from With
}

// quotaState is the state that all handles of one quota share.
type quotaState struct {
	core       *core
	handles    *handleCache[Quota] // the results of With, for all of the limiter's quotas
	name       string
	namespace  *engine.Namespace
	counters   engine.DecisionCounters
	baseHandle *Quota                     // the handle with the quota's own rules
	definition atomic.Pointer[definition] // nil until the config source has been loaded

	registryMu  sync.Locker       // the registry's lock, which guards the fields below
	codeEntry   *QuotaEntry       // nil unless the quota is defined in code
	planHandles map[string]*Quota // the results of Plan; a reload must not remove their plans
}

// buildDefinition merges the quota's entry in s over codeEntry, which may be nil, and validates and
// compiles the result. registryMu must be held.
func (q *quotaState) buildDefinition(codeEntry *QuotaEntry, s *settings) (*definition, error) {
	entry, inConfig := s.entries[q.name]
	if codeEntry != nil {
		entry = merge.Layers(*codeEntry, entry)
	} else if !inConfig {
		return nil, fmt.Errorf("%w, but the program has a handle to it", newUnknownQuotaError(q.name))
	}
	if err := cmp.Or(entry.check(q.name, s.memoryFallback, s.MaxKeyLength), entry.checkRequired(q.name)); err != nil {
		return nil, err
	}
	for _, plan := range slices.Sorted(maps.Keys(q.planHandles)) {
		if _, defined := entry.Plans[plan]; !defined {
			return nil, wrapQuotaError(q.name, fmt.Errorf("plans: the program has a handle to an undefined plan: %w", entry.newUnknownPlanError(plan)))
		}
	}
	return newDefinition(&engine.Quota{Name: q.name, Namespace: q.namespace, Counters: &q.counters, Settings: &s.Settings}, entry), nil
}

func newUnknownQuotaError(name string) error { return fmt.Errorf("no quota is named %.140q", name) }

// customRules holds the rules of a handle from With.
type customRules struct {
	hash  uint64
	rules []Rule
	set   *algo.RuleSet
	// bound caches the result of bindRules for the most recently used definition.
	bound atomic.Pointer[compiledRules]
}

// rulesFor returns the rules that apply to key through this handle, or nil if the config has not been loaded.
func (q *Quota) rulesFor(key string) *compiledRules {
	def := q.definition.Load()
	if def == nil {
		return nil
	}
	if len(def.assigned) > 0 {
		if assigned := def.assigned[key]; assigned != nil {
			return assigned
		}
	}
	switch {
	case q.plan != "":
		return def.plans[q.plan]
	case q.custom == nil:
		return def.base
	}
	bound := q.custom.bound.Load()
	if bound == nil || bound.version != def.version {
		bound = def.bindRules(&def.base.Quota, q.custom.rules, q.custom.set)
		q.custom.bound.Store(bound)
	}
	return bound
}

// prepareRequest fills in req, which must be zero, from the current definition.
func (q *Quota) prepareRequest(req *engine.Request, kind algo.Kind, key string, n int64) error {
	compiled := q.rulesFor(key)
	if compiled == nil {
		return ErrNotRunning
	}
	compiled.InitRequest(req, kind, key, n)
	return nil
}

// prepareAttempt is prepareRequest for a call that consumes units without a reservation. It rejects a concurrency
// quota, because the caller could not release the permits.
func (q *Quota) prepareAttempt(req *engine.Request, kind algo.Kind, key string, n int64) error {
	err := q.prepareRequest(req, kind, key, n)
	switch {
	case err != nil:
		return err
	case n < 1:
		return q.newInvalidCostError(n)
	case req.Op.Rules.LimitsConcurrency():
		return q.newConcurrencyError()
	}
	return nil
}

func (q *Quota) newInvalidCostError(n int64) error {
	return errcontext.Errorf("ratelimiter", "quota %q: the cost must be at least 1, got %d", q.name, n)
}

func (q *Quota) newConcurrencyError() error {
	return errcontext.Errorf("ratelimiter", "quota %q limits concurrency: acquire its permits with Reserve or ReserveWait, and release them with Settle or Cancel", q.name)
}

// Allow is [Quota.AllowN] with a cost of 1.
func (q *Quota) Allow(ctx context.Context, key string) (res Result, err error) {
	err = q.allow(ctx, key, 1, &res)
	return res, err
}

// AllowN consumes n units from every rule if each has that many available, and otherwise consumes nothing. If n can
// never be allowed, the error matches [ErrCostTooHigh]. It treats ctx as [RateLimiter.Allow] does.
func (q *Quota) AllowN(ctx context.Context, key string, n int64) (res Result, err error) {
	err = q.allow(ctx, key, n, &res)
	return res, err
}

func (q *Quota) allow(ctx context.Context, key string, n int64, res *Result) error {
	var req engine.Request
	var out engine.Outcome
	err := q.prepareAttempt(&req, algo.Consume, key, n)
	switch {
	case err != nil: // res reports no usage
	case n > req.Quota.Capacity && req.Quota.Mode == engine.Enforce: // n can never be allowed, so only read the key's usage
		err = req.Quota.CheckCost(n)
		if e := q.core.engine.Load(); e != nil {
			out = e.PeekUsage(ctx, req)
		}
	default:
		err = q.core.decide(ctx, &req, &out, nil)
	}
	res.fill(req.Quota, &out)
	return err
}

// AllowUpTo consumes as many units as are available, up to n, and returns that number. The call is denied only if no
// unit is available. Use it to size a batch to the remaining quota.
func (q *Quota) AllowUpTo(ctx context.Context, key string, n int64) (granted int64, res Result, err error) {
	var req engine.Request
	var out engine.Outcome
	var detail algo.ResultDetail
	err = q.prepareAttempt(&req, algo.ConsumeUpTo, key, min(n, algo.MaxLimit))
	if err == nil {
		err = q.core.decide(ctx, &req, &out, &detail)
	}
	switch {
	case err != nil || !out.Allowed:
		granted = 0
	case req.Quota.Mode != engine.Enforce:
		granted = n
	case out.CountedIn == engine.NoStore: // a policy allowed the call without counting it
		granted = min(n, out.Limit)
	default:
		granted = detail.Receipt.N
	}
	return granted, resultOf(req.Quota, &out), err
}

// Peek reports whether one unit would be allowed now, and consumes nothing. It applies the quota's store-error policy.
func (q *Quota) Peek(ctx context.Context, key string) (Result, error) {
	var req engine.Request
	var out engine.Outcome
	err := q.prepareRequest(&req, algo.Peek, key, 1)
	if err == nil {
		err = q.core.decide(ctx, &req, &out, nil)
	}
	if err == nil {
		q.core.metrics.peeks.Add(1)
	}
	return resultOf(req.Quota, &out), err
}

// Adjust corrects key's usage under every rule. A positive delta is charged even if it exceeds the limit, which leaves
// the key in debt, and triggers no lockout. A negative delta is refunded, down to zero usage, and ends no lockout.
// During an outage, Adjust returns the store's error.
func (q *Quota) Adjust(ctx context.Context, key string, delta int64) error {
	if compiled := q.rulesFor(key); compiled != nil && compiled.Rules.LimitsConcurrency() {
		return q.newConcurrencyError()
	}
	delta = min(max(delta, -algo.MaxUsed), algo.MaxUsed)
	switch {
	case delta < 0:
		return q.mutateKey(ctx, algo.Credit, key, -delta)
	case delta > 0:
		return q.mutateKey(ctx, algo.Charge, key, delta)
	}
	return nil
}

// Reset clears key's usage and lockout on every replica, but not its block. It clears this replica's memory even if
// the shared store fails.
func (q *Quota) Reset(ctx context.Context, key string) error {
	err := q.mutateKey(ctx, algo.Reset, key, 0)
	if err == nil {
		q.core.metrics.resets.Add(1)
	}
	return err
}

// Block denies all calls for key for the duration d, at most 366 days. It replaces any existing block, so a d of 0
// unblocks the key.
//
// During an outage, Block returns the store's error. Under [StorageMemoryFallback] the block then applies on this
// replica, which writes it to the store with the key's next call.
func (q *Quota) Block(ctx context.Context, key string, d time.Duration) error {
	return q.setBlock(ctx, algo.Block, key, d)
}

// Pause is like [Quota.Block], but never shortens an existing block. A d of 0 has no effect.
func (q *Quota) Pause(ctx context.Context, key string, d time.Duration) error {
	if d == 0 {
		return nil
	}
	return q.setBlock(ctx, algo.Pause, key, d)
}

func (q *Quota) setBlock(ctx context.Context, kind algo.Kind, key string, d time.Duration) error {
	isUnblock := d == 0
	if err := checkDuration(d); err != nil && !isUnblock {
		return errcontext.Errorf("ratelimiter", "quota %q: block duration %w", q.name, err)
	}
	return q.mutateKey(ctx, kind, key, duration.CeilMillis(d))
}

// mutateKey executes an operation that modifies key and admits no call: a reset, a block or an adjustment.
func (q *Quota) mutateKey(ctx context.Context, kind algo.Kind, key string, n int64) error {
	var req engine.Request
	if err := q.prepareRequest(&req, kind, key, n); err != nil {
		return err
	}
	// During an outage, a block is still useful in this replica's memory. Any other mutation that was applied only
	// there would be lost when the store recovers, so it returns the error instead.
	setsBlock := (kind == algo.Block || kind == algo.Pause) && n > 0
	if !setsBlock {
		req.Policy = engine.ReturnError
	}
	return q.core.decide(ctx, &req, new(engine.Outcome), nil)
}
