package bench

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

var discardLogger = slog.New(slog.DiscardHandler)

// fixture holds the store and the keys that all implementations of one workload share.
type fixture struct {
	workload
	url       string
	addrs     []string
	servers   []*testserver.Server
	keyNames  []string
	nameCount int

	postgresURL string
}

var linkDelays = map[storeKind]time.Duration{onLink1ms: time.Millisecond, onLink5ms: 5 * time.Millisecond}

func newFixture(tb testing.TB, w workload) *fixture {
	f := &fixture{workload: w, url: "memory://", keyNames: makeKeys(w.keys, w.key)}
	switch w.store {
	case onStandalone, onLink1ms, onLink5ms:
		server := testserver.Start(tb)
		f.servers, f.addrs = []*testserver.Server{server}, []string{server.Addr()}
		if w.store != onStandalone {
			proxy := testserver.StartProxy(tb, server.Addr())
			proxy.DelayReplies(linkDelays[w.store])
			f.addrs[0] = proxy.Addr()
		}
	case onCluster:
		f.servers = testserver.StartCluster(tb, 3, 0).Nodes
		f.addrs = []string{f.servers[0].Addr()}
	case onPostgres:
		f.url, f.postgresURL = "", testserver.StartPostgres(tb, "fsync=on").URL()
	case onSQLite:
		f.url = ""
	}
	if f.onValkey() {
		f.url = "valkey://" + f.addrs[0]
	}
	return f
}

func (f *fixture) onValkey() bool { return len(f.servers) > 0 }
func (f *fixture) onSQL() bool    { return f.store == onPostgres || f.store == onSQLite }

func (f *fixture) hasCommand(tb testing.TB, name string) bool {
	return !assert.For(tb).Must(f.servers[0].Do("COMMAND", "INFO", name).ToArray())[0].IsNil()
}

// newName returns a unique key prefix or table name, which isolates one implementation's keys.
func (f *fixture) newName() string {
	f.nameCount++
	return "p" + strconv.Itoa(f.nameCount)
}

func shortKey(i int) string  { return fmt.Sprintf("user:%015d", i*7919) }
func hashedKey(i int) string { return strings.Repeat("f", 44) + shortKey(i) }
func addressKey(i int) string {
	return fmt.Sprintf("198.%d.%d.%d:%d", 18+i>>16, i>>8&255, i&255, 32768+i%28000)
}

func makeKeys(n int, key func(int) string) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = key(i)
	}
	return keys
}

// readServerCPU returns the total CPU time of the Valkey servers, in seconds.
func (f *fixture) readServerCPU(tb testing.TB) (seconds float64) {
	for _, server := range f.servers {
		for line := range strings.Lines(assert.For(tb).Must(server.Do("INFO", "cpu").ToString())) {
			if name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); name == "used_cpu_sys" || name == "used_cpu_user" {
				seconds += assert.For(tb).Must(strconv.ParseFloat(value, 64))
			}
		}
	}
	return seconds
}

// round holds the measurements of one implementation over one interval.
type round struct {
	calls, allowed int64
	perSecond      float64
	p50, p99       float64 // seconds
	allocs         float64 // for each call
	serverCPU      float64 // seconds for each call
}

// runRound calls l on random keys from f.callers goroutines for duration.
func (f *fixture) runRound(tb testing.TB, l limiter, duration time.Duration) round {
	// Reading the clock costs as much as an in-memory call, so the faster the store, the fewer latencies are sampled.
	sampleEvery := int64(1024)
	if f.variant == steady || f.onSQL() {
		sampleEvery = 1
	} else if f.onValkey() {
		sampleEvery = 8
	}
	ctx := context.Background()
	if f.variant == requestContext {
		ctx = tb.Context()
	}
	var (
		r       round
		samples []float64
		mu      sync.Mutex
		stop    atomic.Bool
		callers sync.WaitGroup
	)
	start := make(chan struct{})
	for range f.callers {
		callers.Go(func() {
			callerSamples, keys := make([]float64, 0, 1<<18/f.callers), f.keyNames
			var calls, allowed int64
			offset := rand.Int64N(sampleEvery)
			<-start
			nextCallAt := time.Now()
			end := nextCallAt.Add(duration)
			for state := rand.Uint64(); calls == 0 || !stop.Load(); calls++ {
				if f.variant == steady {
					nextCallAt = nextCallAt.Add(time.Duration(rand.ExpFloat64() * float64(f.callers) / steadyRate * float64(time.Second)))
					if nextCallAt.After(end) {
						break
					}
					time.Sleep(time.Until(nextCallAt))
				}
				state = state*6364136223846793005 + 1442695040888963407
				key := keys[(state>>32)*uint64(len(keys))>>32]
				var startTime time.Time
				sampled := (calls+offset)&(sampleEvery-1) == 0 && calls > 0 // all callers make their first call at once
				if sampled {
					startTime = time.Now()
				}
				ok, _, err := l.allow(ctx, key)
				if sampled && len(callerSamples) < cap(callerSamples) {
					callerSamples = append(callerSamples, time.Since(startTime).Seconds())
				}
				if err != nil {
					tb.Error(err)
					break
				}
				if ok {
					allowed++
				}
			}
			mu.Lock()
			defer mu.Unlock()
			r.calls, r.allowed, samples = r.calls+calls, r.allowed+allowed, append(samples, callerSamples...)
		})
	}

	var before, after runtime.MemStats
	runtime.GC()
	cpu := f.readServerCPU(tb)
	runtime.ReadMemStats(&before)
	startTime := time.Now()
	close(start)
	time.Sleep(duration)
	stop.Store(true)
	callers.Wait()
	r.perSecond = float64(r.calls) / time.Since(startTime).Seconds()
	runtime.ReadMemStats(&after)
	r.allocs = float64(after.Mallocs-before.Mallocs) / float64(r.calls)
	r.serverCPU = (f.readServerCPU(tb) - cpu) / float64(r.calls)
	slices.Sort(samples)
	if len(samples) > 0 {
		r.p50, r.p99 = samples[len(samples)/2], samples[len(samples)*99/100]
	}
	return r
}

// sumOverKeys calls fn concurrently for each key, and returns the sum of the results.
func sumOverKeys(keys []string, fn func(key string) int64) int64 {
	var sum, next atomic.Int64
	var workers sync.WaitGroup
	for range 256 {
		workers.Go(func() {
			for i := next.Add(1); i <= int64(len(keys)); i = next.Add(1) {
				sum.Add(fn(keys[i-1]))
			}
		})
	}
	workers.Wait()
	return sum.Load()
}

// warmUp makes one call on each key, and returns the number of allowed calls. With a single caller on Valkey the calls
// are sequential, because concurrent calls would switch valkey-go from its faster synchronous mode to pipelining.
func (f *fixture) warmUp(tb testing.TB, l limiter) int64 {
	if l.total != nil {
		return 0
	}
	call := func(key string) int64 {
		// In production each request allocates a new key string. A limiter that stored this string would compare
		// pointers, not bytes.
		ok, _, err := l.allow(context.Background(), strings.Clone(key))
		if err != nil || !ok {
			tb.Errorf("first call on a key: got allowed %v, error %v; want allowed", ok, err)
		}
		return 1
	}
	if f.callers > 1 || !f.onValkey() {
		return sumOverKeys(f.keyNames, call)
	}
	for _, key := range f.keyNames {
		call(key)
	}
	return int64(len(f.keyNames))
}

// withNewKeys wraps l so that each call uses a new key.
func (f *fixture) withNewKeys(tb testing.TB, l limiter) limiter {
	var used atomic.Int64
	return limiter{
		allow: func(ctx context.Context, _ string) (bool, int64, error) {
			return l.allow(ctx, f.key(int(used.Add(1)-1)))
		},
		total: func() int64 { return f.countUsedUnits(tb, l, makeKeys(int(used.Load()), f.key)) },
	}
}

// countUsedUnits returns the total usage of keys, as l reports it.
func (f *fixture) countUsedUnits(tb testing.TB, l limiter, keys []string) int64 {
	if l.total != nil {
		return l.total()
	}
	return sumOverKeys(keys, func(key string) int64 {
		if l.remaining != nil {
			return f.limit - l.remaining(key)
		}
		ok, remaining, err := l.allow(context.Background(), key)
		if err != nil {
			tb.Error(err)
		}
		if !ok {
			return f.limit
		}
		return f.limit - remaining - 1
	})
}
