package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// logRecorder is a text buffer that is safe for concurrent use.
type logRecorder struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *logRecorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(p)
}

func (r *logRecorder) recordEvent(event string) { _, _ = r.Write([]byte(event + ";")) }

func (r *logRecorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

type hook func(context.Context) error

func (f hook) call(ctx context.Context) error {
	if f == nil {
		return nil
	}
	return f(ctx)
}

func newFailingHook(err error) hook { return func(context.Context) error { return err } }

// fakeComponent calls its hooks, and records "+name" in events at Init and "-name" at Shutdown.
type fakeComponent struct {
	name                    string
	dependencies            []string
	events                  *logRecorder
	init, run, health, stop hook
}

func (c *fakeComponent) Name() string                     { return c.name }
func (c *fakeComponent) GetDependencies() []string        { return c.dependencies }
func (c *fakeComponent) Run(ctx context.Context) error    { return c.run.call(ctx) }
func (c *fakeComponent) Health(ctx context.Context) error { return c.health.call(ctx) }

func (c *fakeComponent) Init(ctx context.Context, _ *Host) error {
	if c.events != nil {
		c.events.recordEvent("+" + c.name)
	}
	return c.init.call(ctx)
}

func (c *fakeComponent) Shutdown(ctx context.Context) error {
	if c.events != nil {
		c.events.recordEvent("-" + c.name)
	}
	return c.stop.call(ctx)
}

// newTestHost returns a host that discards its logs.
func newTestHost(components ...Component) *Host {
	return New(Options{Components: components, Logs: LogSettings{Writer: io.Discard}})
}

// startHost calls Init, and calls Shutdown at cleanup.
func startHost(t *testing.T, h *Host) *Host {
	t.Helper()
	mustSucceed(t, h.Init(t.Context()))
	t.Cleanup(func() { mustSucceed(t, h.Shutdown(context.Background())) })
	return h
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func assertContains(t *testing.T, got any, substrings ...string) {
	t.Helper()
	for _, want := range substrings {
		if !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("%q is missing from: %v", want, got)
		}
	}
}

func assertNotContains(t *testing.T, got any, substring string) {
	t.Helper()
	if strings.Contains(fmt.Sprint(got), substring) {
		t.Errorf("%q appears in: %v", substring, got)
	}
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", description)
		}
	}
}

type appConfig struct {
	Limit    int    `json:"limit"`
	MaxKeys  int    `json:"max_keys"`
	Password string `json:"password"`
	Budgets  struct {
		Enabled bool          `json:"enabled"`
		Window  time.Duration `json:"window"`
	} `json:"budgets"`
}

// appComponent has one config source, and rejects a negative limit.
type appComponent struct {
	fakeComponent
	source                Source
	config                atomic.Pointer[appConfig]
	loadCount, loadErrors atomic.Int64
}

func newAppComponent(source Source) *appComponent {
	a := &appComponent{name: source.Name, source: source}
	a.source.OnError = func(error) { a.loadErrors.Add(1) }
	return a
}

func (a *appComponent) RegisterConfigSources(c *Config) error {
	return AddSource[appConfig](c, a.source)
}

func (a *appComponent) OnConfigReload(_ string, cfg any) error {
	defer a.loadCount.Add(1)
	if cfg.(*appConfig).Limit < 0 {
		return errors.New("limit is negative")
	}
	a.config.Store(cfg.(*appConfig))
	return nil
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	mustSucceed(t, os.MkdirAll(filepath.Dir(path), 0o700))
	mustSucceed(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func writeTempFile(t *testing.T, name, content string) string {
	t.Helper()
	return writeFile(t, filepath.Join(t.TempDir(), name), content)
}

func newHostWithArgs(app Component, args ...string) *Host {
	return New(Options{Components: []Component{app}, Args: args, Logs: LogSettings{Writer: new(logRecorder)}})
}

func serveGet(h *Host, path string) (status int, body string) {
	w := httptest.NewRecorder()
	h.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

func runAsync(ctx context.Context, run func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- run(ctx) }()
	return result
}

type collectorComponent struct {
	fakeComponent
	prometheus.Collector
}

func newCollectorComponent(name string) *collectorComponent {
	return &collectorComponent{fakeComponent{name: name}, prometheus.NewCounter(prometheus.CounterOpts{Name: "work_total", Help: "Work."})}
}
