package memstore

import "time"

// publishNextDue copies the next due time of shard n to t.nextDue, where other shards read it, and schedules a sweep
// for it. The shard must be locked.
func (t *Table) publishNextDue(n int) {
	due := t.shards[n].nextDue()
	if t.nextDue[n].Load() != due {
		t.nextDue[n].Store(due)
	}
	t.scheduleSweep(due)
}

// earliestDue returns the shard with the earliest due time, and that time.
func (t *Table) earliestDue() (shard int, due int64) {
	due = never
	for n := range t.nextDue {
		if d := t.nextDue[n].Load(); d < due {
			shard, due = n, d
		}
	}
	return shard, due
}

// expireOrReschedule removes e if it has expired, and otherwise sets its due time to its expiry. Shard n must contain
// e and be locked.
func (t *Table) expireOrReschedule(n int, e *entry, now int64) {
	e.mu.Lock()
	if now >= e.expiresAt {
		e.expiresAt = removed
	}
	expiresAt := e.expiresAt
	e.mu.Unlock()

	if s := &t.shards[n]; expiresAt == removed {
		s.remove(indexHash(e.nameHash(t.seed), e.namespace), e)
		t.releaseCapacity(e.namespace)
	} else {
		s.sift(int(e.heapIndex), expiryItem{expiresAt, e})
	}
	t.publishNextDue(n)
}

// processDue calls expireOrReschedule for up to limit due entries of shard n, and reports whether more are due.
func (t *Table) processDue(n, limit int) bool {
	s := &t.shards[n]
	s.mu.Lock()
	defer s.mu.Unlock()
	now := t.clock.now()
	for ; limit > 0 && s.nextDue() <= now; limit-- {
		t.expireOrReschedule(n, s.heap[0].entry, now)
	}
	t.publishNextDue(n)
	return s.nextDue() <= now
}

func (t *Table) sweep() {
	for n := range t.shards {
		for more := true; more; {
			more = t.processDue(n, sweepBatchSize)
		}
	}
}

// startSweep starts a background sweep immediately, unless it has already started one, for calls that are waiting for
// capacity.
func (t *Table) startSweep() {
	started := t.sweeping.CompareAndSwap(false, true)
	if started {
		time.AfterFunc(0, func() {
			defer t.sweeping.Store(false)
			t.sweep()
		})
	}
}

// scheduleSweep ensures that a sweep runs after the given due time.
func (t *Table) scheduleSweep(due int64) {
	if due >= t.sweepAt.Load()-sweepDelay {
		return
	}
	t.timerMu.Lock()
	defer t.timerMu.Unlock()
	now := t.clock.now()
	at := max(due, now) + sweepDelay
	if at >= t.sweepAt.Load() {
		return
	}
	t.sweepAt.Store(at)
	delay := time.Duration(at-now) * time.Millisecond
	if t.timer != nil {
		t.timer.Reset(delay)
		return
	}
	t.timer = time.AfterFunc(delay, func() {
		t.sweepAt.Store(never)
		t.sweep()
	})
}
