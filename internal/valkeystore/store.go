// Package valkeystore is the batcher's backend for Valkey and Redis. It has two Lua scripts, and the map from a
// cluster's keys to its nodes.
package valkeystore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

// Options configures a Store. Each function is called at each use.
type Options struct {
	Client func() valkey.Client // nil while there is no connection
	// MultiKey reports whether a script may have several keys.
	MultiKey func() bool
	Redial   func() // must not block
	// DialSync is [hooks.Peer.DialSync]. If it is nil, every call is batched.
	DialSync func(context.Context, valkey.Client) (hooks.SyncConn, error)
	Timeout  func() time.Duration
	ProbeKey func(suffix string) string
}

// Store is a [batcher.Backend]. It is safe for concurrent use.
type Store struct {
	opts    Options
	slotMap atomic.Pointer[slotMap]
	// sharded is set when a server that claimed to be standalone has replied CROSSSLOT.
	sharded atomic.Bool
	// clockAhead is the last observed offset of the server's clock from the local one, in milliseconds.
	clockAhead atomic.Int64
	// failed is set if a round trip has failed since the slot map was last refreshed.
	failed atomic.Bool

	syncClient       atomic.Pointer[syncClient]
	syncDialRequests chan struct{}

	stop       context.CancelFunc
	background sync.WaitGroup
}

// New returns a running Store.
func New(opts Options) *Store {
	ctx, stop := context.WithCancel(context.Background())
	s := &Store{opts: opts, stop: stop, syncDialRequests: make(chan struct{}, 1)}
	s.slotMap.Store(&slotMap{})
	s.refreshSlotMap(ctx)
	s.background.Go(func() { s.followTopology(ctx) })
	if opts.DialSync != nil {
		s.background.Go(func() { s.maintainSyncClient(ctx) })
	}
	return s
}

// Close stops the Store's goroutines. It does not close the client.
func (s *Store) Close() {
	s.stop()
	s.background.Wait()
}

// SupportsTransactions reports whether one script call may update several keys.
func (s *Store) SupportsTransactions() bool { return s.multiKey(s.opts.Client()) }

func (s *Store) multiKey(client valkey.Client) bool {
	return client != nil && client.Mode() != valkey.ClientModeCluster && s.opts.MultiKey() && !s.sharded.Load()
}

// Reconnect requests a new client, which finds a primary whose DNS name has moved.
func (s *Store) Reconnect() {
	s.failed.Store(true)
	s.opts.Redial()
}

// Weight estimates the server's work for op, in units of one counter. A full batch then takes about a millisecond.
func (s *Store) Weight(op *algo.Op) int {
	w := 1
	if op.Rules == nil {
		return w
	}
	for i := range op.Rules.Rules {
		w += 2
		if r := &op.Rules.Rules[i]; r.Algorithm == algo.SlidingLog || r.Algorithm == algo.Concurrency {
			w += int(r.Limit / 32)
		}
	}
	return w
}

var errNoConnection = batcher.NewStoreError("no connection")

// Exchange sends the groups on the pipelined client, and fills in their replies.
func (s *Store) Exchange(ctx context.Context, groups []batcher.MergedCalls) error {
	return s.newPipelinedRequest(groups).sendAndRecycle(ctx)
}
