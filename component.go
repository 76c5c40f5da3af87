package ratelimiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
	"github.com/ratelimiter/ratelimiter/internal/merge"
	"github.com/ratelimiter/ratelimiter/internal/recordstore"
	"github.com/ratelimiter/ratelimiter/internal/valkeystore"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// ComponentName is a limiter's default name. [WithName] overrides it.
const ComponentName = "http-ratelimiter"

// RateLimiter enforces limits, and stores usage in Valkey, in another store or in memory. Create one with [Open] or
// [New].
type RateLimiter struct {
	core
	opts     options
	registry *registry
	peer     atomic.Pointer[valkeypeer.Peer]
	ownHost  *host.Host // set by Open
	limiterHooks
}

type limiterHooks = hooks.Opaque[hooks.Limiter[ClientIPConfig]]

// New returns a limiter for a [host.Host] to start. Until then, its calls return [ErrNotRunning].
func New(opts ...Option) *RateLimiter {
	rl := &RateLimiter{}
	for _, opt := range opts {
		opt(&rl.opts)
	}
	rl.opts.name = cmp.Or(rl.opts.name, ComponentName)
	rl.opts.valkeyName = cmp.Or(rl.opts.valkeyName, valkeypeer.ComponentName)
	rl.peer.Store(rl.opts.peer)
	rl.metrics = newMetrics(rl.opts.name)
	rl.registry = newRegistry(&rl.core, &rl.opts)
	*hooks.Get(&rl.limiterHooks) = hooks.Limiter[ClientIPConfig]{
		DefineBudgets: rl.registry.defineBudgets, RegisterInline: rl.registry.registerInline, NewRPCKeyFunc: rl.newRPCKeyFunc,
	}
	return rl
}

// Name returns the component's name.
func (rl *RateLimiter) Name() string { return rl.opts.name }

// GetDependencies returns the name of the Valkey peer, if the host must supply one.
func (rl *RateLimiter) GetDependencies() []string {
	if rl.opts.noPeer || rl.opts.peer != nil || rl.opts.hasStore {
		return nil
	}
	return []string{rl.opts.valkeyName}
}

// Init validates the settings and starts the limiter. It first runs a health check on the shared store, and returns
// the cause if that fails, unless start_degraded or force_memory is set.
func (rl *RateLimiter) Init(ctx context.Context, h *host.Host) error {
	return rl.registry.start(func() (*engine.Engine, error) { return rl.newEngine(ctx, h) })
}

// newEngine opens the shared store, if there is one, checks it, and returns an engine that uses it.
func (rl *RateLimiter) newEngine(ctx context.Context, h *host.Host) (*engine.Engine, error) {
	shared, err := rl.openSharedStore(h)
	if err != nil {
		return nil, err
	}
	e := engine.New(rl.engineOptions(shared, h))
	if shared != nil {
		if err := rl.checkStoreAtStartup(ctx, e); err != nil {
			_ = e.Close(ctx) // no call is in progress, so Close does not block
			return nil, err
		}
	}
	return e, nil
}

func (rl *RateLimiter) engineOptions(shared engine.SharedStore, h *host.Host) engine.Options {
	log := rl.opts.logger
	if log == nil && h != nil {
		log = h.Logger(rl.opts.name)
	}
	opts := engine.Options{
		Shared: shared, StoreKey: rl.storeKey, Stats: &rl.metrics.Stats, Log: cmp.Or(log, slog.Default()),
		Settings:    func() *engine.Settings { return &rl.settings.Load().Settings },
		OnRoundTrip: func(d time.Duration) { rl.metrics.storeDuration.Observe(d.Seconds()) },
		OnSleep:     func(d time.Duration) { rl.metrics.waitDuration.Observe(d.Seconds()) },
	}
	if callback := rl.opts.onExceeded; callback != nil {
		opts.OnExceeded = func(e engine.Exceeded) { callback(Exceeded{Key: e.Key, Result: resultOf(e.Quota, &e.Outcome)}) }
	}
	return opts
}

// openSharedStore returns nil for a memory-only limiter.
func (rl *RateLimiter) openSharedStore(h *host.Host) (engine.SharedStore, error) {
	timeout := func() time.Duration { return rl.settings.Load().Timeout }
	peer := rl.opts.peer
	switch {
	case peer != nil && rl.opts.noPeer:
		return nil, errors.New("ratelimiter: WithPeer and WithoutValkeyPeer are mutually exclusive")
	case peer != nil && rl.opts.hasStore:
		return nil, errors.New("ratelimiter: WithPeer and WithStore are mutually exclusive")
	case rl.opts.hasStore && rl.opts.store == nil:
		return nil, errors.New("ratelimiter: WithStore: store must not be nil")
	case rl.opts.hasStore:
		return recordstore.New(recordstore.Options{Store: rl.opts.store, Timeout: timeout, ProbeKey: rl.probeKey}), nil
	case rl.opts.noPeer:
		return nil, nil
	case peer == nil && h == nil:
		return nil, errors.New("ratelimiter: Init: host is nil, expected a host that supplies the Valkey peer")
	case peer == nil:
		var err error
		peer, err = host.GetByName[*valkeypeer.Peer](h, rl.opts.valkeyName)
		if err != nil {
			return nil, errcontext.Prefix("ratelimiter", err)
		}
	}
	rl.peer.Store(peer)
	return valkeystore.New(valkeystore.Options{
		Client: peer.Client, MultiKey: peer.MultiKeyScripts, Redial: peer.Redial, DialSync: hooks.Get(peer).DialSync,
		Timeout: timeout, ProbeKey: rl.probeKey,
	}), nil
}

func (rl *RateLimiter) storeKey(s *engine.Settings, namespace *engine.Namespace, key string) string {
	if peer := rl.peer.Load(); peer != nil {
		return peer.Key(s.KeyPrefix+namespace.Suffix, key)
	}
	return s.KeyPrefix + namespace.Suffix + ":" + key
}

func (rl *RateLimiter) probeKey(suffix string) string {
	return rl.storeKey(&rl.settings.Load().Settings, probeNamespace, suffix)
}

// checkStoreAtStartup runs the shared store's health check before any call depends on the store, and starts monitoring
// its eviction policy. With start_degraded or force_memory, it always returns nil.
func (rl *RateLimiter) checkStoreAtStartup(ctx context.Context, e *engine.Engine) error {
	c, peer := rl.settings.Load().config, rl.peer.Load()
	if *c.StartDegraded || *c.ForceMemory {
		// A disconnected peer has already logged its error, which a health check would only repeat.
		reachable := peer == nil || peer.Client() != nil
		if reachable && !*c.ForceMemory {
			e.CheckStoreAsync(ctx)
		}
		e.WatchEviction(ctx, false)
		return nil
	}
	if peer != nil {
		if err := peer.Ping(ctx); err != nil {
			return fmt.Errorf("%w, and start_degraded is off: %w", ErrStoreUnavailable, err)
		}
	}
	if err := e.CheckStore(ctx); err != nil {
		return errcontext.Suffix(err, "start_degraded is off")
	}
	e.WatchEviction(ctx, true)
	return nil
}

// Shutdown ends every Wait, releases held permits, waits for calls in progress on the shared store, and closes the
// resources that [Open] created. It is safe to call more than once.
func (rl *RateLimiter) Shutdown(ctx context.Context) error {
	if rl.ownHost != nil {
		return rl.ownHost.Shutdown(ctx)
	}
	return rl.closeEngine(ctx)
}

// closeEngine closes the engine, but not the host that Open created.
func (rl *RateLimiter) closeEngine(ctx context.Context) error {
	e := rl.registry.detachEngine()
	if e == nil {
		return nil
	}
	return e.Close(ctx)
}

// NewQuota defines a quota in code. Fields that are set in the config's entry of the same name override
// cfg, initially and after each reload. NewQuota returns an error if name is already defined in code.
func (rl *RateLimiter) NewQuota(name string, cfg QuotaConfig) (*Quota, error) {
	return rl.registry.defineQuota(name, cfg)
}

// Quota returns the named quota, which the config or [RateLimiter.NewQuota] must have defined. If a
// host has not loaded the config yet, that check is deferred to startup. Once Quota has returned a
// handle, a reload that removes the quota is rejected.
func (rl *RateLimiter) Quota(name string) (*Quota, error) { return rl.registry.lookupQuota(name) }

// Config returns a copy of the current settings, with the defaults filled in.
func (rl *RateLimiter) Config() Config { return merge.Layers(rl.settings.Load().config) }

// UseMemoryFallback reports the current value of use_memory_fallback.
func (rl *RateLimiter) UseMemoryFallback() bool { return rl.settings.Load().memoryFallback }

// ForceMemory reports the current value of force_memory.
func (rl *RateLimiter) ForceMemory() bool { return *rl.settings.Load().config.ForceMemory }

// HashIPKeys reports the current value of hash_ip_keys.
func (rl *RateLimiter) HashIPKeys() bool { return *rl.settings.Load().config.HashIPKeys }

// registerClientKeys returns the clientKeys for cfg. If they have no hasher, it registers the
// requirement that hash_ip_keys stays off.
func (rl *RateLimiter) registerClientKeys(cfg ClientIPConfig) (*clientKeys, error) {
	cfg.Hasher = cmp.Or(cfg.Hasher, rl.opts.hasher)
	k, err := newClientKeys(&rl.core, cfg)
	if err != nil {
		return nil, err
	}
	return k, rl.registry.addRequirements(requirements{unhashedIPKeys: cfg.Hasher == nil})
}

// newRPCKeyFunc implements [hooks.Limiter.NewRPCKeyFunc].
func (rl *RateLimiter) newRPCKeyFunc(cfg ClientIPConfig, metadata hooks.MetadataFunc) (hooks.RPCKeyFunc, error) {
	k, err := rl.registerClientKeys(cfg)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, peer string) string {
		proxyConfig := k.currentProxyConfig()
		return k.buildKey(proxyConfig, peer, metadata(ctx, proxyConfig.Header.LowerName))
	}, nil
}
