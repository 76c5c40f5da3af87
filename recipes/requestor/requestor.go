package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/recipes/internal/app"
)

type config struct {
	// Vendor is the base URL of the pages. If it is not set, they come from the fake upstream server.
	Vendor app.URL `json:"vendor"`
	// SyncEvery is the interval between syncs, across all replicas.
	SyncEvery time.Duration `json:"sync_every"`
}

// requestor is the app's component.
type requestor struct {
	http.ServeMux
	configPath string
	config     atomic.Pointer[config]

	log          *slog.Logger
	limiter      *ratelimiter.RateLimiter
	client       *http.Client
	fakeUpstream *httptest.Server
}

func (*requestor) Name() string              { return "requestor" }
func (*requestor) GetDependencies() []string { return []string{ratelimiter.ComponentName} }

func (q *requestor) RegisterConfigSources(c *host.Config) error {
	return host.AddSource[config](c, host.Source{Name: q.Name(), Path: q.configPath})
}

func (q *requestor) OnConfigReload(_ string, cfg any) error {
	next := cfg.(*config)
	if next.SyncEvery < time.Millisecond || next.SyncEvery > 24*time.Hour {
		return fmt.Errorf("sync_every: must be from 1ms to 24h, got %v", next.SyncEvery)
	}
	q.config.Store(next)
	return nil
}

func (q *requestor) Init(_ context.Context, h *host.Host) (err error) {
	q.log = h.Logger(q.Name())
	if q.limiter, err = host.Get[*ratelimiter.RateLimiter](h); err != nil {
		return err
	}
	inbound, inboundErr := q.limiter.Quota("webhook")
	outbound, outboundErr := q.limiter.Quota("vendor")
	addressKey, addressKeyErr := q.limiter.ClientIPKey(ratelimiter.ClientIPConfig{})
	if err := errors.Join(inboundErr, outboundErr, addressKeyErr); err != nil {
		return err
	}
	limit, err := ratelimiter.Middleware(ratelimiter.MiddlewareConfig{Quota: inbound, KeyFunc: addressKey})
	if err != nil {
		return err
	}
	q.Handle("POST /webhook", limit(http.HandlerFunc(q.handleWebhook)))
	// The timeout includes the wait for the quota. If the required wait is longer, the request fails immediately.
	q.client = &http.Client{Transport: &ratelimiter.Transport{Quota: outbound}, Timeout: time.Minute}
	q.fakeUpstream = startFakeUpstream()
	return nil
}

func (q *requestor) Shutdown(context.Context) error {
	q.fakeUpstream.Close()
	return nil
}

// handleWebhook only logs the event. A real handler would verify the vendor's signature first.
func (q *requestor) handleWebhook(w http.ResponseWriter, r *http.Request) {
	size, err := io.Copy(io.Discard, r.Body)
	if err != nil {
		http.Error(w, "The event is too large or incomplete.", app.BodyStatus(err, http.StatusBadRequest))
		return
	}
	q.log.Info("event received", "bytes", size)
	w.WriteHeader(http.StatusNoContent)
}
