package ratelimiter

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
	"github.com/ratelimiter/ratelimiter/internal/merge"
)

// registry owns a limiter's quota definitions, namespaces and requirements. Its lock serializes every
// change to them, and to the settings and the engine that it publishes in core. Decisions never take the lock.
type registry struct {
	core       *core
	baseConfig Config // the layers below the config source: the defaults and the options
	memoryOnly bool   // the limiter has no shared store
	handles    handleCache[Quota]

	mu               sync.Mutex // guards the fields below
	sourceConfig     Config     // the last valid config from the source
	awaitingSource   bool       // the source has not been loaded, so validation that depends on it is deferred
	requirements     requirements
	lastNamespaceID  uint32
	inlineNamespaces map[string]*engine.Namespace // by suffix
	quotas           map[string]*quotaState       // the quotas that the program has defined or looked up, by name
}

// newRegistry returns a registry for opts, and publishes the initial settings in c.
func newRegistry(c *core, opts *options) *registry {
	r := &registry{
		core: c, baseConfig: opts.baseConfig(), memoryOnly: opts.memoryOnly(), awaitingSource: opts.source != nil,
		inlineNamespaces: map[string]*engine.Namespace{}, quotas: map[string]*quotaState{},
	}
	// The config source may still override an invalid value. Init reports the errors that remain.
	s, _ := newSettings(r.baseConfig, r.memoryOnly)
	c.settings.Store(s)
	return r
}

// start validates the configuration, and publishes the engine that newEngine returns.
// newEngine runs with r.mu held, so no reload changes the settings meanwhile.
func (r *registry) start(newEngine func() (*engine.Engine, error)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.core.engine.Load() != nil {
		return errors.New("ratelimiter: already running")
	}
	if r.awaitingSource {
		return errors.New("ratelimiter: the config source has not been loaded: start the limiter with a host, or with Open")
	}
	if err := r.applyConfigLocked(r.sourceConfig); err != nil {
		return err
	}
	e, err := newEngine()
	if err != nil {
		return err
	}
	r.core.engine.Store(e)
	if *r.core.settings.Load().config.ForceMemory {
		e.Log().Warn(forceMemoryWarning)
	}
	return nil
}

// detachEngine unpublishes the engine, and returns it for the caller to close. It returns nil if none is running.
func (r *registry) detachEngine() *engine.Engine {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.core.engine.Swap(nil)
}

// applyConfigLocked builds new settings and quota definitions from source, and publishes them only if all are valid.
func (r *registry) applyConfigLocked(source Config) error {
	old := r.core.settings.Load()
	s, err := newSettings(merge.Layers(r.baseConfig, source), r.memoryOnly)
	if err != nil {
		return errcontext.Prefix("ratelimiter", err)
	}
	errs := []error{r.requirements.check(s)}
	definitions := make(map[*quotaState]*definition, len(r.quotas))
	for _, name := range slices.Sorted(maps.Keys(r.quotas)) {
		state := r.quotas[name]
		definitions[state], err = state.buildDefinition(state.codeEntry, s)
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return errcontext.Prefix("ratelimiter", err)
	}
	if r.core.engine.Load() != nil && reflect.DeepEqual(s.config, old.config) {
		return nil
	}
	for state, def := range definitions {
		state.definition.Store(def)
	}
	s.inlineNamespaces = old.inlineNamespaces
	r.sourceConfig, r.awaitingSource = merge.Layers(source), false
	r.core.settings.Store(s)
	return nil
}

// requirements are the settings that existing middleware depends on. A reload that violates one is rejected.
type requirements struct {
	memoryFallback bool // some inline middleware uses StorageMemoryFallback
	unhashedIPKeys bool // some ClientIPKey has no Hasher
}

func (req requirements) check(s *settings) error {
	if req.memoryFallback && !s.memoryFallback {
		return fmt.Errorf("a middleware uses StorageMemoryFallback: %w", ErrMemoryFallbackDisabled)
	}
	if req.unhashedIPKeys && *s.config.HashIPKeys {
		return errors.New("hash_ip_keys requires the option WithKeyHasher, or a Hasher in every ClientIPConfig")
	}
	return nil
}

// addRequirements records req, or returns an error if the current settings violate it.
func (r *registry) addRequirements(req requirements) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := req.check(r.core.settings.Load()); err != nil && !r.awaitingSource {
		return errcontext.Prefix("ratelimiter", err)
	}
	r.requirements.memoryFallback = r.requirements.memoryFallback || req.memoryFallback
	r.requirements.unhashedIPKeys = r.requirements.unhashedIPKeys || req.unhashedIPKeys
	return nil
}

// defineQuota implements [RateLimiter.NewQuota].
func (r *registry) defineQuota(name string, cfg QuotaConfig) (*Quota, error) {
	if err := checkQuotaName(name); err != nil {
		return nil, errcontext.Prefix("ratelimiter", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if state := r.quotas[name]; state != nil && state.codeEntry != nil {
		return nil, fmt.Errorf("ratelimiter: quota %q is already defined: use RateLimiter.Quota to look it up", name)
	}
	return r.registerQuotaLocked(name, new(cfg.toEntry()))
}

// lookupQuota implements [RateLimiter.Quota].
func (r *registry) lookupQuota(name string) (*Quota, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if state := r.quotas[name]; state != nil {
		return state.baseHandle, nil
	}
	if _, inConfig := r.core.settings.Load().config.Quotas[name]; !inConfig && !r.awaitingSource {
		return nil, errcontext.Prefix("ratelimiter", newUnknownQuotaError(name))
	}
	return r.registerQuotaLocked(name, nil)
}

// registerQuotaLocked sets the codeEntry, which may be nil, and the definition of the named quota.
// It creates the quota's state on first use.
func (r *registry) registerQuotaLocked(name string, codeEntry *QuotaEntry) (*Quota, error) {
	state := r.quotas[name]
	if state == nil {
		state = &quotaState{
			core: r.core, handles: &r.handles, name: name, namespace: r.newNamespaceLocked(quotaSuffix(name)),
			registryMu: &r.mu, planHandles: map[string]*Quota{},
		}
		state.baseHandle = &Quota{quotaState: state}
	}

	var def *definition
	var err error
	if codeEntry != nil {
		// codeEntry must be valid on its own, because a reload may remove the config's overrides.
		// buildDefinition makes the checks that depend on the settings.
		const memoryFallback, maxKeyLength = true, math.MaxInt
		err = codeEntry.check(name, memoryFallback, maxKeyLength)
	}
	if err == nil && !r.awaitingSource {
		def, err = state.buildDefinition(codeEntry, r.core.settings.Load())
	}
	if err != nil {
		return nil, errcontext.Prefix("ratelimiter", err)
	}
	state.codeEntry, r.quotas[name] = codeEntry, state
	state.definition.Store(def)
	return state.baseHandle, nil
}

// snapshotQuotas returns a copy of the map of registered quotas.
func (r *registry) snapshotQuotas() map[string]*quotaState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.quotas)
}

// registerBudgets registers the budgets' quotas in mode Off, and returns their handles by name.
// The entries in the settings override that mode for the budgets that are enabled.
func (r *registry) registerBudgets() (quotas map[string]*Quota, err error) {
	disabled := QuotaEntry{Rules: []Rule{{Limit: 1, Window: time.Minute}}, OnStoreError: StorageFailClosed, Mode: new(Off)}
	quotas = map[string]*Quota{}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range budgetQuotas {
		var registerErr error
		quotas[name], registerErr = r.registerQuotaLocked(name, &disabled)
		err = errors.Join(err, registerErr)
	}
	return quotas, err
}

// defineBudgets implements the DefineBudgets hook. It returns the names of the enabled budgets' quotas.
func (r *registry) defineBudgets() (enabled []string, err error) {
	quotas, err := r.registerBudgets()
	if err != nil {
		return nil, err
	}
	for _, q := range quotas {
		if *q.definition.Load().entry.Mode != Off {
			enabled = append(enabled, q.name)
		}
	}
	return enabled, nil
}

// newNamespaceLocked returns a namespace with the next ID.
func (r *registry) newNamespaceLocked(suffix string) *engine.Namespace {
	r.lastNamespaceID++
	return &engine.Namespace{ID: r.lastNamespaceID, Suffix: suffix}
}

// inlineNamespace returns the namespace that all inline middleware with this limit and window shares
// for one kind of request. It creates the namespace on first use.
func (r *registry) inlineNamespace(kind requestKind, limit int64, window time.Duration) *engine.Namespace {
	suffix := inlineSuffix(kind, limit, window)
	r.mu.Lock()
	defer r.mu.Unlock()
	if namespace := r.inlineNamespaces[suffix]; namespace != nil {
		return namespace
	}
	namespace, s := r.newNamespaceLocked(suffix), *r.core.settings.Load()
	// Earlier snapshots may share the backing array, but never read past their own length.
	r.inlineNamespaces[suffix], s.inlineNamespaces = namespace, append(s.inlineNamespaces, namespace)
	r.core.settings.Store(&s)
	return namespace
}

// registerInline implements the RegisterInline hook. It creates the namespaces of inline middleware
// with this limit and window.
func (r *registry) registerInline(limit int64, window time.Duration) error {
	if err := checkDuration(window); err != nil {
		return fmt.Errorf("the window %w", err)
	}
	r.inlineNamespace(regularRequest, limit, window)
	r.inlineNamespace(preflightRequest, limit, window)
	return nil
}
