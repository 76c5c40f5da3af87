package valkeypeer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
)

// errorHint returns a hint to append to err, the connection's dial error, or "" if err needs none.
func (c *connection) errorHint(err error) string {
	_, wrongName := errors.AsType[x509.HostnameError](err)
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	failedAfterConnect := c.reached.Load() && (isDisconnect(err) || isTimeout(err) || isProtocolMismatch(err))
	switch {
	case wrongName:
		return "; if this is the right server, set tls_server_name to a name on its certificate"
	case unknownCA:
		return "; set tls_ca_file to the certificate of the authority that signed the server's"
	case !failedAfterConnect:
		return ""
	case c.target.useTLS && !c.secured.Load():
		return "; if the port does not use TLS, write valkey:// or redis://, with no tls_ setting"
	}

	var hint string
	if !c.target.useTLS && c.target.network == "tcp" {
		hint = "; if the port uses TLS, write valkeys:// or rediss://"
	}
	if c.target.useTLS && c.target.pem.cert == "" && isDisconnect(err) {
		hint = "; if the server requires a client certificate, set tls_cert_file and tls_key_file"
	}
	if isDisconnect(err) {
		hint += "; if it is a proxy such as twemproxy, give one address, with no username, db or master_set"
	}
	return hint
}

func isDisconnect(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func isTimeout(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
}

// isProtocolMismatch reports whether the reply was in another protocol. valkey-go has no type for that error.
func isProtocolMismatch(err error) bool {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	return notTLS || strings.Contains(err.Error(), "unknown valkey message type")
}
