package ratelimiter

import (
	"fmt"

	"github.com/ratelimiter/ratelimiter/host"
)

// RegisterConfigSources registers the source from [WithConfigSource] with a host.
func (rl *RateLimiter) RegisterConfigSources(c *host.Config) error {
	if rl.opts.source == nil {
		return nil
	}
	source := *rl.opts.source
	source.OnError = rl.metrics.recordReload
	return host.AddSource[Config](c, source)
}

// OnConfigReload merges cfg, a *[Config], over the options, and applies the result only if all of it is valid. Usage
// is preserved unless key_prefix, force_memory or, for address keys, hash_ip_keys changes. If it returns an error, the
// settings are unchanged.
func (rl *RateLimiter) OnConfigReload(_ string, cfg any) error { return rl.registry.reload(cfg) }

// reload applies cfg, which must be a non-nil *Config. If the limiter is running, it also
// counts the reload, logs the changes and passes the new settings to the engine.
func (r *registry) reload(cfg any) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.core.settings.Load()
	var err error
	if source, ok := cfg.(*Config); ok && source != nil {
		err = r.applyConfigLocked(*source)
	} else {
		err = fmt.Errorf("ratelimiter: OnConfigReload: cfg must be a non-nil *Config, got %T", cfg)
	}

	e := r.core.engine.Load()
	if e == nil {
		return err
	}
	r.core.metrics.recordReload(err)
	if s := r.core.settings.Load(); s != old {
		logChanges(e.Log(), old, s, r.quotas)
		e.ApplyReload(&old.Settings, &s.Settings)
	}
	return err
}
