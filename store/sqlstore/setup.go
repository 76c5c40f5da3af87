package sqlstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// backgroundTimeout is the timeout of an operation that has no caller's context.
const backgroundTimeout = 5 * time.Second

// setup prepares the table once. That may take longer than the deadline of any one call, so it continues after the
// call that started it has returned.
type setup struct {
	ready atomic.Bool

	mu      sync.Mutex
	running *setupAttempt // nil if there is none
}

type setupAttempt struct {
	done chan struct{}
	err  error // set before done is closed
}

// wait returns nil when the table is ready, unless ctx is done.
func (s *setup) wait(ctx context.Context, db database) error {
	if ctx.Err() != nil || s.ready.Load() {
		return ctx.Err()
	}
	attempt := s.startOrJoin(db)
	select {
	case <-attempt.done:
		return attempt.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *setup) startOrJoin(db database) *setupAttempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		s.running = &setupAttempt{done: make(chan struct{})}
		go s.run(db, s.running)
	}
	return s.running
}

func (s *setup) run(db database, attempt *setupAttempt) {
	ctx, cancel := context.WithTimeout(context.Background(), backgroundTimeout)
	defer cancel()
	attempt.err = db.prepare(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready.Store(attempt.err == nil)
	s.running = nil
	close(attempt.done)
}
