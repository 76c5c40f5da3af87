package sqlstore

import (
	"context"
	"sync"
	"time"
)

const (
	sweepInterval = time.Second
	// maxSweepRetries is the number of retries of a failed sweep, with exponential backoff. It must be finite, because
	// a store is not notified when its database is closed. The next update restarts sweeping.
	maxSweepRetries = 10
	// maxSweepWait prevents a distant expiry from overflowing a time.Duration.
	maxSweepWait = 24 * time.Hour
)

// sweeper removes expired rows in the background: every sweepInterval while there are updates, and after the last
// update whenever the next row expires. Between sweeps it has only a timer, and no timer runs for an empty table.
type sweeper struct {
	db database

	mu                  sync.Mutex
	timer               *time.Timer // nil before the first update
	active              bool        // a sweep is running, or is due within sweepInterval
	updated             bool        // there was an update since the last sweep started
	consecutiveFailures int
}

func (s *sweeper) recordUpdate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.updated = true
	switch {
	case s.timer == nil:
		s.timer = time.AfterFunc(0, s.run)
	case !s.active:
		s.timer.Reset(sweepInterval)
	}
	s.active = true
}

func (s *sweeper) run() {
	s.mu.Lock()
	inUse := s.updated
	s.active, s.updated = true, false
	s.mu.Unlock()

	wait, rowsLeft := sweepInterval, true
	err := s.deleteExpired()
	if err == nil && !inUse {
		wait, rowsLeft, err = s.timeUntilNextExpiry()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.consecutiveFailures = 0
	} else {
		wait, rowsLeft = sweepInterval<<s.consecutiveFailures, s.consecutiveFailures < maxSweepRetries
		s.consecutiveFailures = min(s.consecutiveFailures+1, maxSweepRetries)
	}
	if s.updated {
		wait, rowsLeft = sweepInterval, true
	}
	s.active = rowsLeft && wait == sweepInterval
	if rowsLeft {
		s.timer.Reset(wait)
	}
}

func (s *sweeper) deleteExpired() error {
	for {
		ctx, cancel := context.WithTimeout(context.Background(), backgroundTimeout)
		more, err := s.db.sweep(ctx)
		cancel()
		if err != nil || !more {
			return err
		}
	}
}

func (s *sweeper) timeUntilNextExpiry() (wait time.Duration, rowsLeft bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), backgroundTimeout)
	defer cancel()
	micros, err := s.db.timeUntilNextSweep(ctx)
	wait = time.Duration(min(micros.Int64, maxSweepWait.Microseconds())) * time.Microsecond
	return max(wait, sweepInterval), micros.Valid, err
}
