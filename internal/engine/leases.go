package engine

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/async"
)

// leases is the set of active leases, which Close releases.
type leases struct {
	mu        sync.Mutex
	all       map[*lease]struct{}
	closing   bool
	acquirers sync.WaitGroup // attempts on permits that are in progress, and may start a lease
}

func (s *leases) setActive(l *lease, active bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all == nil {
		s.all = map[*lease]struct{}{}
	}
	if active {
		s.all[l] = struct{}{}
	} else {
		delete(s.all, l)
	}
}

// addAcquirer makes releaseAll wait for acquirers.Done. Once releaseAll has begun it does nothing and reports false:
// the engine is closed, so the attempt will fail.
func (s *leases) addAcquirer() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closing {
		s.acquirers.Add(1)
	}
	return !s.closing
}

// releaseAll releases every lease. It first waits for the attempts in progress, which could otherwise acquire a permit
// that is never released. If ctx ends, the remaining permits expire by themselves.
func (s *leases) releaseAll(ctx context.Context) {
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	_ = async.Wait(ctx, s.acquirers.Wait)

	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.all))
	s.mu.Unlock()
	runParallel(len(all), func(i int) { all[i].release(ctx) })
}
