package valkeypeer

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/valkey-io/valkey-go"
)

// handshake selects the commands that a new connection sends.
type handshake int

const (
	// fullHandshake is valkey-go's own: HELLO, CLIENT and CLUSTER.
	fullHandshake handshake = iota
	// bareHandshake is RESP2 with only AUTH, SELECT and PING. It is for a proxy that rejects the other commands with
	// errors that valkey-go does not recognize, or that disconnects on them, as twemproxy does.
	bareHandshake
)

// dial returns a connection that has replied to PING, preferring the full handshake. It returns as soon as ctx ends.
func dial(ctx context.Context, target endpoint) (*connection, error) {
	full, fullErr := dialWith(ctx, target, fullHandshake)
	if fullErr == nil {
		return full, nil
	}
	failed := func(err error) (*connection, error) {
		return nil, fmt.Errorf("connect to %s: %w%s", target.addrs, err, full.errorHint(fullErr))
	}
	if !full.mayBeProxy(fullErr) {
		return failed(target.redactPasswords(fullErr))
	}

	bare, bareErr := dialWith(ctx, target, bareHandshake)
	switch {
	case bareErr == nil:
	case isErrorReply(bareErr) && isDisconnect(fullErr): // The proxy's own error names the cause, so no hint is added.
		return nil, fmt.Errorf("connect to %s: %w", target.addrs, target.redactPasswords(bareErr))
	case isErrorReply(fullErr) && bareErr.Error() != fullErr.Error():
		return failed(fmt.Errorf("%w; and without HELLO: %w", target.redactPasswords(fullErr), target.redactPasswords(bareErr)))
	default:
		return failed(target.redactPasswords(fullErr))
	}

	// A server that was only restarting must not be mistaken for a proxy, since HELLO would never be sent to it.
	again, err := dialWith(ctx, target, fullHandshake)
	if err == nil {
		bare.close()
		return again, nil
	}
	return bare, nil
}

// mayBeProxy reports whether the bare handshake could succeed where the full one failed with err.
func (c *connection) mayBeProxy(err error) bool {
	oneServer := len(c.target.seeds()) == 1 && c.target.masterSet == ""
	rejected := isErrorReply(err) && !strings.Contains(err.Error(), "WRONGPASS")
	return oneServer && (rejected || isDisconnect(err))
}

func useBareHandshake(o *valkey.ClientOption) {
	o.AlwaysRESP2 = true
	o.ForceSingleClient = true
	o.ClientSetInfo = valkey.DisableClientSetInfo
	o.ClientName = ""
	if o.Username == "default" { // AUTH with only a password is equivalent, and some proxies support nothing else.
		o.Username = ""
	}
}

var (
	helloCommand = []byte("*2\r\n$5\r\nHELLO\r\n$1\r\n2\r\n")
	pingCommand  = []byte("*1\r\n$4\r\nPING\r\n")
)

// helloFilter replaces with PING the HELLO 2 that valkey-go has no option to omit. The client writes its whole
// handshake at once, and accepts any reply to HELLO that is not an error. Later writes are unchanged.
type helloFilter struct {
	net.Conn
	handshakeSent bool
}

func (f *helloFilter) Write(data []byte) (int, error) {
	if f.handshakeSent {
		return f.Conn.Write(data)
	}
	f.handshakeSent = true
	if _, err := f.Conn.Write(bytes.Replace(data, helloCommand, pingCommand, 1)); err != nil {
		return 0, err
	}
	return len(data), nil
}
