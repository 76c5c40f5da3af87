package host

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fsnotify/fsnotify"
)

func waitForLimit(t *testing.T, app *appComponent, limit int) {
	t.Helper()
	waitUntil(t, fmt.Sprint("limit ", limit), func() bool { return app.config.Load().Limit == limit })
}

func TestWatch_DetectsEverySaveMethod(t *testing.T) {
	t.Parallel()
	for name, save := range map[string]func(t *testing.T, path, content string){
		"in place": func(t *testing.T, path, content string) { writeFile(t, path, content) },
		"rename": func(t *testing.T, path, content string) {
			mustSucceed(t, os.Rename(writeFile(t, path+".tmp", content), path))
		},
		"configmap": func(t *testing.T, path, content string) {
			dir, base := filepath.Split(path)
			version, err := os.MkdirTemp(dir, "..version")
			mustSucceed(t, err)
			writeFile(t, filepath.Join(version, base), content)
			mustSucceed(t, os.Symlink(version, dir+"..data_tmp"))
			mustSucceed(t, os.Rename(dir+"..data_tmp", dir+"..data"))
			if _, err := os.Lstat(path); err != nil {
				mustSucceed(t, os.Symlink(filepath.Join("..data", base), path))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			path := filepath.Join(dir, "a.json")
			save(t, path, `{"limit": 1, "max_keys": 9}`)
			app := newAppComponent(Source{Name: "app", Path: path})
			unchanged := newAppComponent(Source{Name: "unchanged", Path: writeFile(t, filepath.Join(dir, "b.json"), "{}")})
			h := newTestHost(app, unchanged)
			h.pollInterval = time.Hour // Only file events may trigger a reload.
			startHost(t, h)

			for limit := 2; limit <= 3; limit++ {
				save(t, path, fmt.Sprintf(`{"limit": %d}`, limit))
				waitForLimit(t, app, limit)
			}
			assertEqual(t, app.config.Load().MaxKeys, 0)
			for _, breakFile := range []func(){func() { save(t, path, `{"limit": 4`) }, func() { mustSucceed(t, os.Remove(path)) }} {
				before := app.loadErrors.Load()
				breakFile()
				waitUntil(t, "the load error", func() bool { return app.loadErrors.Load() > before })
				assertEqual(t, app.config.Load().Limit, 3)
			}
			save(t, path, `{"limit": 5}`)
			waitForLimit(t, app, 5)
			assertEqual(t, unchanged.loadCount.Load(), 1)
		})
	}
}

func TestWatch_PollingDetectsSymlinkTargetChange(t *testing.T) {
	t.Parallel()
	target, link := writeTempFile(t, "a.json", "{}"), filepath.Join(t.TempDir(), "a.json")
	mustSucceed(t, os.Symlink(target, link))
	app := newAppComponent(Source{Name: "app", Path: link})
	h := newTestHost(app)
	h.pollInterval = 300 * time.Millisecond
	startHost(t, h)
	for limit := 1; limit <= 2; limit++ {
		writeFile(t, target, fmt.Sprintf(`{"limit": %d}`, limit))
		waitForLimit(t, app, limit)
	}
}

func TestWatch_DebouncesPartialWritesDuringContinuousEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := writeTempFile(t, "a.yaml", "limit: 7")
		app := newAppComponent(Source{Name: "app", Path: path})
		h := newTestHost()
		mustSucceed(t, h.configure([]Component{app}))
		events := make(chan fsnotify.Event)
		go h.watch(t.Context(), h.sources, events, nil)

		partialWrites := []string{"", "limit: 1", "limit: 10", "limit: 100"}
		for i := range 10 {
			if i < len(partialWrites) {
				writeFile(t, path, partialWrites[i])
			}
			events <- fsnotify.Event{}
			time.Sleep(debounceInterval * 7 / 10)
		}
		assertEqual(t, app.config.Load().Limit, 100)
		assertEqual(t, app.loadCount.Load(), 2)
		assertEqual(t, app.loadErrors.Load(), 0)
	})
}

func TestReload_ContinuesAfterFailedSource(t *testing.T) {
	var out logRecorder
	unreadable, rejected, valid := newAppComponent(Source{Name: "a"}), newAppComponent(Source{Name: "b"}), newAppComponent(Source{Name: "c"})
	h := startHost(t, New(Options{Components: []Component{unreadable, rejected, valid}, Logs: LogSettings{Writer: &out}}))
	t.Setenv("A_LIMIT", "many")
	t.Setenv("B_LIMIT", "-1")
	t.Setenv("C_LIMIT", "1")
	assertContains(t, h.Reload(), "A_LIMIT", "limit is negative")
	assertEqual(t, [2]int64{unreadable.loadCount.Load(), unreadable.loadErrors.Load()}, [2]int64{1, 1})
	assertEqual(t, [2]int64{rejected.loadCount.Load(), rejected.loadErrors.Load()}, [2]int64{2, 0})
	assertEqual(t, valid.config.Load().Limit, 1)
	assertContains(t, &out, "stay component=host source=a", "stay component=host source=b", "reloaded component=host source=c")
}

func TestReload_SetsGaugePerSource(t *testing.T) {
	path := writeTempFile(t, "a.json", "{}")
	h := startHost(t, newTestHost(newAppComponent(Source{Name: "app", Path: path}), newAppComponent(Source{Name: "other"})))
	assertGauge := func(value string) {
		t.Helper()
		_, metrics := serveGet(h, "/metrics")
		assertContains(t, metrics, `host_config_last_reload_successful{source="app"} `+value, `host_config_last_reload_successful{source="other"} 1`)
	}
	assertGauge("1")
	for _, step := range [][2]string{{`{"limit": -1}`, "0"}, {`{"limit": 1}`, "1"}, {`{"limit"`, "0"}, {"{}", "1"}} {
		writeFile(t, path, step[0])
		assertEqual(t, h.Reload() == nil, step[1] == "1")
		assertGauge(step[1])
	}
}

func TestReload_NoneAfterShutdown(t *testing.T) {
	app := newAppComponent(Source{Name: "app", Path: writeTempFile(t, "a.json", "{}")})
	h := startHost(t, newTestHost(app))
	var reloaders sync.WaitGroup
	for range 4 {
		reloaders.Go(func() {
			for h.Reload() == nil {
				time.Sleep(time.Microsecond)
			}
		})
	}
	waitUntil(t, "reloads", func() bool { return app.loadCount.Load() > 20 })
	mustSucceed(t, h.Shutdown(t.Context()))
	loadCount := app.loadCount.Load()
	reloaders.Wait()
	assertEqual(t, app.loadCount.Load(), loadCount)
}
