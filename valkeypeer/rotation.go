package valkeypeer

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

const (
	// Background dials start dialInterval apart, with at most maxDials in progress.
	dialInterval = 500 * time.Millisecond
	maxDials     = 16
	// drainTime is how long a replaced client stays open for callers that still use it.
	drainTime = 2 * time.Second
)

// RegisterConfigSources declares the source given by WithConfigSource, if any.
func (p *Peer) RegisterConfigSources(c *host.Config) error {
	if p.source.Name == "" && p.source.Path == "" {
		return nil
	}
	return host.AddSource[Config](c, p.source)
}

// OnConfigReload applies cfg, a *Config, over the options. If that changes the connection settings of a connected
// peer, it returns after a new client has replied to PING and replaced the old one. On an error, the settings and the
// client are unchanged.
func (p *Peer) OnConfigReload(_ string, cfg any) error {
	source, ok := cfg.(*Config)
	if !ok || source == nil {
		return errcontext.Errorf("valkeypeer", "settings must be a non-nil *valkeypeer.Config, got %T", cfg)
	}
	if p.wrapped {
		return errcontext.Errorf("valkeypeer", "a wrapped client has no settings")
	}
	settings := p.layer(*source)
	target, err := settings.endpoint()
	if err != nil {
		return errcontext.Prefix("valkeypeer", err)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.failedReload = nil
	if c := p.current.Load(); c == nil || c.target == target {
		p.settings.Store(settings)
		return nil
	}
	if err := p.connect(p.ctx, settings, target); err != nil {
		p.failedReload = settings
		return errcontext.Errorf("valkeypeer", "keeping the old connection: %w", err)
	}
	return nil
}

// Redial requests a new client. Call it after an error that reconnecting may fix, such as READONLY after a failover.
// It never blocks, and causes at most two dials per second. A wrapped peer ignores it.
func (p *Peer) Redial() {
	select {
	case p.redial <- struct{}{}:
	default:
	}
}

// keepConnected dials while there is no client, and otherwise after each Redial, until Shutdown. Dials may overlap, so
// one that is blocked on an unresponsive server does not delay the dial to that server's replacement.
func (p *Peer) keepConnected() {
	dialSemaphore := make(chan struct{}, maxDials)
	for {
		if p.Client() != nil {
			select {
			case <-p.redial:
			case <-p.ctx.Done():
				return
			}
		}
		select {
		case dialSemaphore <- struct{}{}:
			p.background.Go(func() {
				p.reconnect()
				<-dialSemaphore
			})
		default:
		}
		running := async.Sleep(p.ctx, dialInterval)
		if !running {
			return
		}
	}
}

// reconnect dials with the current settings and, if that fails, with those of the last reload that could not connect.
// A new password often reaches the config file before it reaches the server, and no second reload follows when the old
// password stops working.
func (p *Peer) reconnect() {
	p.mu.Lock()
	old, currentSettings, failedReload := p.current.Load(), p.settings.Load(), p.failedReload
	p.mu.Unlock()
	installIfCurrent := func(conn *connection, settings *Config) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		superseded := p.current.Load() != old || p.settings.Load() != currentSettings || p.failedReload != failedReload
		if superseded || p.ctx.Err() != nil {
			p.background.Go(conn.close) // another dial, a reload or Shutdown came first
			return nil
		}
		return p.installConnection(conn, settings)
	}

	for _, settings := range []*Config{currentSettings, failedReload} {
		if settings == nil {
			continue
		}
		var conn *connection
		target, err := settings.endpoint()
		if err == nil {
			conn, err = dial(p.ctx, target)
		}
		if err == nil {
			err = installIfCurrent(conn, settings)
		}
		if err == nil {
			return
		}
		p.dialErr.Store(&err)
		p.log.Debug("could not dial Valkey", "error", err)
	}
}

// connect dials target and installs the new connection. The caller holds mu.
func (p *Peer) connect(ctx context.Context, settings *Config, target endpoint) error {
	conn, err := dial(ctx, target)
	if err != nil {
		return err
	}
	return p.installConnection(conn, settings)
}

// installConnection makes conn and settings the current ones. It closes conn and fails if that would replace a primary
// with a replica. The caller holds mu.
func (p *Peer) installConnection(conn *connection, settings *Config) error {
	old, target := p.current.Load(), conn.target
	if conn.replica && old != nil && !old.replica {
		conn.close()
		return fmt.Errorf("%s is a replica", target.addrs)
	}
	p.settings.Store(settings)
	p.current.Store(conn)
	p.retire(old)
	if settings == p.failedReload {
		p.failedReload = nil
	}
	if p.running.Load() {
		p.reconnects.Add(1)
	}
	if old == nil || old.target != target {
		p.logConnected(conn)
	}
	return nil
}

func (p *Peer) logConnected(c *connection) {
	target, mode := c.target, string(c.client.Mode())
	if c.handshake == bareHandshake {
		mode = "proxy, with no HELLO or client_name"
	}
	p.log.Info("connected to Valkey", "addr", target.addrs, "mode", mode, "tls", target.useTLS, "multi_key_scripts", c.multiKey.Load())
	if target.ignored != "" {
		p.log.Info("ignoring URL parameters for other clients", "parameters", target.ignored)
	}
	if target.skipVerify {
		p.log.Warn("tls_skip_verify is on, so anyone on the path can impersonate the server and read the password; "+
			"set tls_ca_file or tls_server_name instead", "addr", target.addrs)
	}
}

// retire closes c after drainTime, or at Shutdown. The caller holds mu.
func (p *Peer) retire(c *connection) {
	if c != nil {
		p.background.Go(func() {
			async.Sleep(p.ctx, drainTime)
			c.close()
		})
	}
}
