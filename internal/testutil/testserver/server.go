// Package testserver runs real Valkey, Redis and PostgreSQL servers for tests, on free loopback ports, and stops them
// at cleanup.
//
// The Valkey executable is $RATELIMITER_TEST_SERVER, else valkey-server or redis-server on PATH. If there is none, the
// test is skipped, or fails if RATELIMITER_REQUIRE_SERVER is 1. Under -short it is always skipped. Call any function
// that can fail the test only on the test's goroutine.
package testserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	loopback = "127.0.0.1"
	// adminUser is the name and password of the user of Do and Client, so that a test may disable the default user.
	adminUser = "testserver-admin"
	// waitTimeout is the timeout of each wait for a server. It is long because test machines are busy.
	waitTimeout = 30 * time.Second
)

// Server is one server process. Its data does not persist across a restart.
type Server struct {
	tb      testing.TB
	command []string
	dir     string
	port    int
	// groupPort is where the clients and other members of a cluster or Sentinel group connect: port, unless they use TLS.
	groupPort int

	mu      sync.Mutex
	process *process // nil while killed
	paused  bool
	client  valkey.Client
}

// Start starts a standalone server and waits until it replies. args are command-line arguments: "--maxmemory", "1mb".
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return startServer(tb, reservePort(tb), nil, args...)
}

// StartWithoutTime starts a standalone server that has no TIME command, even in scripts, like some hosted servers.
func StartWithoutTime(tb testing.TB) *Server {
	tb.Helper()
	return Start(tb, "--rename-command", "TIME", "")
}

// startServer writes settings to a config file, which the server may rewrite, so that a role assigned by a failover
// persists across a restart.
func startServer(tb testing.TB, port int, settings []string, args ...string) *Server {
	tb.Helper()
	executable := findExecutable(tb)
	s := &Server{tb: tb, dir: tb.TempDir(), port: port, groupPort: port}
	settings = append([]string{
		"bind " + loopback,
		fmt.Sprint("port ", port),
		`save ""`,
		"repl-diskless-sync-delay 0",
		"repl-diskless-load swapdb",
		fmt.Sprintf("user %s on >%s ~* &* +@all", adminUser, adminUser),
	}, settings...)
	if !isRedis6(tb) {
		settings = append(settings, "enable-debug-command yes")
	}
	file := filepath.Join(s.dir, "server.conf")
	requireNoError(tb, os.WriteFile(file, []byte(strings.Join(settings, "\n")+"\n"), 0o600))
	s.command = append([]string{executable, file}, args...)
	tb.Cleanup(func() {
		s.Kill()
		if s.client != nil {
			s.client.Close()
		}
	})
	s.Restart()
	return s
}

// Addr returns the server's host:port.
func (s *Server) Addr() string { return formatAddress(s.port) }

// URL returns a valkey:// URL with no credentials.
func (s *Server) URL() string { return "valkey://" + s.Addr() }

// Client returns a client with all permissions, which connects only to this server and is closed at cleanup.
func (s *Server) Client() valkey.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		option := newAdminOption(s.Addr())
		option.ForceSingleClient = true
		option.AlwaysPipelining = true // detects a closed connection before the next call
		// With ForceSingleClient, NewClient returns a client even if the server is down. That client connects later.
		s.client, _ = valkey.NewClient(option)
	}
	return s.client
}

// Do runs one command with all permissions, on a new connection. It is safe for concurrent use.
func (s *Server) Do(args ...string) valkey.ValkeyResult {
	option := newAdminOption(s.Addr())
	option.ForceSingleClient = true
	option.RingScaleEachConn = 1 // allocating the default 1,024 queue entries costs more than the command
	client, err := valkey.NewClient(option)
	if err != nil {
		client.Close() // with ForceSingleClient, client is not nil on an error
		return valkey.NewErrorResult(err)
	}
	defer client.Close()
	return client.Do(context.Background(), client.B().Arbitrary(args[0]).Args(args[1:]...).Build())
}

// Kill terminates the server with SIGKILL and waits until it exits. Its port stays reserved.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		s.process.kill()
		s.process, s.paused = nil, false
	}
}

// Restart kills the server if it is running, starts it on the same port and waits until it replies.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	p, err := launch(s.dir, s.command)
	requireNoError(s.tb, err)
	s.mu.Lock()
	s.process = p
	s.mu.Unlock()
	waitForState(s.tb, "the server replies to PING", func() bool { return s.Do("PING").Error() == nil })
}

// Pause suspends the server with SIGSTOP: connections are still accepted, and receive no reply.
func (s *Server) Pause() {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		s.tb.Fatal("testserver: Pause on a killed server")
	}
	if !s.paused {
		requireNoError(s.tb, s.process.pause())
		s.paused = true
	}
}

// Resume undoes Pause.
func (s *Server) Resume() {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paused {
		requireNoError(s.tb, s.process.server.Signal(syscall.SIGCONT))
		s.paused = false
	}
}

// PID returns the server's process ID, or 0 while it is killed.
func (s *Server) PID() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		return 0
	}
	return s.process.server.Pid
}

func (s *Server) isRunning() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.process != nil && !s.paused
}

// mustDo calls Do, and fails the test on an error.
func (s *Server) mustDo(args ...string) {
	s.tb.Helper()
	if err := s.Do(args...).Error(); err != nil {
		s.tb.Fatalf("testserver: %v on %s: %v", args, s.Addr(), err)
	}
}

// doString returns a command's reply as a string, or "" on an error.
func (s *Server) doString(args ...string) string {
	reply, _ := s.Do(args...).ToString()
	return reply
}

func (s *Server) isReplicating() bool {
	return strings.Contains(s.doString("INFO", "replication"), "master_link_status:up")
}

func newAdminOption(addrs ...string) valkey.ClientOption {
	return valkey.ClientOption{
		InitAddress:         addrs,
		Username:            adminUser,
		Password:            adminUser,
		DisableCache:        true,
		DisableRetry:        true,
		PipelineMultiplex:   -1,
		ReadBufferEachConn:  16 << 10,
		WriteBufferEachConn: 16 << 10,
	}
}

func formatAddress(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("testserver: %v", err)
	}
}
