package valkeystore

import (
	"context"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

const (
	// syncDialInterval is the minimum time between the end of one synchronous connection and the next dial.
	syncDialInterval = 400 * time.Millisecond
	// maxSyncDialInterval caps the interval, which doubles after each failed dial, for example at the server's maxclients.
	maxSyncDialInterval = 30 * time.Second
)

// syncClient is a [batcher.SyncClient]. It makes a single caller about 1.5 times as fast as the pipelined client does.
type syncClient struct {
	store     *Store
	pipelined valkey.Client // the client whose server conn is connected to
	conn      hooks.SyncConn
}

// SyncClient returns the synchronous client if it is usable. Otherwise it requests a dial, and returns nil.
func (s *Store) SyncClient() batcher.SyncClient {
	if c := s.syncClient.Load(); c != nil {
		if c.pipelined == s.opts.Client() && c.conn.Usable() {
			return c
		}
		c.Abort()
	}
	select {
	case s.syncDialRequests <- struct{}{}:
	default:
	}
	return nil
}

func (c *syncClient) Exchange(groups []batcher.MergedCalls) error {
	return c.store.newBatchRequest(c.conn, !c.store.sharded.Load(), groups).sendAndRecycle(context.Background())
}

func (c *syncClient) Abort() { c.conn.Abort() }

// maintainSyncClient dials a synchronous client on request, so that no call waits for a dial.
func (s *Store) maintainSyncClient(ctx context.Context) {
	interval := syncDialInterval
	for {
		select {
		case <-s.syncDialRequests:
			if err := s.runSyncClient(ctx); err != nil {
				interval = min(2*interval, maxSyncDialInterval) // calls use the pipelined client meanwhile
			} else {
				interval = syncDialInterval
			}
			async.Sleep(ctx, interval)
		case <-ctx.Done():
			return
		}
	}
}

// runSyncClient publishes a synchronous client, and returns when its connection has closed, or with the dial's error.
func (s *Store) runSyncClient(ctx context.Context) error {
	pipelined := s.opts.Client()
	if !s.multiKey(pipelined) {
		return nil
	}
	conn, err := s.opts.DialSync(ctx, pipelined)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Abort)()
	s.syncClient.Store(&syncClient{store: s, pipelined: pipelined, conn: conn})
	<-conn.Done()
	s.syncClient.Store(nil)
	return nil
}
