package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

const (
	// storeTimeout overrides the app's timeout, which assumes a much lower latency to the server.
	storeTimeout = 5 * time.Second
	// urlVariable is an alternative to --url, which would expose a password in ps and the shell history.
	urlVariable = "RATELIMITCTL_URL"
)

// storeConfig holds the flags that specify the app's store. For Valkey, flags override the VALKEY_ environment
// variables, which override the config file.
type storeConfig struct{ url, table, valkeyPrefix, valkeyConfigFile string }

func (s *storeConfig) addFlags(f flagSet) {
	s.url = os.Getenv(urlVariable)
	f.nonEmptyStringVar(&s.url, "url", "the store's `URL`: valkey://..., postgres://... or sqlite:PATH; "+urlVariable+" or VALKEY_URL hides a password from ps")
	f.nonEmptyStringVar(&s.table, "table", "the SQL store's `TABLE`, if not "+defaultTable)
	f.nonEmptyStringVar(&s.valkeyPrefix, "valkey-prefix", "the Valkey peer's key `PREFIX`, if it has one; or VALKEY_KEY_PREFIX")
	f.nonEmptyStringVar(&s.valkeyConfigFile, "valkey-config", "the Valkey peer's config `FILE`, if it has one")
}

// newPeer returns a Valkey peer that is configured from s, but not connected.
func (s storeConfig) newPeer(ctx context.Context) (*valkeypeer.Peer, error) {
	cfg, err := readConfig[valkeypeer.Config](ctx, host.Source{Name: valkeypeer.ComponentName, Path: s.valkeyConfigFile})
	if err != nil {
		return nil, err
	}
	if s.url != "" {
		cfg.URL, cfg.Addr = &s.url, ""
	}
	cfg.KeyPrefix, cfg.DegradedMode = cmp.Or(s.valkeyPrefix, cfg.KeyPrefix), new(false)
	switch {
	case cfg.URL == nil && cfg.Addr == "":
		return nil, usageError("no store is specified: use --url, %s, VALKEY_URL or --valkey-config", urlVariable)
	case cfg.URL != nil && strings.HasPrefix(strings.ToLower(strings.TrimSpace(*cfg.URL)), "memory:"):
		return nil, usageError("memory:// is the memory of the app's own process, which this command cannot access")
	case s.table != "":
		return nil, usageError("--table requires a URL that starts with postgres:// or sqlite:")
	}
	peer := valkeypeer.New()
	return peer, peer.OnConfigReload(valkeypeer.ComponentName, cfg)
}

// connectPeer connects peer, and returns the function that disconnects it.
func connectPeer(ctx context.Context, peer *valkeypeer.Peer) (disconnect func(), err error) {
	h := host.New(host.Options{Components: []host.Component{peer}, Logs: host.LogSettings{Logger: discardLogger}})
	if err := h.Init(ctx); err != nil {
		return nil, exitError{exitStore, fmt.Errorf("cannot connect to Valkey: %w", err)}
	}
	return func() { _ = h.Shutdown(ctx) }, nil
}

// openStore connects to the store, and returns the option that makes a limiter use it.
func (s storeConfig) openStore(ctx context.Context) (store ratelimiter.Option, closeStore func(), err error) {
	if !s.isSQL() {
		peer, err := s.newPeer(ctx)
		if err != nil {
			return nil, nil, err
		}
		closeStore, err = connectPeer(ctx, peer)
		return ratelimiter.WithPeer(peer), closeStore, err
	}
	db, err := s.newDatabase()
	if err != nil {
		return nil, nil, err
	}
	err = db.connect(ctx)
	if err == nil {
		err = db.checkTable(ctx)
	}
	if err != nil {
		db.close()
		return nil, nil, err
	}
	return ratelimiter.WithStore(db.store), db.close, nil
}

// openLimiter starts a limiter with the app's key prefix and rules. Its calls return store errors instead of falling
// back.
func (s storeConfig) openLimiter(ctx context.Context, cfg ratelimiter.Config) (rl *ratelimiter.RateLimiter, disconnect func(), err error) {
	if *cfg.ForceMemory {
		return nil, nil, errors.New("force_memory is on, so the app counts in each replica's memory, which this command cannot access")
	}
	store, closeStore, err := s.openStore(ctx)
	if err != nil {
		return nil, nil, err
	}
	rl, err = ratelimiter.Open(ctx, "", store, ratelimiter.WithConfig(withoutFallback(cfg)), ratelimiter.WithLogger(discardLogger))
	if err != nil {
		closeStore()
		return nil, nil, exitError{exitStore, err}
	}
	return rl, func() {
		_ = rl.Shutdown(ctx)
		closeStore()
	}, nil
}

// withoutFallback disables each setting that would hide a store failure from the operator.
func withoutFallback(cfg ratelimiter.Config) ratelimiter.Config {
	cfg.StartDegraded, cfg.ForceMemory, cfg.HashIPKeys = new(false), new(false), new(false)
	cfg.StoreTimeoutSec, cfg.WaitMissingTTLPolicy = new(storeTimeout.Seconds()), "proceed"
	cfg.Budgets.OnStoreError = ratelimiter.StorageFailClosed
	for name, entry := range cfg.Quotas {
		entry.OnStoreError = ratelimiter.StorageFailClosed
		cfg.Quotas[name] = entry
	}
	return cfg
}

// wrapStoreError attaches an exit status to the error of a call on a started limiter.
func wrapStoreError(err error) error {
	if errors.Is(err, ratelimiter.ErrInvalidKey) {
		return exitError{exitUsage, err}
	}
	return exitError{exitStore, err}
}
