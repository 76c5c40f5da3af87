//go:build !unix

package valkeypeer

import "net"

// canCheckIdle is false because this platform cannot inspect a socket. It gets no synchronous client, so every call is batched.
const canCheckIdle = false

func newIdleCheck(net.Conn) func() bool { return nil }
