// Package recordstore adapts a [store.Store] to a [batcher.Backend]. Each batch is one Update, whose callback runs
// package algo on the values that the store has read.
package recordstore

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/store"
)

// maxActiveUpdates limits the goroutines that can be blocked in a store that ignores its context.
const maxActiveUpdates = 256

// Options configures a Store. The functions are called on each use, so their results may change.
type Options struct {
	Store    store.Store
	Timeout  func() time.Duration
	ProbeKey func(suffix string) string
}

// Store is a [batcher.Backend]. It is safe for concurrent use.
type Store struct {
	opts          Options
	activeUpdates atomic.Int64 // Update calls in progress
}

// New returns a Store. It does no I/O.
func New(opts Options) *Store { return &Store{opts: opts} }

// Weight returns a constant weight, such that a full batch has store.MaxKeys keys.
func (s *Store) Weight(*algo.Op) int { return batcher.MaxWeight / store.MaxKeys }

// Node returns "", because there is only one node.
func (s *Store) Node(string) string { return "" }

// Serves always returns true.
func (s *Store) Serves(string) bool { return true }

// SupportsTransactions always returns true: an Update is atomic over its keys.
func (s *Store) SupportsTransactions() bool { return true }

// Reconnect does nothing: the store manages its own connections.
func (s *Store) Reconnect() {}

// Close does nothing: the application closes the store.
func (s *Store) Close() {}

// Exchange runs the groups in one Update.
func (s *Store) Exchange(ctx context.Context, groups []batcher.MergedCalls) error {
	// The batcher's watchdog times out the callers, and distinguishes a busy process from an unresponsive store. This
	// deadline only releases the resources of the Update, so it is twice the store timeout.
	ctx, cancel := context.WithTimeout(ctx, 2*s.opts.Timeout())
	defer cancel()
	return s.update(ctx, groups)
}

// Probe writes a counter with a one-second window, and returns nil if the store accepts the write.
func (s *Store) Probe(ctx context.Context, _ string) error {
	probe := batcher.Item{Key: s.opts.ProbeKey("0"), Op: algo.Op{Window: 1000, N: 1}}
	return s.update(ctx, []batcher.MergedCalls{{First: &batcher.Call{Items: []batcher.Item{probe}}, Count: 1}})
}

// HealthCheck runs Probe. The limiter calls it at startup.
func (s *Store) HealthCheck(ctx context.Context) error { return s.Probe(ctx, "") }

func (s *Store) update(ctx context.Context, groups []batcher.MergedCalls) (err error) {
	u := newBatchUpdate(groups)
	inProgress := s.activeUpdates.Add(1)
	returned := false // stays false if Update panics or calls runtime.Goexit
	defer func() {
		s.activeUpdates.Add(-1)
		cause := recover()
		if !returned {
			err = batcher.NewStoreError(fmt.Sprint("Update panicked: ", cause))
		}
		if err == nil {
			return
		}
		for i := range groups {
			// The store cannot have saved records that apply never returned.
			groups[i].Fail(err, u.mayHaveWritten)
		}
	}()

	if inProgress > maxActiveUpdates {
		returned = true
		return batcher.NewStoreError(fmt.Sprintf("too many Update calls in progress: the limit is %d", maxActiveUpdates))
	}
	cause := s.opts.Store.Update(ctx, u.keys, u.apply)
	returned = true
	switch {
	case cause != nil:
		return batcher.NewStoreError(cause.Error())
	case !u.applied:
		return batcher.NewStoreError("Update did not call change with one value for each key")
	}
	return nil
}
