package engine

import (
	"cmp"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// Settings is the part of the configuration that calls read. It is immutable.
type Settings struct {
	KeyPrefix     string
	MaxKeyLength  int
	MemoryPrimary bool // there is no shared store, or force_memory is on
	Memory        MemoryLimits
	Timeout       time.Duration
}

// MemoryLimits configures the memory table. In a Request, a zero field inherits from the Settings.
type MemoryLimits struct {
	MaxEntries int
	WhenFull   FullPolicy
	// Limit and Window, unless 0, replace a counter's during an outage.
	Limit, Window int64
}

// FullPolicy decides a new key when the memory table is full.
type FullPolicy uint8

// The policies for a full table.
const (
	FullAllow FullPolicy = iota + 1
	FullDeny
)

// Policy decides a call when the shared store fails.
type Policy uint8

// The policies for a store error.
const (
	ReturnError Policy = iota // as FailClosed, but not counted as a policy's decision
	FailOpen
	FailClosed
	MemoryFallback
)

// Mode says whether a quota's denials take effect.
type Mode uint8

// The modes.
const (
	Enforce Mode = iota
	Shadow
	Off
)

// Namespace separates the keys of one quota or middleware from all others, in every store.
type Namespace struct {
	ID     uint32 // identifies it in memory; IDs are assigned from allowNamespaceID up
	Suffix string // follows the key prefix in a shared store
}

// allowNamespaceID is the ID of the namespace of Allow and Wait.
const allowNamespaceID = 0

// Quota is one rule set of a quota, with its settings. It is immutable. A quota with plans has several, which share
// Name, Namespace and Counters.
type Quota struct {
	Name      string
	Namespace *Namespace
	Counters  *DecisionCounters
	Settings  *Settings

	Rules    *algo.RuleSet
	Fallback *algo.RuleSet // Rules itself, unless they are divided in an outage
	Capacity int64
	Policy   Policy
	Mode     Mode
	Prefetch int64
}

// StoreKind identifies a store.
type StoreKind uint8

// The kinds of store.
const (
	NoStore StoreKind = iota
	Memory
	Shared
)

// Request is one operation on one key.
type Request struct {
	Settings  *Settings
	Namespace *Namespace
	Key       string
	Op        algo.Op
	Quota     *Quota        // nil for a counter
	Memory    *MemoryLimits // nil unless the call site overrides some
	Policy    Policy
	// PinnedTo is the store that a refund must use. With NoStore, the Settings select the store.
	PinnedTo StoreKind
}

// Outcome is the result of a Request.
type Outcome struct {
	algo.Result
	CountedIn StoreKind
	Degraded  bool  // the shared store failed, and the policy decided
	InDoubt   bool  // the shared store returned an error or no reply, and may have applied the operation
	At        int64 // time of the decision in Unix milliseconds, if CountedIn is Memory
}

// InitRequest fills in req, which must be zero, for an operation on one of q's keys. Returning a Request would cost a
// tenth of a call in memory.
func (q *Quota) InitRequest(req *Request, kind algo.Kind, key string, n int64) {
	req.Settings, req.Namespace, req.Key, req.Quota, req.Policy = q.Settings, q.Namespace, key, q, q.Policy
	req.Op.Kind, req.Op.Rules, req.Op.N = kind, q.Rules, n
}

func (r *Request) enforced() bool { return r.Quota == nil || r.Quota.Mode == Enforce }

func (r *Request) usesSharedStore() bool {
	return r.PinnedTo == Shared || r.PinnedTo == NoStore && !r.Settings.MemoryPrimary
}

// isResetOrUnblock reports whether the request is a reset or an unblock, which apply to both stores.
func (r *Request) isResetOrUnblock() bool {
	return r.Op.Kind == algo.Reset || r.Op.Kind == algo.Block && r.Op.N == 0
}

// mayEndDenial reports whether the request can end a denial sooner, as a shorter block does.
func (r *Request) mayEndDenial() bool {
	kind := r.Op.Kind
	return kind == algo.Reset || kind == algo.Refund || kind == algo.Credit || kind == algo.Block
}

func (r *Request) setsBlock() bool {
	return (r.Op.Kind == algo.Block || r.Op.Kind == algo.Pause) && r.Op.N > 0
}

func (r *Request) maxEntries() int {
	if r.Memory != nil && r.Memory.MaxEntries > 0 {
		return r.Memory.MaxEntries
	}
	return r.Settings.Memory.MaxEntries
}

// memoryLimits returns the request's overrides, merged with the settings.
func (r *Request) memoryLimits() MemoryLimits {
	shared := r.Settings.Memory
	if r.Memory == nil {
		return shared
	}
	return MemoryLimits{
		MaxEntries: r.maxEntries(), WhenFull: cmp.Or(r.Memory.WhenFull, shared.WhenFull),
		Limit: cmp.Or(r.Memory.Limit, shared.Limit), Window: cmp.Or(r.Memory.Window, shared.Window),
	}
}

// FallbackOp returns the operation under the limits for memory fallback.
func (r *Request) FallbackOp() algo.Op {
	op := r.Op
	if r.Quota != nil {
		op.Rules = r.Quota.Fallback
	} else {
		limits := r.memoryLimits()
		op.Limit, op.Window = cmp.Or(limits.Limit, op.Limit), cmp.Or(limits.Window, op.Window)
	}
	return op
}

// AppliedOp returns the operation that produced out.
func (r *Request) AppliedOp(out *Outcome) algo.Op {
	if out.Degraded && out.CountedIn == Memory {
		return r.FallbackOp()
	}
	return r.Op
}

func capacity(op *algo.Op) int64 {
	if op.Rules != nil {
		return op.Rules.Capacity()
	}
	return op.Limit
}

// uncounted returns the result of a call that a policy allows without counting it.
func uncounted(op *algo.Op) algo.Result {
	return algo.Result{Allowed: true, Limit: capacity(op), Remaining: capacity(op)}
}

// clone returns a request that may be kept after its caller has returned.
func (r *Request) clone() Request {
	kept := *r
	kept.Key = strings.Clone(r.Key)
	return kept
}

// newRefundRequest returns the request that refunds n units of r's charge, or releases its permits.
func (r *Request) newRefundRequest(store StoreKind, rules *algo.RuleSet, receipt algo.Receipt, n int64) Request {
	args := &algo.OpArgs{Receipt: receipt}
	if r.Op.Args != nil {
		args.Holder = r.Op.Args.Holder
	}
	return Request{
		Settings: r.Settings, Namespace: r.Namespace, Key: r.Key, Quota: r.Quota, PinnedTo: store,
		Op: algo.Op{Kind: algo.Refund, Rules: rules, N: n, Args: args},
	}
}
