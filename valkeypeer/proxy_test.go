package valkeypeer

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// The actions that a relay's filter can return. Any other value is sent to the client as an error reply.
const (
	actionForward    = "forward"
	actionDisconnect = "disconnect"
)

// startRelay starts a proxy in front of s, and returns its address. filter returns the action for each command.
func startRelay(t *testing.T, s *testserver.Server, filter func(command []string) string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	mustSucceed(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { relayCommands(client, s.Addr(), filter) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return listener.Addr().String()
}

// relayCommands makes the server itself send the filter's error replies, so that all replies stay in order.
func relayCommands(client net.Conn, addr string, filter func([]string) string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	go func() { _, _ = io.Copy(client, server) }()
	for commands := bufio.NewReader(client); ; {
		command, err := readCommand(commands)
		if err != nil {
			return
		}
		switch action := filter(command); action {
		case actionDisconnect:
			return
		case actionForward:
		default:
			command = []string{"EVAL", "return {err = ARGV[1]}", "0", action}
		}
		_, _ = fmt.Fprintf(server, "*%d\r\n", len(command))
		for _, arg := range command {
			_, _ = fmt.Fprintf(server, "$%d\r\n%s\r\n", len(arg), arg)
		}
	}
}

func readCommand(r *bufio.Reader) ([]string, error) {
	var count, size int
	if _, err := fmt.Fscanf(r, "*%d\n", &count); err != nil {
		return nil, err
	}
	command := make([]string, count)
	for i := range command {
		if _, err := fmt.Fscanf(r, "$%d\n", &size); err != nil {
			return nil, err
		}
		arg := make([]byte, size+len("\r\n"))
		if _, err := io.ReadFull(r, arg); err != nil {
			return nil, err
		}
		command[i] = string(arg[:size])
	}
	return command, nil
}

// newCommandFilter returns a filter that applies action to the named commands, and forwards the others.
func newCommandFilter(action string, names ...string) func([]string) string {
	return func(command []string) string {
		if slices.Contains(names, command[0]) {
			return action
		}
		return actionForward
	}
}

func TestDial_FallsBackToBareHandshake(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t)
	for name, filter := range map[string]func([]string) string{
		"nonstandard error":      newCommandFilter("ERR unsupported request", "HELLO", "CLIENT", "CLUSTER"),
		"requires AUTH first":    newCommandFilter("NOAUTH Authentication required", "HELLO"),
		"disconnects":            newCommandFilter(actionDisconnect, "HELLO", "CLIENT", "CLUSTER"),
		"disconnects on CLUSTER": newCommandFilter(actionDisconnect, "CLUSTER"),
	} {
		t.Run(name, func(t *testing.T) {
			url := "valkey://" + startRelay(t, s, filter) + "?client_name=peer"
			p := startPeer(t, WithURL(url))
			mustSucceed(t, incr(p, name))
			assertMultiKeyScripts(t, "behind a proxy", p, false)
			assertMultiKeyScripts(t, "enabled", startPeer(t, WithURL(url+"&multi_key_scripts=true")), true)
			if readCounter(t, s, name) != 1 {
				t.Error("the write did not reach the server")
			}
		})
	}
}

func TestDial_BareHandshakeSendsPasswordAndDatabase(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, "--requirepass", "right")
	proxy := testserver.StartProxy(t, startRelay(t, s, newCommandFilter(actionDisconnect, "HELLO")))
	assertError(t, New(WithURL("valkey://:"+secret+"@"+proxy.Addr())).Init(t.Context(), nil), "WRONGPASS")
	p := startPeer(t, WithURL("valkey://default:right@"+proxy.Addr()+"/2"))
	proxy.DropConnections()
	testserver.WaitUntil(t, waitTimeout, "the client reconnects", func() bool { return incr(p, "k") == nil })
	if readCounter(t, s, "k") != 0 {
		t.Error("the write went to database 0")
	}

	noSelect := startRelay(t, s, newCommandFilter(actionDisconnect, "HELLO", "SELECT"))
	assertError(t, New(WithURL("valkey://:right@"+noSelect+"/2")).Init(t.Context(), nil), "no username, db or master_set")
}

func TestDial_RetriesFullHandshakeAfterOneDisconnect(t *testing.T) {
	t.Parallel()
	var commands atomic.Int64
	addr := startRelay(t, testserver.Start(t), func([]string) string {
		if commands.Add(1) == 1 {
			return actionDisconnect
		}
		return actionForward
	})
	assertMultiKeyScripts(t, "after one disconnect", startPeer(t, WithAddress(addr)), true)
}
