package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
)

type config struct {
	Greeting string `json:"greeting"`
}

// service is the app's component.
type service struct {
	http.ServeMux
	configPath string
	config     atomic.Pointer[config]
}

func (*service) Name() string                   { return "service" }
func (*service) GetDependencies() []string      { return []string{ratelimiter.ComponentName} }
func (*service) Shutdown(context.Context) error { return nil }

func (s *service) RegisterConfigSources(c *host.Config) error {
	return host.AddSource[config](c, host.Source{Name: s.Name(), Path: s.configPath})
}

func (s *service) OnConfigReload(_ string, cfg any) error {
	next := cfg.(*config)
	if next.Greeting == "" {
		return errors.New("greeting: is required")
	}
	s.config.Store(next)
	return nil
}

func (s *service) Init(_ context.Context, h *host.Host) error {
	rl, err := host.Get[*ratelimiter.RateLimiter](h)
	if err != nil {
		return err
	}
	limitHome, err := limitByAddress(rl, "home")
	if err != nil {
		return err
	}
	// Without this, one client could try a password on every account, or fill the store with keys for nonexistent
	// emails.
	limitLogin, err := limitByAddress(rl, "login_address")
	if err != nil {
		return err
	}
	login, err := newLogin(rl)
	if err != nil {
		return err
	}
	s.Handle("GET /{$}", limitHome(http.HandlerFunc(s.handleHome)))
	s.Handle("POST /login", limitLogin(login))
	return nil
}

// limitByAddress uses a quota, which follows reloads of the config file. For a limit fixed in code, use rl.LimitByIP.
func limitByAddress(rl *ratelimiter.RateLimiter, name string) (func(http.Handler) http.Handler, error) {
	quota, err := rl.Quota(name)
	if err != nil {
		return nil, err
	}
	// Behind a load balancer, list it under trusted_proxies in the limits file.
	addressKey, err := rl.ClientIPKey(ratelimiter.ClientIPConfig{})
	if err != nil {
		return nil, err
	}
	return ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
		Quota: quota, KeyFunc: addressKey, Headers: ratelimiter.HeadersXRateLimit,
	})
}

func (s *service) handleHome(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, s.config.Load().Greeting)
}
