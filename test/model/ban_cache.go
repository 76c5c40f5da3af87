package model

import "github.com/ratelimiter/ratelimiter/internal/algo"

// banCache holds the last lockout and block that a replica has seen on a key. The replica is not notified when they
// are lifted, so only a tombstone prevents it from restoring them.
type banCache struct {
	algo.Bans
	lockoutSeen, blockSeen int64 // on the replica's clock, which is monotonic
}

func (c *banCache) observe(bans algo.Bans, now int64) {
	if bans.Lockout.Left > 0 {
		c.Lockout, c.lockoutSeen = bans.Lockout, now
	}
	if bans.Block.Left > 0 {
		c.Block, c.blockSeen = bans.Block, now
	}
}

// snapshotAt returns the cached bans that a call sent at time now carries.
func (c *banCache) snapshotAt(now int64) algo.Bans {
	bans := c.Bans
	bans.Lockout.Ban, bans.Block = ageBan(c.Lockout.Ban, now-c.lockoutSeen), ageBan(c.Block, now-c.blockSeen)
	return bans
}

func ageBan(ban algo.Ban, age int64) algo.Ban {
	if age >= ban.Left {
		return algo.Ban{}
	}
	ban.Age, ban.Left = age, ban.Left-age
	return ban
}

// cacheOutageBan caches a ban that the store has never seen, as a replica does during an outage.
func (tr *trace) cacheOutageBan(k *tracedKey, plan *algo.RuleSet) {
	var bans algo.Bans
	if r := pickRandom(tr.generator, plan.Rules...); r.Lockout > 0 {
		ban := algo.Ban{Left: r.Lockout, Seen: algo.NotStored, Until: algo.NotStored}
		bans.Lockout = algo.Lockout{Ban: ban, Algorithm: r.Algorithm, Window: r.Window, Length: min(r.Lockout, r.MaxLockout)}
	} else {
		bans.Block = algo.Ban{Left: min(tr.generateDelay(plan, tr.clock), maxDuration), Seen: algo.NotStored, Until: algo.NotStored}
	}
	k.bans.observe(bans, tr.elapsed)
}
