//go:build unix

package valkeypeer

import (
	"errors"
	"net"
	"syscall"
)

const canCheckIdle = true

// newIdleCheck returns a function that reports whether conn is open and has nothing to read. A synchronous client has
// no reader between commands, so it would otherwise find out that the server has disconnected by failing a call.
// After false, conn must be closed, since a byte may have been consumed. The function is not safe for concurrent use.
func newIdleCheck(conn net.Conn) func() bool {
	raw, err := conn.(syscall.Conn).SyscallConn() // conn is a TCP or Unix socket
	var buf [1]byte
	var readErr error
	read := func(fd uintptr) { _, readErr = syscall.Read(int(fd), buf[:]) } // the socket is non-blocking
	return func() bool { return err == nil && raw.Control(read) == nil && errors.Is(readErr, syscall.EAGAIN) }
}
