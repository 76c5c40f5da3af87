// Package hooks gives this project's other packages and modules typed access to unexported state of the public
// types, without adding to their API. A public type embeds an [Opaque], its constructor fills that in, and [Get] reads it.
package hooks

import (
	"context"
	"time"

	"github.com/valkey-io/valkey-go"
)

// Opaque holds a value that only [Get] can reach. It has no exported field or method.
type Opaque[T any] struct{ value T }

func (o *Opaque[T]) hookValue() *T { return &o.value }

// Owner is any type that embeds an [Opaque] of T.
type Owner[T any] interface{ hookValue() *T }

// Get returns the value of the [Opaque] that owner embeds.
func Get[T any](owner Owner[T]) *T { return owner.hookValue() }

// Limiter holds the hooks of a ratelimiter.RateLimiter. Config is ratelimiter.ClientIPConfig, which cannot be imported here.
type Limiter[Config any] struct {
	// DefineBudgets makes RateLimiter.Quota find the budgets' quotas, and returns the names of the enabled ones.
	DefineBudgets func() ([]string, error)
	// RegisterInline makes RateLimiter.Peek and Reset include the counters of inline middleware with this limit and window.
	RegisterInline func(limit int64, window time.Duration) error
	// NewRPCKeyFunc is RateLimiter.ClientIPKey for calls that have no http.Request.
	NewRPCKeyFunc func(cfg Config, metadata MetadataFunc) (RPCKeyFunc, error)
}

// MetadataFunc returns a call's metadata values for a lower-case name, as gRPC's metadata.ValueFromIncomingContext does.
type MetadataFunc func(ctx context.Context, name string) []string

// RPCKeyFunc returns the key of a call's client. peer is the remote address of the connection.
type RPCKeyFunc func(ctx context.Context, peer string) string

// Peer holds the hooks of a valkeypeer.Peer.
type Peer struct {
	// TLS returns the TLS settings of the current connection.
	TLS func() TLSState
	// DialSync opens a SyncConn to the server that client is connected to. It fails unless client is the peer's
	// current one, and the peer made it.
	DialSync func(ctx context.Context, client valkey.Client) (SyncConn, error)
}

// SyncConn is a valkey-go client in synchronous mode, on one socket that it never redials. Its commands have no
// deadline, and must not overlap or have a cancellable context, either of which would start pipelining.
type SyncConn interface {
	valkey.CommandClient
	// Usable reports whether the socket is open and has no unread data. No command may be in progress.
	Usable() bool
	// Abort closes the socket, which fails the command in progress. It does not block.
	Abort()
	// Done is closed when the socket is. That also happens when the peer's own socket to the server closes,
	// so a SyncConn never outlives a restart or a failover. The owner must then call Close.
	Done() <-chan struct{}
	Close()
}

// TLSState describes how a connection is secured.
type TLSState struct{ Enabled, SkipVerify bool }
