package host

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestHost_StartsInDependencyOrderAndStopsOnceInReverse(t *testing.T) {
	var events logRecorder
	errStop := errors.New("stop failed")
	h := newTestHost(&fakeComponent{name: "app", dependencies: []string{"limiter", "db"}, events: &events})
	h.Add(&fakeComponent{name: "limiter", dependencies: []string{"db"}, events: &events, stop: newFailingHook(errStop)}, &fakeComponent{name: "db", events: &events})
	mustSucceed(t, h.Init(t.Context()))
	mustSucceed(t, h.Init(t.Context()))
	canceledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 2 {
		assertEqual(t, errors.Is(h.Shutdown(canceledCtx), errStop), true)
	}
	assertEqual(t, events.String(), "+db;+limiter;+app;-app;-limiter;-db;")
	assertContains(t, h.Init(t.Context()), "cannot start again")
	assertContains(t, h.Reload(), "not running")
}

func TestInit_FailureRollsBackWithNewDeadline(t *testing.T) {
	var events logRecorder
	ctx, cancel := context.WithCancel(t.Context())
	h := newTestHost(
		&fakeComponent{name: "a", events: &events, stop: func(ctx context.Context) error {
			if _, hasDeadline := ctx.Deadline(); !hasDeadline || ctx.Err() != nil {
				t.Error("the rollback's context has no deadline, or is already canceled")
			}
			return nil
		}},
		&fakeComponent{name: "b", events: &events, init: func(context.Context) error { cancel(); return io.EOF }},
		&fakeComponent{name: "c", events: &events},
	)
	assertEqual(t, errors.Is(h.Init(ctx), io.EOF), true)
	mustSucceed(t, h.Shutdown(t.Context()))
	assertEqual(t, events.String(), "+a;+b;-a;")
}

func TestHost_RunsUnderSynctestWithoutConfigFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := newAppComponent(Source{Name: "app"})
		h := startHost(t, newTestHost(app))
		time.Sleep(time.Hour)
		mustSucceed(t, h.Reload())
		assertEqual(t, app.loadCount.Load(), 2)
	})
}
