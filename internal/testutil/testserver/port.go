package testserver

import (
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
)

// The port range is below the ephemeral range of every OS, so no outgoing connection binds the port of a killed
// server.
const firstPort, portCount = 20000, 12000

// forkMutex prevents a child process from inheriting, between fork and exec, the socket with which lockPort tests a
// port.
var forkMutex sync.Mutex

// reservePort returns a free TCP port that is reserved against other tests, in any process, until cleanup.
func reservePort(tb testing.TB) int {
	tb.Helper()
	return reservePorts(tb, 0)
}

// reserveClusterPort reserves a client port and the corresponding cluster bus port.
func reserveClusterPort(tb testing.TB) int {
	tb.Helper()
	return reservePorts(tb, 0, -busPortOffset) - busPortOffset
}

// reservePorts returns a base port, after it reserves the port at each of the offsets from it.
func reservePorts(tb testing.TB, offsets ...int) int {
	tb.Helper()
	var err error
	for range 100 {
		port := firstPort + rand.IntN(portCount)
		err = nil
		for _, offset := range offsets {
			err = errors.Join(err, lockPort(tb, port+offset))
		}
		if err == nil {
			return port
		}
	}
	tb.Fatalf("testserver: no free port: %v", err)
	return 0
}

// lockPort binds the UDP port of the same number as a lock, which the OS releases even after a crash. It also checks
// that the TCP port is free.
func lockPort(tb testing.TB, port int) error {
	forkMutex.Lock()
	defer forkMutex.Unlock()
	lock, err := net.ListenPacket("udp", formatAddress(port))
	if err != nil {
		return err
	}
	tb.Cleanup(func() { _ = lock.Close() })
	listener, err := net.Listen("tcp", formatAddress(port))
	if err != nil {
		return err
	}
	return listener.Close()
}
