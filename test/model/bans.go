package model

import (
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// tombstone holds the times at which lockouts and the block were last lifted explicitly. The zero value means none.
type tombstone struct{ lockouts, block, until int64 }

// lockoutBackoff holds the length of a rule's last lockout, which determines the next one's until it expires.
type lockoutBackoff struct {
	length, until int64
	// The length and the remaining lifetime of the previous backoff, which is restored if this lockout is lifted.
	previousLength, previousRemaining int64
}

func (e *evaluation) setLockoutEnd(r algo.Rule, end int64) {
	u := e.usage(r)
	u.lockoutEnd = end
	e.updateUsage(r, u, true)
}

// startLockout starts a lockout. With MaxLockout set, its length is twice the previous one's, up to MaxLockout.
func (e *evaluation) startLockout(r algo.Rule) {
	length := r.Lockout
	if r.MaxLockout > 0 {
		last := e.backoffs[ruleIdentity(r)]
		length = min(max(length, 2*last.length), r.MaxLockout)
		e.backoffs[ruleIdentity(r)] = lockoutBackoff{length, e.now + length + r.MaxLockout, last.length, max(last.until-e.now, 0)}
	}
	e.setLockoutEnd(r, e.now+length)
}

// liftLockout ends a lockout as if it had never started.
func (e *evaluation) liftLockout(r algo.Rule) {
	end := e.usage(r).lockoutEnd
	e.setLockoutEnd(r, 0)
	if e.now >= end {
		return
	}
	e.Lifted = true
	e.updateTombstone(&e.tombstone.lockouts, end)
	if backoff, hasBackoff := e.backoffs[ruleIdentity(r)]; hasBackoff {
		e.backoffs[ruleIdentity(r)] = lockoutBackoff{length: backoff.previousLength, until: min(end-backoff.length+backoff.previousRemaining, backoff.until)}
	}
}

// reset clears all state except the block and the tombstone.
func (e *evaluation) reset() {
	var lastEnd int64
	for _, u := range e.usages {
		lastEnd = max(lastEnd, u.lockoutEnd)
	}
	clear(e.usages)
	clear(e.backoffs)
	e.generation, e.priority, e.denying, e.changed = e.serial, waiterPriority{}, false, true
	e.updateTombstone(&e.tombstone.lockouts, lastEnd)
}

func (e *evaluation) setBlock() {
	if e.N == 0 {
		e.updateTombstone(&e.tombstone.block, e.now+maxDuration)
	} else {
		e.updateTombstone(&e.tombstone.block, max(e.blockEnd, e.now+e.N))
	}
	e.blockEnd, e.changed = e.now+e.N, true
}

// updateTombstone sets field, one of the tombstone's times, to now. The tombstone lasts until banEnd, and at least as
// long as the longest lockout of the rules.
func (e *evaluation) updateTombstone(field *int64, banEnd int64) {
	if !e.WriteTombstone {
		return
	}
	*field, e.tombstone.until = e.now, max(e.tombstone.until, banEnd)
	for _, r := range e.rules {
		e.tombstone.until = max(e.tombstone.until, e.now+r.Lockout, e.now+r.MaxLockout)
	}
}

// checkCachedBan returns the end of a cached ban. The ban applies if it was seen after tombstoneAt, and ends after
// both now and storedEnd.
func (e *evaluation) checkCachedBan(cached algo.Ban, tombstoneAt, storedEnd int64) (end int64, applies bool) {
	seenAt, end := min(cached.Seen, e.now-cached.Age), min(cached.Until, e.now+cached.Left)
	return end, seenAt > tombstoneAt && end > e.now && end > storedEnd
}

func (e *evaluation) restoreBlock(cached algo.Ban) {
	end, applies := e.checkCachedBan(cached, e.tombstone.block, e.blockEnd)
	if applies {
		e.Restored = e.Restored || e.now >= e.blockEnd
		e.blockEnd, e.changed = end, true
	}
}

func (e *evaluation) restoreLockout(cached algo.Lockout) {
	i := slices.IndexFunc(e.rules, func(r algo.Rule) bool {
		return r.Lockout > 0 && ruleIdentity(r) == algo.Rule{Algorithm: cached.Algorithm, Window: cached.Window}
	})
	if i < 0 {
		return
	}
	r := e.rules[i]
	end, applies := e.checkCachedBan(cached.Ban, e.tombstone.lockouts, e.usage(r).lockoutEnd)
	if !applies {
		return
	}
	if !e.usage(r).isLocked(r, e.now) {
		e.Restored, e.generation = true, e.serial // so that no earlier receipt lifts it
	}
	e.setLockoutEnd(r, end)
	if r.MaxLockout > 0 {
		backoff := e.backoffs[ruleIdentity(r)]
		backoff.length, backoff.until = max(backoff.length, cached.Length), end+r.MaxLockout
		e.backoffs[ruleIdentity(r)] = backoff
	}
}

// activeBans returns the block, and the lockout that ends last.
func (e *evaluation) activeBans() (bans algo.Bans) {
	ban := func(end int64) algo.Ban { return algo.Ban{Left: end - e.clock, Seen: e.now, Until: end} }
	if e.now < e.blockEnd {
		bans.Block = ban(e.blockEnd)
	}
	for _, r := range e.rules {
		if u := e.usage(r); u.isLocked(r, e.now) && u.lockoutEnd > bans.Lockout.Until {
			bans.Lockout = algo.Lockout{Ban: ban(u.lockoutEnd), Algorithm: r.Algorithm, Window: r.Window}
			if backoff := e.backoffs[ruleIdentity(r)]; e.now < backoff.until {
				bans.Lockout.Length = backoff.length
			}
		}
	}
	return bans
}
