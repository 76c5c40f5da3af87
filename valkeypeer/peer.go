// Package valkeypeer manages a connection to Valkey or Redis (standalone, Sentinel or Cluster) as a host component. It
// can start while its server is down, and can replace its client while calls are in progress.
package valkeypeer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

// ComponentName is a peer's name unless WithName gives another.
const ComponentName = "valkey"

var errNotRunning = errors.New("valkeypeer: not running")

// Peer owns a Valkey client. Make one with New or Wrap. It starts once and is safe for concurrent use.
type Peer struct {
	name    string
	source  host.Source
	options *Config // from the single-key options
	config  *Config // from WithConfig
	wrapped bool

	settings atomic.Pointer[Config]
	current  atomic.Pointer[connection]
	dialErr  atomic.Pointer[error]
	running  atomic.Bool
	// needsServerInfo is true while a wrapped client's server has not replied to HELLO, and no request is in progress.
	needsServerInfo atomic.Bool

	degradedStarts, reconnects atomic.Uint64

	redial     chan struct{}
	ctx        context.Context // ends at Shutdown
	cancel     context.CancelFunc
	background sync.WaitGroup

	// mu is held through the dials of Init and reloads, and whenever the client or the settings change.
	mu           sync.Mutex
	log          *slog.Logger
	failedReload *Config // the last reload, if it was valid but could not connect

	peerHooks
}

type peerHooks = hooks.Opaque[hooks.Peer]

// New returns a peer that connects in Init. Init also reports invalid options.
func New(opts ...Option) *Peer {
	p := &Peer{name: ComponentName, options: &Config{}, config: &Config{}, redial: make(chan struct{}, 1)}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	for _, apply := range opts {
		apply(p)
	}
	p.settings.Store(p.layer(Config{}))
	peerHooks := hooks.Get(&p.peerHooks)
	peerHooks.TLS = p.tlsState
	if canCheckIdle {
		peerHooks.DialSync = p.dialSync
	}
	return p
}

// Wrap returns a peer around a client that the caller owns. It needs no Init, and never closes or replaces the client.
func Wrap(client valkey.Client) *Peer {
	p := New()
	p.wrapped = true
	p.running.Store(true)
	if client == nil {
		p.dialErr.Store(new(errors.New("the client given to Wrap is nil")))
	} else {
		if !reflect.ValueOf(client).Comparable() {
			client = &struct{ valkey.Client }{client} // callers of Client compare clients with ==
		}
		p.current.Store(&connection{client: client})
		p.needsServerInfo.Store(true)
	}
	return p
}

// Name returns the component's name.
func (p *Peer) Name() string { return p.name }

// Client returns the current client, or nil if there is no connection. Call it at each use, and never close the
// result: a replaced client stays open for only two more seconds.
func (p *Peer) Client() valkey.Client {
	if c := p.current.Load(); c != nil {
		return c.client
	}
	return nil
}

// Key joins the key prefix, if there is one, and parts with colons. It works before Init.
func (p *Peer) Key(parts ...string) string {
	prefix := p.settings.Load().KeyPrefix
	size := len(prefix) + len(parts)
	for _, part := range parts {
		size += len(part)
	}
	var key strings.Builder
	key.Grow(size)
	key.WriteString(prefix)
	for i, part := range parts {
		if i > 0 || prefix != "" {
			key.WriteByte(':')
		}
		key.WriteString(part)
	}
	return key.String()
}

// Init connects. In degraded mode it succeeds even if that fails or outlasts ctx's deadline, and the
// peer keeps dialling. With a nil host it logs to slog.Default.
func (p *Peer) Init(ctx context.Context, h *host.Host) error {
	if p.wrapped {
		if p.Client() == nil {
			return p.Ping(ctx)
		}
		p.identifyWrapped(ctx)
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return errors.New("valkeypeer: Init after Shutdown")
	}
	if p.running.Load() {
		return nil
	}
	p.log = slog.Default()
	if h != nil {
		p.log = h.Logger(p.name)
	}

	settings := p.settings.Load()
	target, err := settings.endpoint()
	if err != nil {
		return errcontext.Prefix("valkeypeer", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	if err := p.connect(ctx, settings, target); err != nil {
		if !settings.degradedMode() || errors.Is(ctx.Err(), context.Canceled) {
			return errcontext.Prefix("valkeypeer", err)
		}
		p.dialErr.Store(&err)
		p.degradedStarts.Add(1)
		p.log.Warn("Valkey did not answer the first dial", "error", err)
	}
	p.running.Store(true)
	p.background.Go(p.keepConnected)
	return nil
}

// Shutdown stops dialing and closes every client that the peer made. An unresponsive server delays it by at most one
// second.
func (p *Peer) Shutdown(ctx context.Context) error {
	if p.wrapped {
		return nil
	}
	p.cancel()
	p.mu.Lock()
	p.running.Store(false)
	p.retire(p.current.Swap(nil))
	p.mu.Unlock()

	if err := async.Wait(ctx, p.background.Wait); err != nil {
		return fmt.Errorf("valkeypeer: still closing connections: %w", err)
	}
	return nil
}
