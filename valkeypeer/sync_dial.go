package valkeypeer

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

var errNoSocket = errors.New("the client has no socket to the primary")

// dialSync implements [hooks.Peer.DialSync].
func (p *Peer) dialSync(ctx context.Context, client valkey.Client) (hooks.SyncConn, error) {
	c := p.current.Load()
	if c == nil || c.client != client || client.Mode() == valkey.ClientModeCluster {
		return nil, errNoSocket
	}
	var primary *socket
	for addr := range client.Nodes() { // there is one: the server, or the primary that the sentinels name
		found, _ := c.clientSockets.Load(addr)
		primary, _ = found.(*socket)
	}
	if primary == nil || primary.ctx.Err() != nil {
		return nil, errNoSocket
	}

	// A DNS name may now resolve to another server, so dial the address that the client is connected to.
	dialer := &net.Dialer{Timeout: c.target.dialTimeout, KeepAlive: valkey.DefaultTCPKeepAlive}
	s, conn, err := c.dialSocket(ctx, primary.RemoteAddr().String(), dialer, primary.tls)
	if err != nil {
		return nil, err
	}
	detach := context.AfterFunc(primary.ctx, s.cancel)
	context.AfterFunc(s.ctx, func() { detach() })
	defer context.AfterFunc(ctx, s.cancel)()

	syncClient, err := c.newSyncClient(conn)
	if err != nil {
		s.cancel()
		return nil, err
	}
	return &syncConn{Client: syncClient, socket: s, isIdle: newIdleCheck(s.Conn)}, nil
}

// newSyncClient makes the handshake on conn, with the user, database and name of the pipelined client.
func (c *connection) newSyncClient(conn net.Conn) (valkey.Client, error) {
	o, err := c.clientOption()
	if err != nil {
		return nil, err
	}
	o.InitAddress, o.ForceSingleClient, o.Sentinel = []string{conn.RemoteAddr().String()}, true, valkey.SentinelOption{}
	// A negative timeout turns off socket deadlines, and the background PING, which would overlap a command.
	o.AlwaysPipelining, o.ConnWriteTimeout, o.RingScaleEachConn = false, -1, 1
	var dialed atomic.Bool
	o.DialCtxFn = func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
		if dialed.Swap(true) {
			return nil, &net.OpError{Op: "dial", Net: c.target.network, Err: net.ErrClosed}
		}
		return c.filterHandshake(conn), nil
	}
	client, err := valkey.NewClient(o)
	if err != nil && client != nil {
		client.Close() // ForceSingleClient returns a client even with an error
	}
	return client, err
}

// syncConn is a [hooks.SyncConn].
type syncConn struct {
	valkey.Client
	socket *socket
	isIdle func() bool
}

func (c *syncConn) Usable() bool          { return c.socket.ctx.Err() == nil && c.isIdle() }
func (c *syncConn) Abort()                { c.socket.cancel() }
func (c *syncConn) Done() <-chan struct{} { return c.socket.ctx.Done() }
