package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Handler serves /livez, /healthz, /readyz and /metrics. Health responses name the failing components; their errors
// are only logged.
func (h *Host) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { writeHealthResponse(w, "") })
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeHealthResponse(w, h.checkHealth()) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if h.currentPhase() == stopped {
			writeHealthResponse(w, "stopping\n")
			return
		}
		writeHealthResponse(w, h.checkHealth())
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(h.registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, // One failing collector must not hide the other metrics.
		ErrorLog:      slog.NewLogLogger(h.log.Handler(), slog.LevelError),
	}))
	return mux
}

// writeHealthResponse writes 503 with failures as the body, or 200 if failures is empty.
func writeHealthResponse(w http.ResponseWriter, failures string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	body := "ok\n"
	if failures != "" {
		body = failures
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, body) // A write fails only if the client has disconnected.
}

// serveOps serves Handler on OpsAddress, if it is set, until the returned function is called.
func (h *Host) serveOps(ctx context.Context, errCh chan<- error) (closeOps func(), err error) {
	if h.opts.OpsAddress == "" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", h.opts.OpsAddress)
	if err != nil {
		return nil, fmt.Errorf("host: serve health and metrics: %w", err)
	}
	server := &http.Server{
		Handler:      h.Handler(),
		ReadTimeout:  10 * time.Second,
		WriteTimeout: 30 * time.Second,
		IdleTimeout:  2 * time.Minute,
		ErrorLog:     slog.NewLogLogger(h.log.Handler(), slog.LevelError),
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			errCh <- fmt.Errorf("host: serve health and metrics: %w", err)
		}
	}()
	h.log.Info("serving health and metrics", "address", listener.Addr().String())
	return func() {
		_ = server.Close() // The components have stopped, so in-flight requests need not finish.
		<-done
	}, nil
}
