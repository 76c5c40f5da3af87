package app

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter/host"
)

// server serves a Handler. It depends on the handler, so in-flight requests finish before the handler or the limiter
// stops.
type server struct {
	handler Handler
	address string
	maxBody int64

	listener net.Listener
	http     *http.Server
}

type serverConfig struct {
	Address string `json:"address"`
}

func (*server) Name() string                { return "server" }
func (s *server) GetDependencies() []string { return []string{s.handler.Name()} }

func (s *server) RegisterConfigSources(c *host.Config) error {
	return host.AddSource[serverConfig](c, host.Source{Name: s.Name()})
}

func (s *server) OnConfigReload(_ string, cfg any) error {
	address := cmp.Or(cfg.(*serverConfig).Address, s.address)
	if s.listener != nil && address != s.address {
		return errors.New("address: a change needs a restart")
	}
	s.address = address
	return nil
}

func (s *server) Init(_ context.Context, h *host.Host) (err error) {
	if s.listener, err = net.Listen("tcp", s.address); err != nil {
		return errors.Join(err, errors.New("use --server.address to listen on another address"))
	}
	log := h.Logger(s.Name())
	s.http = &http.Server{
		Handler:           http.MaxBytesHandler(s.handler, s.maxBody),
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelError),
	}
	log.Info("serving", "url", "http://"+s.listener.Addr().String())
	return nil
}

// Run serves until ctx is done. Shutdown closes the connections.
func (s *server) Run(ctx context.Context) error {
	serveErr := make(chan error, 1)
	go func() { serveErr <- s.http.Serve(s.listener) }()
	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (s *server) Shutdown(ctx context.Context) error {
	err := s.http.Shutdown(ctx)
	_ = s.http.Close()     // closes the connections that are still active after the deadline
	_ = s.listener.Close() // still open if Run was never called
	return err
}

// BodyStatus returns 413 if err is caused by a body larger than Options.MaxBody, and otherwise defaultStatus.
func BodyStatus(err error, defaultStatus int) int {
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return http.StatusRequestEntityTooLarge
	}
	return defaultStatus
}
