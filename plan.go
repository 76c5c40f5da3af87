package ratelimiter

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// Plan returns a handle that applies the rules of the named plan. The handle shares the quota's keys, usage, policy,
// mode and metric series, so a key that changes plan keeps its usage.
//
// Reloads apply to the handle, and a reload that removes its plan is rejected.
func (q *Quota) Plan(name string) (*Quota, error) {
	q.registryMu.Lock()
	defer q.registryMu.Unlock()
	if handle := q.planHandles[name]; handle != nil {
		return handle, nil
	}
	err := checkName(name)
	if def := q.definition.Load(); def != nil && def.plans[name] == nil {
		err = def.entry.newUnknownPlanError(name)
	}
	if err != nil {
		return nil, errcontext.Prefix("ratelimiter", wrapQuotaError(q.name, wrapFieldError("plans", err)))
	}
	handle := &Quota{quotaState: q.quotaState, plan: strings.Clone(name)}
	q.planHandles[handle.plan] = handle
	return handle, nil
}

// With is like [Quota.Plan], but for rules that the application stores itself, such as a customer's negotiated limit
// or billing day. It is cheap enough to call for every request, and its memory use is bounded for any number of
// distinct rule sets.
func (q *Quota) With(rules ...Rule) (*Quota, error) {
	hash := hashRules(q.namespace.ID, rules)
	handle := q.findHandle(hash, rules)
	if handle == nil {
		set, err := compileRules("rules", rules)
		if err != nil {
			return nil, errcontext.Prefix("ratelimiter", wrapQuotaError(q.name, err))
		}
		handle = &Quota{quotaState: q.quotaState, custom: &customRules{hash: hash, rules: slices.Clone(rules), set: set}}
		q.handles.add(hash, handle)
	}
	def := q.definition.Load()
	prefetches := def != nil && def.base.Prefetch > 0
	if prefetches && !handle.custom.set.Prefetchable() {
		return nil, errcontext.Prefix("ratelimiter", wrapQuotaError(q.name, def.entry.checkRules("rules", rules)))
	}
	return handle, nil
}

// findHandle returns the cached handle of q that has these rules, or nil. hash is the result of hashRules.
func (q *quotaState) findHandle(hash uint64, rules []Rule) *Quota {
	bucket := q.handles.bucket(hash)
	if bucket == nil {
		return nil
	}
	for i := range bucket {
		handle := bucket[i].Load()
		isCandidate := handle != nil && handle.custom.hash == hash && handle.quotaState == q
		if isCandidate && sameRules(handle.custom.rules, rules) {
			return handle
		}
	}
	return nil
}

// sameRules reports whether a and b are equal. It compares anchors with Time.Equal, because each row that is read from
// a database has its own time.Location.
func sameRules(a, b []Rule) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range a {
		x, y := &a[i], &b[i]
		sameLimit := x.Algorithm == y.Algorithm && x.Limit == y.Limit && x.Burst == y.Burst
		sameWindow := x.Window == y.Window && x.Period == y.Period && x.Zone == y.Zone && x.Anchor.Equal(y.Anchor)
		sameLockout := x.Lockout == y.Lockout && x.MaxLockout == y.MaxLockout
		if !sameLimit || !sameWindow || !sameLockout {
			return false
		}
	}
	return true
}

var zoneSeed = maphash.MakeSeed()

// hashRules mixes the fields explicitly, because maphash.Comparable would take as long as the decision that follows.
// Hashes can collide, so findHandle also compares the rules.
func hashRules(namespaceID uint32, rules []Rule) uint64 {
	hash := uint64(namespaceID)
	mix := func(n int64) {
		hi, lo := bits.Mul64(hash^uint64(n)^0xa0761d6478bd642f, 0x9e3779b97f4a7c15)
		hash = hi ^ lo
	}
	for i := range rules {
		r := &rules[i]
		mix(r.Limit<<16 ^ int64(r.Algorithm)<<8 ^ int64(r.Period))
		mix(int64(r.Window) ^ r.Anchor.Unix())
		mix(r.Burst<<20 ^ int64(r.Lockout) ^ int64(r.MaxLockout)<<1)
		if r.Zone != "" {
			mix(int64(maphash.String(zoneSeed, r.Zone)))
		}
	}
	return hash
}
