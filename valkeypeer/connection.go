package valkeypeer

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// warmUp is how long a new cluster client waits for its other nodes after the first has replied.
	warmUp = 200 * time.Millisecond
	// closeGrace is how long closing a client may wait for pending replies.
	closeGrace = time.Second
	// bufferSize fits a few full batches. Each redial in an outage allocates two buffers for every node.
	bufferSize = 64 << 10
)

// tuneClient configures a client for a few large pipelined batches, from callers that enforce their own timeouts.
// Retries are disabled and ConnLifetime stays zero, so no command is ever sent twice.
func tuneClient(o *valkey.ClientOption) {
	o.DisableRetry = true
	o.DisableCache = true
	o.PipelineMultiplex = -1 // one connection for each node
	o.ReadBufferEachConn, o.WriteBufferEachConn = bufferSize, bufferSize
	o.AlwaysPipelining = true
	o.ConnWriteTimeout = 3 * time.Second
	o.ClusterOption.ShardsRefreshInterval = time.Second
	o.Sentinel.TopologyRefreshInterval = 5 * time.Second
}

// connection is a client and every socket that it opens. valkey.NewClient cannot be canceled, and the client's Close
// misses a socket that is being dialed; closeSockets handles both cases.
type connection struct {
	client       valkey.Client
	target       endpoint
	handshake    handshake
	replica      bool
	multiKey     atomic.Bool // the result of Peer.MultiKeyScripts for this client
	sockets      context.Context
	closeSockets context.CancelFunc // closes every socket and fails later dials

	clientSockets sync.Map // each open *socket of the client, by dialed address

	reached, secured atomic.Bool // whether any socket has connected, and has finished a TLS handshake
}

// dialWith makes one connection attempt. After an error the connection is closed, and is useful only for its error
// hint.
func dialWith(ctx context.Context, target endpoint, mode handshake) (*connection, error) {
	c := &connection{target: target, handshake: mode}
	c.sockets, c.closeSockets = context.WithCancel(context.Background())
	stopCancel := context.AfterFunc(ctx, c.closeSockets)
	err := c.open()
	notCanceled := stopCancel()
	if !notCanceled {
		err = ctx.Err()
	}
	if err != nil {
		c.closeSockets()
		if c.client != nil {
			c.client.Close()
		}
	}
	return c, err
}

func (c *connection) open() error {
	option, err := c.clientOption()
	if err != nil {
		return err
	}
	// With ForceSingleClient there is a client to close even after an error.
	c.client, err = valkey.NewClient(option)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.sockets, c.target.dialTimeout)
	defer cancel()
	if err := ping(ctx, c.client, warmUp); err != nil {
		return err
	}
	return c.identify(ctx)
}

func (c *connection) clientOption() (o valkey.ClientOption, err error) {
	e := c.target
	o = valkey.ClientOption{
		InitAddress: e.seeds(),
		Username:    e.username,
		Password:    e.password,
		SelectDB:    e.db,
		ClientName:  e.clientName,
		Dialer:      net.Dialer{Timeout: e.dialTimeout, KeepAlive: valkey.DefaultTCPKeepAlive},
		DialCtxFn:   c.dialServer,
	}
	if e.useTLS {
		o.TLSConfig, err = e.pem.config()
	}
	o.Sentinel = valkey.SentinelOption{
		MasterSet:  e.masterSet,
		Username:   e.sentinelUsername,
		Password:   e.sentinelPassword,
		ClientName: e.clientName,
		Dialer:     o.Dialer,
		TLSConfig:  o.TLSConfig,
	}
	tuneClient(&o)
	if c.handshake == bareHandshake {
		useBareHandshake(&o)
	}
	return o, err
}

// dialServer opens each of the client's sockets.
func (c *connection) dialServer(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	if config != nil {
		config = config.Clone()
		config.ServerName = cmp.Or(c.target.serverName, serverName(addr, c.target.seeds()[0]))
		config.InsecureSkipVerify = c.target.skipVerify
	}
	s, conn, err := c.dialSocket(ctx, addr, dialer, config)
	if err != nil {
		return nil, err
	}
	c.clientSockets.Store(addr, s)
	context.AfterFunc(s.ctx, func() { c.clientSockets.CompareAndDelete(addr, s) })
	return c.filterHandshake(conn), nil
}

// filterHandshake wraps conn if the connection must not send HELLO.
func (c *connection) filterHandshake(conn net.Conn) net.Conn {
	if c.handshake == bareHandshake {
		return &helloFilter{Conn: conn}
	}
	return conn
}

// dialSocket returns a socket, and the connection to use: the same, or TLS over it.
func (c *connection) dialSocket(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (*socket, net.Conn, error) {
	if c.sockets.Err() != nil {
		return nil, nil, valkey.ErrClosing
	}
	ctx, cancel := context.WithTimeout(ctx, dialer.Timeout)
	defer cancel()
	defer context.AfterFunc(c.sockets, cancel)()
	raw, err := dialer.DialContext(ctx, c.target.network, addr)
	if err != nil {
		return nil, nil, err
	}
	c.reached.Store(true)
	s := &socket{Conn: raw, tls: config}
	s.ctx, s.cancel = context.WithCancel(c.sockets)
	context.AfterFunc(s.ctx, func() { _ = raw.Close() })
	if config == nil {
		return s, s, nil
	}
	secure := tls.Client(s, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = s.Close()
		return nil, nil, err
	}
	c.secured.Store(true)
	return s, secure, nil
}

func (c *connection) close() {
	closeTimer := time.AfterFunc(closeGrace, c.closeSockets)
	defer closeTimer.Stop()
	c.client.Close()
	c.closeSockets()
}

// socket is one of a connection's sockets. Closing it cancels ctx, which removes it from clientSockets and closes the
// synchronous client that depends on it.
type socket struct {
	net.Conn
	tls    *tls.Config // nil for none
	ctx    context.Context
	cancel context.CancelFunc
}

func (s *socket) Close() error {
	defer s.cancel()
	return s.Conn.Close()
}
