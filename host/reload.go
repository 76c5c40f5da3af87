package host

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimiter/ratelimiter/internal/async"
)

const (
	// debounceInterval is how long a changed file must stay unchanged, so that a save in several writes loads once.
	debounceInterval = 100 * time.Millisecond
	// pollInterval is the period of the check for changes that produce no file event: to a symlink's target, by
	// replacing the directory, or on a network file system.
	defaultPollInterval = 2 * time.Second
)

// Reload loads every source again and passes the settings to its owner. One failure does not stop the other sources;
// each result is logged, and the errors are joined. It fails unless the host is running.
func (h *Host) Reload() error {
	h.reloadMu.Lock()
	defer h.reloadMu.Unlock()
	if h.currentPhase() != running {
		return errors.New("host: not running")
	}
	var errs []error
	for _, s := range h.sources {
		errs = append(errs, h.reload(s, s.read()))
	}
	return errors.Join(errs...)
}

func (h *Host) reload(s *source, snapshot fileSnapshot) error {
	value, err := s.load(snapshot)
	if err == nil {
		err = s.apply(value)
	} else if s.OnError != nil {
		s.OnError(err)
	}
	h.recordLoad(s, err)
	if err != nil {
		h.log.Error("config reload failed; the previous settings stay", "source", s.Name, "error", err)
		return fmt.Errorf("host: config source %q: %w", s.Name, err)
	}
	h.log.Info("config reloaded", "source", s.Name)
	return nil
}

func newLastLoadGauge() *prometheus.GaugeVec {
	return prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "host_config_last_reload_successful",
		Help: "Whether a config source was accepted when it was last loaded.",
	}, []string{"source"})
}

func (h *Host) recordLoad(s *source, err error) {
	accepted := 0.0
	if err == nil {
		accepted = 1
	}
	h.lastLoadGauge.WithLabelValues(s.Name).Set(accepted)
}

// stopReloads stops the watcher and waits for a reload in progress. The wait has a timeout, because a blocked reload
// may return only after a component's Shutdown.
func (h *Host) stopReloads() error {
	ctx, cancel := context.WithTimeout(context.Background(), h.opts.ShutdownTimeout)
	defer cancel()
	err := async.Wait(ctx, func() {
		h.stopWatcher()
		h.reloadMu.Lock()
		defer h.reloadMu.Unlock()
	})
	if err != nil {
		return fmt.Errorf("host: a reload is still in progress after %v", h.opts.ShutdownTimeout)
	}
	return nil
}

// startWatcher watches each file's directory, since a rename or a ConfigMap update removes a watch on the file itself.
func (h *Host) startWatcher() {
	files := slices.DeleteFunc(slices.Clone(h.sources), func(s *source) bool { return s.Path == "" })
	if len(files) == 0 {
		return
	}
	var (
		events      <-chan fsnotify.Event
		watchErrors <-chan error
	)
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		events, watchErrors = watcher.Events, watcher.Errors
		for _, s := range files {
			err = errors.Join(err, watcher.Add(filepath.Dir(s.Path)))
		}
	}
	if err != nil {
		h.log.Warn("file watching failed; config changes are detected by polling", "interval", h.pollInterval, "error", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		h.watch(ctx, files, events, watchErrors)
	}()
	h.stopWatcher = func() {
		cancel()
		<-done
		if watcher != nil {
			_ = watcher.Close() // The watcher only reads, so a close error loses no data.
		}
	}
}

// watch schedules a comparison of the files after any event. Later events never postpone a scheduled comparison, so a
// frequently written file in the same directory, such as a log, cannot delay a reload.
func (h *Host) watch(ctx context.Context, files []*source, events <-chan fsnotify.Event, watchErrors <-chan error) {
	poll := time.NewTicker(h.pollInterval)
	defer poll.Stop()
	var pending map[*source]fileSnapshot
	debounce := time.After(debounceInterval) // A file may have changed while the components started.
	for {
		select {
		case <-ctx.Done():
			return
		case <-events:
		case err := <-watchErrors:
			h.log.Debug("file events were lost", "error", err)
		case <-poll.C:
		case <-debounce:
			debounce = nil
			pending = h.reloadStableFiles(files, pending)
			if len(pending) == 0 {
				continue
			}
		}
		if debounce == nil {
			debounce = time.After(debounceInterval)
		}
	}
}

// reloadStableFiles reloads each changed file that still equals its snapshot in previous. It returns snapshots of the
// other changed files.
func (h *Host) reloadStableFiles(files []*source, previous map[*source]fileSnapshot) map[*source]fileSnapshot {
	h.reloadMu.Lock()
	defer h.reloadMu.Unlock()
	pending := map[*source]fileSnapshot{}
	for _, s := range files {
		snapshot := s.read()
		if snapshot.equal(s.lastLoaded) {
			continue
		}
		if before, ok := previous[s]; ok && snapshot.equal(before) {
			_ = h.reload(s, snapshot) // reload logs the result.
		} else {
			pending[s] = snapshot
		}
	}
	return pending
}
