package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/recipes/internal/app"
)

type config struct {
	Backend        app.URL        `json:"backend"`
	TrustedProxies []netip.Prefix `json:"trusted_proxies"`
	Routes         []route        `json:"routes"`
}

// gateway is the app's component. Each reload builds a new handler; usage is stored in the limiter, so it is
// preserved.
type gateway struct {
	configPath    string
	initialConfig *config // saved for Init, since it is loaded before the limiter is available

	log       *slog.Logger
	limiter   *ratelimiter.RateLimiter
	transport *http.Transport
	handler   atomic.Pointer[http.Handler]
}

func (*gateway) Name() string              { return "gateway" }
func (*gateway) GetDependencies() []string { return []string{ratelimiter.ComponentName} }

func (g *gateway) RegisterConfigSources(c *host.Config) error {
	return host.AddSource[config](c, host.Source{Name: g.Name(), Path: g.configPath})
}

func (g *gateway) OnConfigReload(_ string, cfg any) error {
	next := cfg.(*config)
	if next.Backend.Parsed == nil {
		return errors.New("backend: is required: set it here, or with --gateway.backend=URL")
	}
	if g.limiter == nil {
		g.initialConfig = next
		return nil
	}
	return g.apply(next)
}

func (g *gateway) Init(_ context.Context, h *host.Host) (err error) {
	g.log = h.Logger(g.Name())
	if g.limiter, err = host.Get[*ratelimiter.RateLimiter](h); err != nil {
		return err
	}
	g.transport = http.DefaultTransport.(*http.Transport).Clone()
	g.transport.Proxy = nil
	g.transport.MaxIdleConnsPerHost = g.transport.MaxIdleConns
	g.transport.ResponseHeaderTimeout = 30 * time.Second
	return g.apply(g.initialConfig)
}

func (g *gateway) Shutdown(context.Context) error {
	g.transport.CloseIdleConnections()
	return nil
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A request target such as x:http://host/login has no path for a route to match, but the proxy would forward it
	// unchanged.
	if r.URL.Opaque != "" {
		http.Error(w, "The request's target must be a path.", http.StatusBadRequest)
		return
	}
	(*g.handler.Load()).ServeHTTP(w, r)
}

// apply installs a handler that passes a request through the budgets, the routes in order, and the proxy.
func (g *gateway) apply(cfg *config) error {
	clientIP := ratelimiter.ClientIPConfig{TrustedProxies: cfg.TrustedProxies}
	budgets, err := g.limiter.Budgets(ratelimiter.BudgetOptions{ClientIP: clientIP})
	if err != nil {
		return err
	}
	addressKey, err := g.limiter.ClientIPKey(clientIP)
	if err != nil {
		return err
	}
	handler, err := g.newProxy(cfg)
	if err != nil {
		return err
	}
	for i, route := range slices.Backward(cfg.Routes) {
		limit, err := route.newMiddleware(g.limiter, addressKey)
		if err != nil {
			return fmt.Errorf("routes[%d]: %w", i, err)
		}
		handler = limit(handler)
	}
	g.handler.Store(new(budgets(handler)))
	return nil
}
