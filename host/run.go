package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// Run calls Init if necessary, serves Handler on OpsAddress and runs every Runner. When ctx is done, a Runner fails or
// Shutdown is called, it stops the host with a new stopCtx. A clean stop returns nil.
func (h *Host) Run(ctx context.Context) error {
	return h.run(ctx, nil)
}

// RunWithSignals is like Run, and handles signals for main: SIGINT and SIGTERM stop the host, a second one terminates
// the process, and SIGHUP reloads. A SIGHUP during Init takes effect after Init returns.
func (h *Host) RunWithSignals(ctx context.Context) error {
	sighups := make(chan os.Signal, 1)
	signal.Notify(sighups, syscall.SIGHUP)
	defer signal.Stop(sighups)
	ctx, stopNotify := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stopNotify()
	context.AfterFunc(ctx, stopNotify)
	return h.run(ctx, sighups)
}

func (h *Host) run(ctx context.Context, sighups <-chan os.Signal) error {
	if err := h.Init(ctx); err != nil {
		return err
	}
	if err := h.markRunCalled(); err != nil {
		return err
	}
	detached := context.WithoutCancel(ctx)
	errCh := make(chan error, len(h.listComponents())+1) // capacity for every Runner and the ops server
	closeOps, err := h.serveOps(ctx, errCh)
	if err != nil {
		return errors.Join(err, h.Shutdown(detached))
	}
	h.startRunners(detached, errCh)

	// Reloads run on their own goroutine, so that a slow one does not delay failing readiness. Shutdown waits for it.
	go h.reloadOnSignal(sighups)

	var errs []error
	select {
	case <-ctx.Done():
	case <-h.stopping:
	case err := <-errCh:
		errs = append(errs, err)
	}
	h.log.Info("stopping")
	errs = append(errs, h.Shutdown(detached))
	closeOps()
	for len(errCh) > 0 {
		errs = append(errs, <-errCh)
	}
	return errors.Join(errs...)
}

func (h *Host) markRunCalled() error {
	h.lifecycleMu.Lock()
	defer h.lifecycleMu.Unlock()
	if h.runCalled {
		return errors.New("host: Run was already called")
	}
	h.runCalled = true
	return nil
}

// startRunners gives each Runner its own context, so that it can finish while its dependencies are still running.
func (h *Host) startRunners(ctx context.Context, errCh chan<- error) {
	h.lifecycleMu.Lock()
	defer h.lifecycleMu.Unlock()
	if h.currentPhase() != running {
		return
	}
	for _, c := range h.started {
		runner, ok := c.Component.(Runner)
		if !ok {
			continue
		}
		runCtx, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		go func() {
			defer close(done)
			// Until runCtx is canceled its Err is nil, which no error matches.
			if err := runner.Run(runCtx); err != nil && !errors.Is(err, runCtx.Err()) {
				errCh <- fmt.Errorf("host: run %s: %w", c.Name(), err)
			}
		}()
		c.stopRun = func(stopCtx context.Context) error {
			cancel()
			select {
			case <-done:
				return nil
			case <-stopCtx.Done():
				return fmt.Errorf("waiting for Run to return: %w", stopCtx.Err())
			}
		}
	}
}

func (h *Host) reloadOnSignal(sighups <-chan os.Signal) {
	for {
		select {
		case <-sighups:
			_ = h.Reload() // Reload logs each result.
		case <-h.stopping:
			return
		}
	}
}
