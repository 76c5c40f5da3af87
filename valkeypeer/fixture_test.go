package valkeypeer

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/valkey-io/valkey-go"
	"go.uber.org/goleak"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

const (
	waitTimeout = 20 * time.Second
	secret      = "hunter2"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for timers, so more of them than there are CPUs can run at once. -parallel overrides this.
	if err := flag.Set("test.parallel", strconv.Itoa(max(4, runtime.GOMAXPROCS(0)))); err != nil {
		log.Fatal(err)
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	// A closed cluster client leaves sleeping goroutines that exit on their own: one refreshes the topology, and one
	// closes removed nodes.
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/valkey-io/valkey-go.(*call).DelayDo.func1"),
		goleak.IgnoreAnyFunction("github.com/valkey-io/valkey-go.(*clusterClient)._refresh.func2"))
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// assertError checks that err contains cause, and does not contain the password secret.
func assertError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), secret) {
		t.Fatalf("error = %v; want %q and no password", err, cause)
	}
}

func startPeer(t *testing.T, opts ...Option) *Peer {
	t.Helper()
	p := New(opts...)
	mustSucceed(t, p.Init(t.Context(), nil))
	t.Cleanup(func() { mustSucceed(t, p.Shutdown(context.Background())) })
	return p
}

// logRecorder is a log buffer that is safe for concurrent use.
type logRecorder struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *logRecorder) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(line)
}

func (r *logRecorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

func startPeerWithLogs(t *testing.T, opts ...Option) (*Peer, *logRecorder) {
	t.Helper()
	p, logs := New(opts...), new(logRecorder)
	mustSucceed(t, p.Init(t.Context(), host.New(host.Options{Logs: host.LogSettings{Logger: slog.New(slog.NewTextHandler(logs, nil))}})))
	t.Cleanup(func() { mustSucceed(t, p.Shutdown(context.Background())) })
	return p, logs
}

func incr(p *Peer, key string) error {
	client := p.Client()
	return client.Do(context.Background(), client.B().Incr().Key(key).Build()).Error()
}

func redialUntilWriteSucceeds(t *testing.T, p *Peer) {
	t.Helper()
	testserver.WaitUntil(t, waitTimeout, "a write succeeds", func() bool {
		p.Redial()
		return incr(p, "k") == nil
	})
}

// readCounter returns the integer at key in database 0, or 0 if the key does not exist.
func readCounter(t *testing.T, s *testserver.Server, key string) int64 {
	t.Helper()
	n, err := s.Do("GET", key).AsInt64()
	if !valkey.IsValkeyNil(err) {
		mustSucceed(t, err)
	}
	return n
}

// startLoad increments key from several goroutines, and fails the test on any error. stop ends the load, and returns
// the number of calls.
func startLoad(t *testing.T, p *Peer, key string) (stop func() int64) {
	var calls atomic.Int64
	var stopped atomic.Bool
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for !stopped.Load() {
				client := p.Client()
				time.Sleep(time.Millisecond) // long enough for the client to be replaced
				if err := client.Do(context.Background(), client.B().Incr().Key(key).Build()).Error(); err != nil {
					t.Errorf("a call failed: %v", err)
					return
				}
				calls.Add(1)
			}
		})
	}
	stop = func() int64 {
		stopped.Store(true)
		callers.Wait()
		return calls.Load()
	}
	t.Cleanup(func() { stop() })
	testserver.WaitUntil(t, waitTimeout, "the load starts", func() bool { return calls.Load() > 0 })
	return stop
}

// countConnections returns the number of the server's clients that are named "peer".
func countConnections(t *testing.T, s *testserver.Server) int {
	t.Helper()
	list, err := s.Do("CLIENT", "LIST").ToString()
	mustSucceed(t, err)
	return strings.Count(list, " name=peer ")
}

func waitForConnections(t *testing.T, s *testserver.Server, want int) {
	t.Helper()
	testserver.WaitUntil(t, waitTimeout, fmt.Sprintf("the server has %d connections", want), func() bool { return countConnections(t, s) == want })
}

// scrapeMetrics returns the values of p's metrics by name. It registers a second peer, whose name sorts last, to check
// that two peers can share a registry.
func scrapeMetrics(t *testing.T, p *Peer) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	mustSucceed(t, registry.Register(p))
	mustSucceed(t, registry.Register(New(WithName("~another"))))
	families, err := registry.Gather()
	mustSucceed(t, err)
	values := map[string]float64{}
	for _, family := range families {
		m := family.GetMetric()[0]
		values[family.GetName()] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
	}
	return values
}
