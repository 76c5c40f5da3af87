// Package host runs a program made of components. It starts them in dependency order and stops them in reverse order,
// and provides reloadable typed settings, loggers, and health and metrics endpoints.
package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

const defaultShutdownTimeout = 15 * time.Second

// Options configures a Host. The zero value is usable.
type Options struct {
	Components []Component
	Logs       LogSettings
	// OpsAddress is the address on which Run serves Handler; "" disables it. The flag --ops-address overrides it.
	OpsAddress string
	// Args are the command-line arguments; main passes os.Args[1:].
	Args []string
	// ShutdownTimeout is the timeout for stopping all components; 0 means 15 seconds. Before that, Shutdown waits up
	// to the same duration for a reload in progress.
	ShutdownTimeout time.Duration
}

type phase int

const (
	created phase = iota
	starting
	running
	stopped // set as soon as shutdown begins
)

// Host owns a set of components. It starts once and stops once, and is safe for concurrent use.
type Host struct {
	opts         Options         // without Args and Components
	args         func() []string // a func, so that fmt cannot print a password in the arguments
	logs         *logManager
	log          *slog.Logger
	registry     *prometheus.Registry
	pollInterval time.Duration
	stopping     chan struct{} // closed when the phase becomes stopped

	lifecycleMu chanMutex // held while components start or stop
	started     []*startedComponent
	runCalled   bool
	stopWatcher func()
	stopErr     error

	reloadMu      chanMutex // held during a reload
	sources       []*source
	lastLoadGauge *prometheus.GaugeVec

	mu         sync.Mutex // never held across a call to a component
	phase      phase
	components []Component
	allStarted bool // every component's Init has succeeded; it stays true after a stop
	checks     []*healthCheck
}

// chanMutex is a mutex for holding across calls to components. Unlike with a sync.Mutex, a goroutine that waits for it
// is durably blocked, so the fake clock of testing/synctest can advance.
type chanMutex chan struct{}

func (m chanMutex) Lock()   { m <- struct{}{} }
func (m chanMutex) Unlock() { <-m }

// startedComponent is a component whose Init succeeded.
type startedComponent struct {
	Component
	stopRun func(context.Context) error // nil unless its Run was started
}

// New returns a host without starting it. Init reports invalid options.
func New(opts Options) *Host {
	if opts.ShutdownTimeout <= 0 {
		opts.ShutdownTimeout = defaultShutdownTimeout
	}
	h := &Host{
		opts:          opts,
		args:          func() []string { return opts.Args },
		lastLoadGauge: newLastLoadGauge(),
		logs:          newLogManager(opts.Logs),
		registry:      prometheus.NewRegistry(),
		pollInterval:  defaultPollInterval,
		stopping:      make(chan struct{}),
		lifecycleMu:   make(chanMutex, 1),
		reloadMu:      make(chanMutex, 1),
		stopWatcher:   func() {},
		components:    slices.Clone(opts.Components),
	}
	h.opts.Args, h.opts.Components = nil, nil
	h.log = h.Logger("host")
	h.registry.MustRegister(h.lastLoadGauge, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return h
}

// Add adds components. It panics once Init has begun.
func (h *Host) Add(components ...Component) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.phase != created {
		panic("host: Add after Init")
	}
	h.components = append(h.components, components...)
}

// Init checks the dependencies, parses the flags, loads the settings, starts each component and starts watching the
// config files. On an error it stops the components that it started. On a running host it does nothing. After --help
// the error matches flag.ErrHelp.
func (h *Host) Init(ctx context.Context) error {
	h.lifecycleMu.Lock()
	defer h.lifecycleMu.Unlock()
	switch h.currentPhase() {
	case running:
		return nil
	case stopped:
		return errors.New("host: a host that has stopped cannot start again")
	}
	h.setPhase(starting)
	if err := h.start(ctx); err != nil {
		return errors.Join(errcontext.Prefix("host", err), h.stop(context.WithoutCancel(ctx)))
	}
	h.setPhase(running)
	h.startWatcher()
	return nil
}

func (h *Host) start(ctx context.Context) error {
	order, err := sortByDependencies(h.listComponents())
	if err != nil {
		return err
	}
	if err := h.configure(order); err != nil {
		return err
	}
	for _, c := range order {
		if err := ctx.Err(); err != nil {
			return errcontext.Prefix("before starting "+c.Name(), err)
		}
		if err := c.Init(ctx, h); err != nil {
			return errcontext.Prefix("start "+c.Name(), err)
		}
		h.started = append(h.started, &startedComponent{Component: c})
		h.log.Debug("component started", "name", c.Name())
	}
	for _, c := range order {
		if collector, ok := c.(prometheus.Collector); ok {
			if err := h.registry.Register(collector); err != nil {
				return fmt.Errorf("register the metrics of %s: %w", c.Name(), err)
			}
		}
	}
	checks := newHealthChecks(order, h.log)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checks, h.allStarted = checks, true
	return nil
}

// Shutdown fails readiness, waits for a reload in progress, then stops every started component in reverse order, even
// if some fail or ctx is done. Later calls wait for the first and return its result.
func (h *Host) Shutdown(ctx context.Context) error {
	h.lifecycleMu.Lock()
	defer h.lifecycleMu.Unlock()
	if h.currentPhase() != stopped {
		h.stopErr = h.stop(ctx)
	}
	return h.stopErr
}

func (h *Host) stop(ctx context.Context) error {
	h.setPhase(stopped)
	close(h.stopping)
	errs := []error{h.stopReloads()}

	ctx, cancel := context.WithTimeout(ctx, h.opts.ShutdownTimeout)
	defer cancel()
	for _, c := range slices.Backward(h.started) {
		var runErr error
		if c.stopRun != nil {
			runErr = c.stopRun(ctx)
		}
		if err := errors.Join(runErr, c.Shutdown(ctx)); err != nil {
			errs = append(errs, fmt.Errorf("host: stop %s: %w", c.Name(), err))
		}
		h.log.Debug("component stopped", "name", c.Name())
	}
	return errors.Join(errs...)
}

func (h *Host) listComponents() []Component {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.components
}

func (h *Host) currentPhase() phase {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.phase
}

func (h *Host) setPhase(p phase) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.phase = p
}
