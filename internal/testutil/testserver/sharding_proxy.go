package testserver

import (
	"bufio"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// ShardingProxy distributes keys over two servers, like Envoy's Redis proxy. It does not support HELLO, and routes a
// script to the owner of its first key, regardless of its other keys. Besides scripts, it supports only PING, SCRIPT
// and a few single-key commands.
type ShardingProxy struct {
	Shards []*Server

	addr string
}

// StartShardingProxy starts two servers and a proxy in front of them.
func StartShardingProxy(tb testing.TB) *ShardingProxy {
	tb.Helper()
	p := &ShardingProxy{Shards: []*Server{Start(tb), Start(tb)}}
	listener, err := net.Listen("tcp", formatAddress(0))
	requireNoError(tb, err)
	p.addr = listener.Addr().String()
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			// Any error closes the connection, which is how the client detects it.
			running.Go(func() { _ = p.serve(ctx, client) })
		}
	})
	tb.Cleanup(func() {
		_ = listener.Close()
		stop()
		running.Wait()
	})
	return p
}

// Addr returns the proxy's host:port.
func (p *ShardingProxy) Addr() string { return p.addr }

// URL returns a valkey:// URL with no credentials.
func (p *ShardingProxy) URL() string { return "valkey://" + p.addr }

// Owner returns the server that stores key.
func (p *ShardingProxy) Owner(key string) *Server {
	return p.Shards[crc32.ChecksumIEEE([]byte(key))%uint32(len(p.Shards))]
}

// serve handles a client's commands sequentially, so pipelined replies stay in order.
func (p *ShardingProxy) serve(ctx context.Context, conn net.Conn) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	client := newRESPConn(ctx, conn)
	shards := map[*Server]respConn{}
	for _, shard := range p.Shards {
		conn, err := net.Dial("tcp", shard.Addr())
		if err != nil {
			return err
		}
		shards[shard] = newRESPConn(ctx, conn)
	}
	for {
		command, err := client.read()
		if err != nil || len(command.args) == 0 {
			return err
		}
		targets := p.route(command.args)
		reply := message{raw: fmt.Appendf(nil, "-ERR unknown command %q\r\n", command.args[0])}
		for _, target := range targets {
			reply, err = shards[target].roundTrip(command)
			if err != nil {
				return err
			}
		}
		_, err = conn.Write(reply.raw)
		if err != nil {
			return err
		}
	}
}

var singleKeyCommands = strings.Fields("GET SET INCR INCRBY PEXPIRE PTTL")

// route returns the servers that receive a command, or nil if the proxy rejects it.
func (p *ShardingProxy) route(args []string) []*Server {
	name := strings.ToUpper(args[0])
	isScriptWithKey := strings.HasPrefix(name, "EVAL") && len(args) > 3 && args[2] != "0"
	isSingleKey := slices.Contains(singleKeyCommands, name) && len(args) > 1 || name == "DEL" && len(args) == 2
	switch {
	case isScriptWithKey:
		return []*Server{p.Owner(args[3])}
	case isSingleKey:
		return []*Server{p.Owner(args[1])}
	case name == "PING" || name == "SCRIPT":
		return p.Shards
	default:
		return nil
	}
}

// respConn is a RESP2 connection.
type respConn struct {
	in  *bufio.Reader
	out io.Writer
}

// newRESPConn wraps conn, and closes it when ctx is done.
func newRESPConn(ctx context.Context, conn net.Conn) respConn {
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return respConn{bufio.NewReader(conn), conn}
}

// message is a command or a reply.
type message struct {
	raw  []byte
	args []string // its bulk strings
}

func (s respConn) roundTrip(command message) (message, error) {
	_, err := s.out.Write(command.raw)
	if err != nil {
		return message{}, err
	}
	return s.read()
}

func (s respConn) read() (message, error) {
	var m message
	for pending := 1; pending > 0; pending-- {
		line, err := s.in.ReadString('\n')
		if err != nil {
			return m, err
		}
		m.raw = append(m.raw, line...)
		if line[0] != '*' && line[0] != '$' {
			continue
		}
		size, err := strconv.Atoi(strings.TrimSpace(line[1:]))
		switch {
		case err != nil:
			return m, err
		case size < 0: // a null
		case line[0] == '*':
			pending += size
		default:
			bulk := make([]byte, size+len("\r\n"))
			_, err = io.ReadFull(s.in, bulk)
			if err != nil {
				return m, err
			}
			m.raw, m.args = append(m.raw, bulk...), append(m.args, string(bulk[:size]))
		}
	}
	return m, nil
}
