package testserver

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Proxy is a TCP proxy that injects network faults. It is safe for concurrent use.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu         sync.Mutex
	target     string
	delay      time.Duration
	cutPattern []byte
	connCtx    context.Context // canceled to close the open connections
	closeConns context.CancelFunc
}

// StartProxy forwards connections to target, a host:port, until cleanup.
func StartProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	listener, err := net.Listen("tcp", formatAddress(0))
	requireNoError(tb, err)
	p := &Proxy{listener: listener, target: target}
	p.connCtx, p.closeConns = context.WithCancel(context.Background())
	acceptDone := make(chan struct{})
	go func() {
		defer close(acceptDone)
		p.accept()
	}()
	tb.Cleanup(func() {
		_ = listener.Close()
		<-acceptDone
		p.DropConnections()
		p.running.Wait()
	})
	return p
}

// Addr returns the proxy's host:port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// URL returns a valkey:// URL with no credentials.
func (p *Proxy) URL() string { return "valkey://" + p.Addr() }

// DelayReplies delays each subsequent reply by d. As with network latency, the delays of pipelined replies overlap.
func (p *Proxy) DelayReplies(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

// CutReplies forwards each request that contains text, such as "EVAL", and then closes the connection instead of
// forwarding the next reply: the server executes the command and the client receives no reply. An empty text disables
// this.
func (p *Proxy) CutReplies(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cutPattern = []byte(text)
}

// DropConnections closes every open connection. New ones are still accepted.
func (p *Proxy) DropConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeConns()
	p.connCtx, p.closeConns = context.WithCancel(context.Background())
}

// Retarget forwards new connections to target and does not affect open ones, like a DNS change.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		connCtx, target := p.connCtx, p.target
		p.mu.Unlock()
		p.running.Go(func() { p.serve(connCtx, client, target) })
	}
}

// delayedReply is a chunk of a server's output and its delivery time.
type delayedReply struct {
	data      []byte
	deliverAt time.Time
}

func (p *Proxy) serve(ctx context.Context, client net.Conn, target string) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })

	var dropReply atomic.Bool
	p.running.Go(func() {
		defer disconnect()
		readChunks(client, func(data []byte) bool {
			if _, cutPattern := p.currentFaults(); len(cutPattern) > 0 && bytes.Contains(data, cutPattern) {
				dropReply.Store(true)
			}
			_, err := server.Write(data)
			return err == nil
		})
	})
	replies := make(chan delayedReply, 4096)
	p.running.Go(func() {
		defer close(replies)
		readChunks(server, func(data []byte) bool {
			if dropReply.Load() {
				return false
			}
			delay, _ := p.currentFaults()
			replies <- delayedReply{bytes.Clone(data), time.Now().Add(delay)}
			return true
		})
	})
	for reply := range replies {
		select {
		case <-time.After(time.Until(reply.deliverAt)):
			_, _ = client.Write(reply.data) // the request goroutine detects a closed client and disconnects
		case <-ctx.Done():
		}
	}
}

func (p *Proxy) currentFaults() (delay time.Duration, cutPattern []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.delay, p.cutPattern
}

// readChunks calls handle with each chunk read from conn, until the read fails or handle returns false.
func readChunks(conn net.Conn, handle func([]byte) bool) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := conn.Read(buffer)
		if err != nil {
			return
		}
		more := handle(buffer[:n])
		if !more {
			return
		}
	}
}
