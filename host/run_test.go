package host

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestRun_FailsReadinessThenStopsRunnersBeforeDependencies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events logRecorder
		h := newTestHost()
		for _, name := range []string{"db", "app"} {
			h.Add(&fakeComponent{name: name, events: &events, run: func(ctx context.Context) error {
				<-ctx.Done()
				if status, _ := serveGet(h, "/readyz"); status != http.StatusServiceUnavailable {
					t.Error("/readyz does not fail while a Runner is stopping")
				}
				time.Sleep(time.Second)
				events.recordEvent(name + " drained")
				return ctx.Err()
			}})
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		mustSucceed(t, h.Run(ctx))
		assertEqual(t, events.String(), "+db;+app;app drained;-app;db drained;-db;")
	})
}

func TestRun_StopsOnRunnerErrorButNotOnNil(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events logRecorder
		err := newTestHost(&fakeComponent{name: "done", events: &events}, &fakeComponent{name: "late", run: func(context.Context) error {
			time.Sleep(time.Hour)
			events.recordEvent("failed")
			return io.EOF
		}}).Run(t.Context())
		assertEqual(t, errors.Is(err, io.EOF), true)
		assertContains(t, err, "run late")
		assertEqual(t, events.String(), "+done;failed;-done;")
	})
}

func TestShutdown_TimesOutOnBlockedRunner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events logRecorder
		release := make(chan struct{})
		defer close(release)
		h := newTestHost(&fakeComponent{name: "blocked", events: &events, run: func(context.Context) error { <-release; return nil }})
		result := runAsync(t.Context(), h.Run)
		synctest.Wait()
		assertContains(t, h.Run(t.Context()), "already called")
		startTime := time.Now()
		assertContains(t, h.Shutdown(t.Context()), "stop blocked: waiting for Run")
		assertEqual(t, errors.Is(<-result, context.DeadlineExceeded), true)
		assertEqual(t, time.Since(startTime), defaultShutdownTimeout)
		assertEqual(t, events.String(), "+blocked;-blocked;")
	})
}

func TestRunWithSignals_SIGHUPDuringInitReloadsAndSIGTERMStops(t *testing.T) {
	self, err := os.FindProcess(os.Getpid())
	mustSucceed(t, err)
	app := newAppComponent(Source{Name: "app"})
	app.init = func(context.Context) error { return self.Signal(syscall.SIGHUP) }
	result := runAsync(t.Context(), newTestHost(app).RunWithSignals)
	waitUntil(t, "the reload", func() bool { return app.loadCount.Load() == 2 })
	mustSucceed(t, self.Signal(syscall.SIGTERM))
	mustSucceed(t, <-result)
}

// blockingReloader accepts its initial settings, and blocks on every reload until release is closed.
type blockingReloader struct {
	*appComponent
	release chan struct{}
}

func (s blockingReloader) OnConfigReload(source string, cfg any) error {
	if s.loadCount.Load() > 0 {
		<-s.release
	}
	return s.appComponent.OnConfigReload(source, cfg)
}

func TestShutdown_TimesOutOnBlockedReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := blockingReloader{newAppComponent(Source{Name: "app"}), make(chan struct{})}
		defer close(app.release)
		app.events = new(logRecorder)
		app.stop = func(ctx context.Context) error { return ctx.Err() }
		sighups := make(chan os.Signal, 1)
		sighups <- syscall.SIGHUP
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		startTime := time.Now()
		err := newTestHost(app).run(ctx, sighups)
		assertContains(t, err, "a reload is still in progress")
		assertNotContains(t, err, "stop app")
		assertEqual(t, time.Since(startTime), time.Minute+defaultShutdownTimeout)
		assertEqual(t, app.events.String(), "+app;-app;")
	})
}
