package model

import (
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// minYieldRetry is the minimum RetryAfter, in milliseconds, of a waiter that yielded to another.
const minYieldRetry = 10

// fillResult reports the rule that denies the call for longest or, on a tie, has the fewest units remaining.
func (e *evaluation) fillResult() {
	denied := e.Kind.ChecksLimit() && !e.Allowed
	var allowedAt int64
	for i, r := range e.rules {
		u := e.usage(r)
		var ruleAllowedAt int64
		if denied {
			ruleAllowedAt = e.retryAt(r, e.minUnits())
		}
		if denied && u.isLocked(r, e.now) {
			ruleAllowedAt = max(ruleAllowedAt, u.lockoutEnd)
		}
		remaining := max(u.available(r, e.now), 0)
		if i == 0 || ruleAllowedAt > allowedAt || ruleAllowedAt == allowedAt && remaining < e.Remaining {
			allowedAt, e.Rule, e.Count, e.Result.Limit, e.Remaining = ruleAllowedAt, uint8(i), u.count(r, e.now), r.Capacity, remaining
		}
	}
	e.Bans, e.ResetIn = e.activeBans(), e.resetIn(e.rules[e.Rule])
	if denied {
		e.fillDenial(allowedAt)
	}
	e.NextAvailableIn = e.nextAvailableIn()
	if e.Kind == algo.Inspect {
		e.fillInspection()
	}
}

func (e *evaluation) fillDenial(allowedAt int64) {
	e.Reason = algo.OverLimit
	if e.Bans.Lockout.Left > 0 {
		e.Reason, e.Remaining = algo.LockedOut, 0
	}
	if e.Bans.Block.Left > 0 {
		e.Reason, e.Remaining, allowedAt = algo.Blocked, 0, max(allowedAt, e.blockEnd)
	}
	if e.mustYield() { // until both costs are available, or the priority expires
		var bothAllowedAt int64
		for _, r := range e.rules {
			bothAllowedAt = max(bothAllowedAt, e.retryAt(r, min(e.N+e.priority.cost, r.Capacity)))
		}
		allowedAt = max(allowedAt, min(bothAllowedAt, e.priority.until), e.now+minYieldRetry)
	}
	e.RetryAfter = max(allowedAt-e.clock, 0)
	e.ResetIn = max(e.ResetIn, e.RetryAfter)
}

// availableAt returns the time at which r has n units available, if nothing else is consumed.
func (e *evaluation) availableAt(r algo.Rule, n int64) int64 {
	u := e.usage(r)
	return findEarliest(e.now, func(at int64) bool { return u.available(r, at) >= n })
}

// retryAt returns the time at which to retry for n units, or 0 if they are available now. A permit may be released at
// any time, so a Concurrency rule is retried within a second.
func (e *evaluation) retryAt(r algo.Rule, n int64) int64 {
	at := e.availableAt(r, n)
	switch {
	case at == e.now:
		return 0
	case r.Algorithm == algo.Concurrency:
		return min(at, e.clock+second)
	}
	return at
}

func (e *evaluation) resetIn(r algo.Rule) int64 {
	switch u := e.usage(r); {
	case r.Algorithm == algo.Calendar:
		return u.windowAt(r, e.now).expiry - e.clock
	case u.count(r, e.now) == 0:
		return 0
	}
	return e.availableAt(r, r.Capacity) - e.clock
}

// nextAvailableIn returns the time until the reported rule has one more unit remaining. If it has none, it is the time
// until every rule has one.
func (e *evaluation) nextAvailableIn() int64 {
	if e.Count == 0 {
		return e.ResetIn
	}
	reported := e.rules[e.Rule]
	remaining := max(e.usage(reported).available(reported, e.now), 0)
	at := e.retryAt(reported, remaining+1)
	for _, r := range e.rules {
		if remaining == 0 {
			at = max(at, e.retryAt(r, 1))
		}
	}
	return at - e.clock
}

func (e *evaluation) fillInspection() {
	for _, r := range e.rules {
		u := e.usage(r)
		state := algo.RuleState{Used: u.count(r, e.now), ResetIn: e.resetIn(r)}
		if u.isLocked(r, e.now) {
			state.LockedFor = u.lockoutEnd - e.clock
		}
		e.ResultDetail.Rules = append(e.ResultDetail.Rules, state)
	}
	for identity := range e.usages {
		inRuleSet := slices.ContainsFunc(e.rules, func(r algo.Rule) bool { return ruleIdentity(r) == identity })
		e.OtherUsage = e.OtherUsage || !inRuleSet
	}
}
