package ratelimiter_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store"
)

// faultyStore wraps a map store, and injects errors and latency. As on a network, a request that was sent is executed
// even if its context is canceled.
type faultyStore struct {
	records atomic.Pointer[mapstore.Store]
	failing atomic.Bool
	// requestDelay and replyDelay are the one-way latencies, as time.Duration values.
	requestDelay, replyDelay atomic.Int64
	// jitter is called once per direction, and added to that delay. Set it before the store is used.
	jitter func() time.Duration
}

func newFaultyStore(records *mapstore.Store) *faultyStore {
	s := &faultyStore{jitter: func() time.Duration { return 0 }}
	s.records.Store(records)
	return s
}

func (s *faultyStore) Update(ctx context.Context, keys []string, update func(time.Time, [][]byte) []store.Record) error {
	if s.failing.Load() {
		return errors.New("injected store error")
	}
	time.Sleep(time.Duration(s.requestDelay.Load()) + s.jitter())
	err := s.records.Load().Update(context.WithoutCancel(ctx), keys, update)
	replyDelay := time.Duration(s.replyDelay.Load()) + s.jitter()
	if replyDelay == 0 {
		return err
	}
	select {
	case <-time.After(replyDelay):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// runOnFaultyStore runs test under synctest, with a quota on a faultyStore.
func runOnFaultyStore(t *testing.T, cfg ratelimiter.QuotaConfig, test func(*testing.T, *ratelimiter.Quota, *faultyStore)) {
	synctest.Test(t, func(t *testing.T) {
		faulty := newFaultyStore(mapstore.New())
		test(t, assert.For(t).Must(limitertest.Open(t, "", ratelimiter.WithStore(faulty)).NewQuota("q", cfg)), faulty)
	})
}

// deployment is a set of replicas that share a store, with functions that inject faults into the store.
type deployment struct {
	t        *testing.T
	url      string // empty unless the store is Valkey
	opts     []ratelimiter.Option
	replicas []*ratelimiter.RateLimiter

	startOutage   func() (endOutage func()) // makes the store fail every call, but keep its data
	flushStore    func()                    // deletes all data, as a restart does
	setReplyDelay func(time.Duration)       // delays replies; requests are still executed immediately
}

// usesFakeClock reports whether the deployment runs on a faultyStore under synctest, and not on Valkey.
func (d *deployment) usesFakeClock() bool { return d.url == "" }

// runOnEachDeployment calls t.Parallel, and runs test as a subtest on a dedicated Valkey server and on a faultyStore.
func runOnEachDeployment(t *testing.T, test func(*testing.T, *deployment)) {
	t.Parallel()
	t.Run("valkey", func(t *testing.T) { test(t, newValkeyDeployment(t)) })
	t.Run("store", func(t *testing.T) { runOnFakeClockDeployment(t, test) })
}

// newValkeyDeployment starts a dedicated server, which the replicas reach through a proxy.
func newValkeyDeployment(t *testing.T) *deployment {
	server := testserver.Start(t)
	proxy := testserver.StartProxy(t, server.Addr())
	return &deployment{
		t: t, url: proxy.URL(), setReplyDelay: proxy.DelayReplies,
		startOutage: func() func() { return limitertest.StartOutage(t, server) },
		flushStore:  func() { assert.ErrorIs(t, server.Do("FLUSHALL").Error(), nil) },
	}
}

// runOnFakeClockDeployment runs test under synctest, with a deployment on a faultyStore.
func runOnFakeClockDeployment(t *testing.T, test func(*testing.T, *deployment)) {
	synctest.Test(t, func(t *testing.T) {
		s := newFaultyStore(mapstore.New())
		test(t, &deployment{
			t: t, opts: []ratelimiter.Option{ratelimiter.WithStore(s)},
			startOutage: func() func() {
				s.failing.Store(true)
				return func() { s.failing.Store(false) }
			},
			flushStore:    func() { s.records.Store(mapstore.New()) },
			setReplyDelay: func(d time.Duration) { s.replyDelay.Store(int64(d)) },
		})
	})
}

// openReplica opens another limiter on the deployment's store.
func (d *deployment) openReplica(opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	rl := limitertest.Open(d.t, d.url, slices.Concat(d.opts, opts)...)
	d.replicas = append(d.replicas, rl)
	return rl
}

// runDuringOutage runs action while the store fails every call, and returns when every replica has recovered.
func (d *deployment) runDuringOutage(action func()) {
	d.t.Helper()
	endOutage := d.startOutage()
	action()
	endOutage()
	for _, rl := range d.replicas {
		limitertest.AwaitStore(d.t, rl)
	}
}

// runWithLateReplies runs action while the store executes requests but replies after defaultStoreTimeout, and then
// waits for the replies.
func (d *deployment) runWithLateReplies(action func()) {
	d.setReplyDelay(defaultStoreTimeout * 3 / 2)
	action()
	d.setReplyDelay(0)
	time.Sleep(5 * time.Second)
}

// openFallbackLoginQuota opens a replica with the default store timeout, and returns its login quota, which falls back
// to memory.
func (d *deployment) openFallbackLoginQuota() *ratelimiter.Quota {
	return newLoginQuota(d.t, d.openReplica(ratelimiter.WithStoreTimeout(defaultStoreTimeout)), ratelimiter.StorageMemoryFallback)
}
