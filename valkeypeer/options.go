package valkeypeer

import "github.com/ratelimiter/ratelimiter/host"

// Option configures New. WithConfig overrides the other options, and a config source overrides both.
type Option func(*Peer)

// WithAddress sets addr: host:port, or a comma-separated list of them.
func WithAddress(addr string) Option {
	return func(p *Peer) { *p.options = p.options.overlay(Config{Addr: addr}) }
}

// WithURL sets url; see Config.URL.
func WithURL(url string) Option {
	return func(p *Peer) { *p.options = p.options.overlay(Config{URL: &url}) }
}

// WithKeyPrefix sets key_prefix, the prefix of every Key.
func WithKeyPrefix(prefix string) Option {
	return func(p *Peer) { p.options.KeyPrefix = prefix }
}

// WithDegradedMode sets degraded_mode: whether Init succeeds with no server.
func WithDegradedMode(enabled bool) Option {
	return func(p *Peer) { p.options.DegradedMode = &enabled }
}

// WithConfig applies the fields of cfg that are set.
func WithConfig(cfg Config) Option {
	return func(p *Peer) { *p.config = cfg }
}

// WithName sets the component's name, so that a host can have several peers.
func WithName(name string) Option {
	return func(p *Peer) { p.name = name }
}

// WithConfigSource makes the host load and reload settings from the file at path ("" for none), the environment and
// flags. For the name "valkey" those are VALKEY_<KEY> and --valkey.<key>. Without this option, none of them is read.
func WithConfigSource(name, path string) Option {
	return func(p *Peer) { p.source = host.Source{Name: name, Path: path} }
}
