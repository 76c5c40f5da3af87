package ratelimiter

import (
	"context"
	"log/slog"
	"time"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/merge"
	"github.com/ratelimiter/ratelimiter/store"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// Option configures [New] or [Open]. Init or Open reports an invalid value.
type Option func(*options)

type options struct {
	name          string
	valkeyName    string
	noPeer        bool
	peer          *valkeypeer.Peer
	store         store.Store
	hasStore      bool // WithStore was called, possibly with nil
	usePresets    bool
	logger        *slog.Logger
	waitDelayFunc WaitDelayFunc
	onExceeded    func(Exceeded)
	hasher        *KeyHasher
	source        *host.Source

	fieldConfig Config // from the options that set one field
	config      Config // from WithConfig, which overrides fieldConfig
}

// memoryOnly reports whether the limiter has no shared store.
func (o *options) memoryOnly() bool { return o.noPeer && !o.hasStore }

// baseConfig merges the layers below the config source: the defaults, the presets, the options and WithConfig.
func (o *options) baseConfig() Config {
	if o.usePresets {
		return merge.Layers(defaultConfig(), presetConfig, o.fieldConfig, o.config)
	}
	return merge.Layers(defaultConfig(), o.fieldConfig, o.config)
}

// WithDefaults applies the presets of [Open] to [New]: memory fallback for up to 1,000,000 keys, [MapFullDeny] and
// [MissingTTLProceed]. Every other option overrides them, regardless of order.
func WithDefaults() Option { return func(o *options) { o.usePresets = true } }

// WithStore stores usage in s, such as a database from package sqlstore, instead of Valkey. Pass [Open] an empty URL.
// The limiter neither opens nor closes s.
func WithStore(s store.Store) Option { return func(o *options) { o.store, o.hasStore = s, true } }

// WithName sets the component's name, which also labels its metrics. The default is [ComponentName].
func WithName(name string) Option { return func(o *options) { o.name = name } }

// WithValkeyName selects the host's peer by name. The default is [valkeypeer.ComponentName].
func WithValkeyName(name string) Option { return func(o *options) { o.valkeyName = name } }

// WithoutValkeyPeer counts in memory only. It requires use_memory_fallback.
func WithoutValkeyPeer() Option { return func(o *options) { o.noPeer = true } }

// WithPeer uses a peer that is already running, such as one from [valkeypeer.Wrap]. The limiter neither starts nor
// stops it.
func WithPeer(peer *valkeypeer.Peer) Option { return func(o *options) { o.peer = peer } }

// WithLogger sets the logger. The default is the host's logger, or [slog.Default] for [Open].
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// WaitDelayFunc returns how long [RateLimiter.Wait] sleeps before it retries. base is the time until the window
// resets, and jittered is base plus jitter. A result below 10 ms is raised to 10 ms. An error ends the Wait.
type WaitDelayFunc func(ctx context.Context, key string, base, jittered time.Duration) (time.Duration, error)

// WithWaitDelayFunc sets the delay function of [RateLimiter.Wait].
func WithWaitDelayFunc(f WaitDelayFunc) Option { return func(o *options) { o.waitDelayFunc = f } }

// WithOnExceeded calls f when a key exceeds the limit of a quota, of Allow or of inline middleware: at most once for
// each series of consecutive denials, across all replicas. A denial that is due only to a block does not call f. f
// runs asynchronously on a single goroutine, and new events are dropped while 1,024 are queued.
func WithOnExceeded(f func(Exceeded)) Option { return func(o *options) { o.onExceeded = f } }

// WithKeyHasher sets the hasher for every [ClientIPConfig] that has no Hasher, and therefore for
// [RateLimiter.LimitByIP]. Addresses are hashed only while hash_ip_keys is true.
func WithKeyHasher(h *KeyHasher) Option { return func(o *options) { o.hasher = h } }

// WithConfig applies the fields that are set in cfg. They override the options that set a single field.
func WithConfig(cfg Config) Option {
	return func(o *options) { o.config = merge.Layers(o.config, cfg) }
}

// WithConfigSource loads the JSON or YAML file at path, and reloads it when it changes. name determines the prefix of
// environment variables and flags: for "http-ratelimiter", HTTP_RATELIMITER_KEY_PREFIX and
// --http-ratelimiter.key_prefix.
func WithConfigSource(name, path string, opts ...SourceOption) Option {
	return func(o *options) {
		o.source = &host.Source{Name: name, Path: path}
		for _, opt := range opts {
			opt(o.source)
		}
	}
}

// SourceOption configures [WithConfigSource].
type SourceOption func(*host.Source)

// WithSourceEnvPrefix overrides the prefix of environment variables. "" disables them.
func WithSourceEnvPrefix(prefix string) SourceOption {
	return func(s *host.Source) { s.EnvPrefix, s.NoEnv = prefix, prefix == "" }
}

// WithSourceFormat sets the file's format, "json" or "yaml", regardless of its extension.
func WithSourceFormat(format host.Format) SourceOption {
	return func(s *host.Source) { s.Format = format }
}

// WithKeyPrefix sets [Config.KeyPrefix].
func WithKeyPrefix(prefix string) Option {
	return func(o *options) { o.fieldConfig.KeyPrefix = prefix }
}

// WithMetricsEnabled sets [Config.MetricsEnabled].
func WithMetricsEnabled(on bool) Option {
	return func(o *options) { o.fieldConfig.MetricsEnabled = &on }
}

// WithUseMemoryFallback sets [Config.UseMemoryFallback].
func WithUseMemoryFallback(on bool) Option {
	return func(o *options) { o.fieldConfig.UseMemoryFallback = &on }
}

// WithForceMemory sets [Config.ForceMemory].
func WithForceMemory(on bool) Option { return func(o *options) { o.fieldConfig.ForceMemory = &on } }

// WithStartDegraded sets [Config.StartDegraded].
func WithStartDegraded(on bool) Option { return func(o *options) { o.fieldConfig.StartDegraded = &on } }

// WithMemoryMaxEntries sets [Config.MemoryMaxEntries].
func WithMemoryMaxEntries(n int) Option {
	return func(o *options) { o.fieldConfig.MemoryMaxEntries = &n }
}

// WithMemoryMapFullPolicy sets [Config.MemoryMapFullPolicy]: "allow" or "deny".
func WithMemoryMapFullPolicy(policy string) Option {
	return func(o *options) { o.fieldConfig.MemoryMapFullPolicy = policy }
}

// WithWaitMissingTTLPolicy sets [Config.WaitMissingTTLPolicy]: "proceed" or "error".
func WithWaitMissingTTLPolicy(policy string) Option {
	return func(o *options) { o.fieldConfig.WaitMissingTTLPolicy = policy }
}

// WithMaxKeyLength sets [Config.MaxKeyLength].
func WithMaxKeyLength(bytes int) Option {
	return func(o *options) { o.fieldConfig.MaxKeyLength = &bytes }
}

// WithWaitJitterMax sets [Config.WaitJitterMaxSec].
func WithWaitJitterMax(d time.Duration) Option {
	return func(o *options) { o.fieldConfig.WaitJitterMaxSec = new(d.Seconds()) }
}

// WithStoreTimeout sets [Config.StoreTimeoutSec].
func WithStoreTimeout(d time.Duration) Option {
	return func(o *options) { o.fieldConfig.StoreTimeoutSec = new(d.Seconds()) }
}
