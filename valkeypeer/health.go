package valkeypeer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

const healthTimeout = time.Second

// Health is like [Peer.Ping], except that a running peer is always healthy while health_when_degraded is ready.
func (p *Peer) Health(ctx context.Context) error {
	if !p.running.Load() {
		return errNotRunning
	}
	if p.settings.Load().readyWhenDegraded() {
		return nil
	}
	return p.Ping(ctx)
}

// Ping returns nil if the server replies to PING within one second, and otherwise the cause. On a cluster, a reply
// from one node is enough. With no client, the cause is the last dial's error.
func (p *Peer) Ping(ctx context.Context) error {
	client := p.Client()
	if client == nil {
		if err := p.dialErr.Load(); err != nil {
			return errcontext.Errorf("valkeypeer", "no connection: %w", *err)
		}
		return errNotRunning
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if err := ping(ctx, client, 0); err != nil {
		return errcontext.Prefix("valkeypeer", err)
	}
	p.identifyWrapped(ctx)
	return nil
}

// ping sends PING to every node concurrently, and succeeds if any replies. After the first reply it waits up to
// gracePeriod for the others. It does not pass ctx to the client: a client's call can outlive its context, and a
// canceled dial fails every call that shares the connection.
func ping(ctx context.Context, client valkey.Client, gracePeriod time.Duration) error {
	nodes := map[string]valkey.Client{"": client}
	if client.Mode() == valkey.ClientModeCluster {
		nodes = client.Nodes()
	}
	replies := make(chan error, len(nodes))
	for _, node := range nodes {
		go func() { replies <- node.Do(context.Background(), node.B().Ping().Build()).Error() }()
	}

	lastErr := errors.New("the cluster has no node that serves slots")
	var graceTimer <-chan time.Time
	for range nodes {
		select {
		case err := <-replies:
			if err != nil {
				lastErr = fmt.Errorf("ping: %w", err)
			} else if graceTimer == nil {
				graceTimer = time.After(gracePeriod)
			}
		case <-graceTimer:
			return nil
		case <-ctx.Done():
			lastErr = fmt.Errorf("no reply to PING: %w", ctx.Err())
		}
	}
	if graceTimer != nil {
		return nil
	}
	return lastErr
}
