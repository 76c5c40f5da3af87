package algo

// A store can lose a ban (a lockout or a block) through eviction, a restart or a failover. So each replica caches the
// bans that it has observed and sends them with the key's next Op. To distinguish a lost ban from one that was lifted,
// every operation that lifts a ban writes a tombstone with the current time, which invalidates the cached bans that
// were observed at or before that time.

// lockedUntil returns the end time of the rule's active lockout, or 0 if it has none. Disabling a rule's lockout in
// the configuration unlocks the keys that it has locked out.
func (d *decision) lockedUntil(rule int, u *Usage) int64 {
	if d.rules[rule].Lockout > 0 && d.now < u.Locked {
		return u.Locked
	}
	return 0
}

func lockoutBackoffKind(r *Rule) MetadataKind { return LockoutBackoffKind + MetadataKind(r.Algorithm) }

// triggerLockouts starts a lockout under each rule that has one configured and has fewer than cost units remaining, at
// most once in a sequence of denials. It reports whether it started any.
func (d *decision) triggerLockouts(cost int64, usages []Usage) (triggered bool) {
	for i := range usages {
		u, r := &usages[i], &d.rules[i]
		if r.Lockout == 0 || u.Locked != 0 || d.remaining(i, u) >= cost {
			continue
		}
		u.Locked, triggered = d.now+r.Lockout, true
		if r.MaxLockout > 0 {
			backoff := d.findOrAddMetadata(lockoutBackoffKind(r), r.Window)
			lastLength := backoff.Values[backoffLength]
			length := min(max(2*lastLength, r.Lockout), r.MaxLockout)
			backoff.Values = [...]int64{
				backoffLength: length, backoffPrevLength: lastLength, backoffPrevTTL: max(backoff.Until-d.now, 0),
			}
			u.Locked = d.now + length
			backoff.Until = u.Locked + r.MaxLockout
		}
	}
	return triggered
}

// liftLockout ends the lockout of r after a refund, which means that the refunded attempt was not a failure. It also
// reverts the lockout backoff, so that this lockout does not lengthen the next.
func (d *decision) liftLockout(op *Op, r *Rule, u *Usage) {
	if d.now < u.Locked {
		d.lockoutLifted = true
		d.writeTombstone(op, tombstoneLockouts, u.Locked)
		if backoff := d.findMetadata(lockoutBackoffKind(r), r.Window); backoff != nil {
			triggeredAt := u.Locked - backoff.Values[backoffLength]
			backoff.Until = min(triggeredAt+backoff.Values[backoffPrevTTL], backoff.Until)
			backoff.Values = [3]int64{backoffLength: backoff.Values[backoffPrevLength]}
		}
	}
	u.Locked = 0
}

// reset clears the key's state, except for the block and the tombstone.
func (d *decision) reset(op *Op, stored []Usage, newID uint32) {
	d.id, d.denying = newID, false
	tombstone := d.findMetadata(TombstoneKind, 0)
	d.metadata = nil
	if tombstone != nil {
		*d.findOrAddMetadata(TombstoneKind, 0) = *tombstone
	}
	var lastLockoutEnd int64
	for i := range stored {
		lastLockoutEnd = max(lastLockoutEnd, stored[i].Locked)
	}
	d.writeTombstone(op, tombstoneLockouts, lastLockoutEnd)
}

func (d *decision) block(op *Op) {
	if op.N == 0 {
		d.writeTombstone(op, tombstoneBlock, d.now+MaxDuration)
		d.blockedUntil = 0
		return
	}
	d.writeTombstone(op, tombstoneBlock, max(d.blockedUntil, d.now+op.N))
	d.blockedUntil = d.now + op.N
}

// writeTombstone invalidates the lockouts or the block that replicas have cached up to now; field is tombstoneLockouts
// or tombstoneBlock. The tombstone expires at expiresAt or after the longest lockout of op.Rules, whichever is later.
func (d *decision) writeTombstone(op *Op, field int, expiresAt int64) {
	expiresAt = max(expiresAt, d.now+op.Rules.LongestLockout())
	if op.WriteTombstone && (expiresAt > d.now || d.findMetadata(TombstoneKind, 0) != nil) {
		tombstone := d.findOrAddMetadata(TombstoneKind, 0)
		tombstone.Values[field], tombstone.Until = d.now, max(tombstone.Until, expiresAt)
	}
}

// restoreBans writes op.Args.CachedBans into the state, and reports whether the state changed.
func (d *decision) restoreBans(op *Op, usages []Usage, newID uint32) (changed bool) {
	cached := &op.Args.CachedBans
	changed = d.extendBan(&d.blockedUntil, &cached.Block, tombstoneBlock)
	if cached.Lockout.Left <= 0 {
		return changed
	}
	rule := op.Rules.LockoutRuleIndex(&cached.Lockout)
	if rule < 0 {
		return changed
	}
	wasMissing := usages[rule].Locked <= d.now
	extended := d.extendBan(&usages[rule].Locked, &cached.Lockout.Ban, tombstoneLockouts)
	if !extended {
		return changed
	}
	if wasMissing {
		// The store also lost the usage that triggered the lockout, so any refund would lift it. A new ID invalidates
		// all outstanding receipts.
		d.id = newID
	}
	if r := &d.rules[rule]; r.MaxLockout > 0 {
		backoff := d.findOrAddMetadata(lockoutBackoffKind(r), r.Window)
		backoff.Values[backoffLength] = max(backoff.Values[backoffLength], cached.Lockout.Length)
		backoff.Until = usages[rule].Locked + r.MaxLockout
	}
	return true
}

// extendBan advances *end, the end time of a stored ban, to that of cached, unless the tombstone invalidates cached.
// It reports whether *end changed.
func (d *decision) extendBan(end *int64, cached *Ban, field int) bool {
	// Seen and Until are exact, by the store's clock. The times derived from Age and Left are late by the request's
	// latency, so they apply only if the ban was never stored or the store's clock has moved backward.
	seen, until := min(cached.Seen, d.now-cached.Age), min(cached.Until, d.now+cached.Left)
	tombstone := d.findMetadata(TombstoneKind, 0)
	invalidated := tombstone != nil && seen <= tombstone.Values[field]
	if invalidated || until <= max(*end, d.now) {
		return false
	}
	d.banRestored = d.banRestored || *end <= d.now
	*end = until
	return true
}

func (d *decision) fillBans(usages []Usage, bans *Bans) {
	banUntil := func(until int64) Ban { return Ban{Left: until - d.clock, Seen: d.now, Until: until} }
	*bans = Bans{}
	if d.now < d.blockedUntil {
		bans.Block = banUntil(d.blockedUntil)
	}
	for i := range usages {
		until, r := d.lockedUntil(i, &usages[i]), &d.rules[i]
		if until <= bans.Lockout.Until {
			continue
		}
		bans.Lockout = Lockout{Ban: banUntil(until), Algorithm: r.Algorithm, Window: r.Window}
		if backoff := d.findMetadata(lockoutBackoffKind(r), r.Window); backoff != nil {
			bans.Lockout.Length = backoff.Values[backoffLength]
		}
	}
}
