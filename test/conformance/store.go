package conformance

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/store"
)

// NewStoreBackend returns the Backend that runs the real clock cases on s.
func NewStoreBackend(s store.Store) Backend {
	return Backend{Options: []ratelimiter.Option{ratelimiter.WithStore(s)}}
}

// NewFakeClockStoreBackend returns the Backend that runs the fake clock cases on s.
func NewFakeClockStoreBackend(s store.Store) Backend {
	return Backend{NewFakeClock: func() (ratelimiter.Option, func(time.Duration)) {
		// The clock starts one day ahead, so that s expires no record by its own clock.
		wrapper := &fakeClockStore{Store: s, start: time.Now().Add(25 * time.Hour).Truncate(time.Hour)}
		return ratelimiter.WithStore(wrapper), func(d time.Duration) { wrapper.elapsed.Add(int64(d)) }
	}}
}

// fakeClockStore wraps a store, and replaces the time that it passes to Update's callback with start plus elapsed.
type fakeClockStore struct {
	store.Store
	start   time.Time
	elapsed atomic.Int64 // a time.Duration
}

func (s *fakeClockStore) Update(ctx context.Context, keys []string, update func(time.Time, [][]byte) []store.Record) error {
	return s.Store.Update(ctx, keys, func(_ time.Time, values [][]byte) []store.Record {
		return update(s.start.Add(time.Duration(s.elapsed.Load())), values)
	})
}
