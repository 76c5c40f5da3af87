//go:build soak

// Package soak_test runs limiter processes against one server under random faults. Run it with make soak.
package soak_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

const (
	replicaCount = 3
	// settlePeriod is long enough for replaced clients to close and for the fallback's counts to expire.
	settlePeriod  = window + 4*time.Second
	recoveryLimit = 2 * time.Second
	// The denial cache is still growing after ten minutes, by about 1 MiB.
	heapTolerance, goroutineTolerance = 2 << 20, 5
)

var (
	runDuration = flag.Duration("length", 10*time.Minute, "duration of the run")
	seed        = flag.Uint64("seed", rand.Uint64(), "seed of the random faults")
)

type replica struct {
	process *exec.Cmd
	input   io.Closer
	output  bytes.Buffer

	countsByKey map[key]callCounts
	samples     []reportLine
}

type fault struct {
	name            string
	inject, restore func()
}

func TestSoak_RandomFaults(t *testing.T) {
	server := testserver.Start(t)
	proxy := testserver.StartProxy(t, server.Addr())
	replicas := make([]*replica, replicaCount)
	for i := range replicas {
		replicas[i] = startReplica(t, proxy.URL())
	}
	scenario := newResetScenario(t, proxy.URL())
	var loss dataLoss
	var settleTimes []int64
	dataLossFaults := loss.newFaults(t, server)
	faults := append(slices.Concat(newServerFaults(t, server, proxy), dataLossFaults),
		fault{"limiter suspended",
			func() { requireNoError(t, replicas[0].process.Process.Signal(syscall.SIGSTOP)) },
			func() { requireNoError(t, replicas[0].process.Process.Signal(syscall.SIGCONT)) }})

	t.Logf("-seed %d", *seed)
	random := rand.New(rand.NewPCG(*seed, 0))
	randomDuration := func(minValue, maxValue time.Duration) time.Duration {
		return minValue + time.Duration(random.Int64N(int64(maxValue-minValue)))
	}
	var healthySeconds []int64 // Unix seconds that are more than recoveryLimit after the last fault
	sleepHealthy := func(d time.Duration) {
		for second := time.Now().Add(recoveryLimit).Unix() + 1; second < time.Now().Add(d).Unix()-1; second++ {
			healthySeconds = append(healthySeconds, second)
		}
		time.Sleep(d)
	}
	faultCounts, start := map[string]int{}, time.Now()
	time.Sleep(2 * time.Second)
	// Memory is compared between the settle period after the first third and the one at the end of the run.
	for i, end := range []time.Duration{*runDuration / 3, *runDuration} {
		for first := true; first || time.Since(start) < end-settlePeriod; first = false {
			f := faults[random.IntN(len(faults))]
			if first {
				f = dataLossFaults[i] // so that even the shortest run has both kinds of data loss
			}
			faultCounts[f.name]++
			scenario.lockOutNextUser()
			f.inject()
			scenario.assertLockedOut(f.name)
			time.Sleep(randomDuration(50*time.Millisecond, 4*time.Second))
			f.restore()
			sleepHealthy(randomDuration(0, 5*time.Second))
			scenario.reset(f.name)
		}
		sleepHealthy(settlePeriod)
		settleTimes = append(settleTimes, time.Now().Unix())
	}
	t.Logf("faults: %v", faultCounts)

	for _, r := range replicas {
		r.finish(t)
		r.checkMemoryGrowth(t, settleTimes[0], settleTimes[1])
	}
	checkAdmissions(t, replicas, &loss, healthySeconds)
}

// dataLoss lists the Unix seconds in which the server lost keys.
type dataLoss struct{ restarts, evictions []int64 }

// newFaults returns the faults that make the server lose keys. Each records its times in l.
func (l *dataLoss) newFaults(t *testing.T, server *testserver.Server) []fault {
	limitMemory := func(policy, bytes string) {
		requireNoError(t, server.Do("CONFIG", "SET", "maxmemory-policy", policy).Error())
		requireNoError(t, server.Do("CONFIG", "SET", "maxmemory", bytes).Error())
	}
	var since int64
	return []fault{
		{"keys evicted", func() {
			since = time.Now().Unix()
			limitMemory("volatile-lru", "1")
		}, func() {
			limitMemory("noeviction", "0")
			for second := since; second <= time.Now().Unix(); second++ {
				l.evictions = append(l.evictions, second)
			}
		}},
		{"server killed", server.Kill, func() {
			server.Restart()
			l.restarts = append(l.restarts, time.Now().Unix())
		}},
	}
}

func newServerFaults(t *testing.T, server *testserver.Server, proxy *testserver.Proxy) []fault {
	command := func(args ...string) func() { return func() { requireNoError(t, server.Do(args...).Error()) } }
	delay := func(d time.Duration) func() { return func() { proxy.DelayReplies(d) } }
	// Replicating a stopped primary makes the server read-only, and preserves its data.
	stoppedServer := testserver.Start(t)
	stoppedServer.Kill()
	host, port, err := net.SplitHostPort(stoppedServer.Addr())
	requireNoError(t, err)
	return []fault{
		{"server unresponsive", server.Pause, server.Resume},
		{"scripts flushed", command("SCRIPT", "FLUSH"), command("SCRIPT", "FLUSH")},
		{"out of memory", command("CONFIG", "SET", "maxmemory", "1"), command("CONFIG", "SET", "maxmemory", "0")},
		{"read-only", command("REPLICAOF", host, port), command("REPLICAOF", "NO", "ONE")},
		{"connections dropped", proxy.DropConnections, proxy.DropConnections},
		{"replies dropped", func() { proxy.CutReplies("EVAL") }, func() { proxy.CutReplies("") }},
		{"replies slow", delay(300 * time.Millisecond), delay(0)},
		{"replies after the timeout", delay(time.Second), delay(0)},
	}
}

func startReplica(t *testing.T, url string) *replica {
	executable, err := os.Executable()
	requireNoError(t, err)
	r := &replica{process: exec.CommandContext(t.Context(), executable), countsByKey: map[key]callCounts{}}
	r.process.Env = append(os.Environ(), replicaURLEnv+"="+url)
	r.process.Stdout, r.process.Stderr = &r.output, os.Stderr
	r.input, err = r.process.StdinPipe()
	requireNoError(t, err)
	requireNoError(t, r.process.Start())
	return r
}

// finish stops the process and reads its output.
func (r *replica) finish(t *testing.T) {
	requireNoError(t, r.input.Close())
	requireNoError(t, r.process.Wait())
	for lines := json.NewDecoder(&r.output); lines.More(); {
		var line reportLine
		if requireNoError(t, lines.Decode(&line)); line.Heap > 0 {
			r.samples = append(r.samples, line)
		} else {
			r.countsByKey[line.Key] = r.countsByKey[line.Key].add(line.Counts)
		}
	}
}

// checkMemoryGrowth compares the minimum samples of the seconds before early and before late.
func (r *replica) checkMemoryGrowth(t *testing.T, early, late int64) {
	findMinima := func(end int64) (heap, goroutines int) {
		var heaps, counts []int
		for _, s := range r.samples {
			if end-4 <= s.Key.Second && s.Key.Second <= end {
				heaps, counts = append(heaps, s.Heap), append(counts, s.Goroutines)
			}
		}
		if len(heaps) == 0 {
			t.Fatalf("a replica has no memory sample in the 4 s before Unix time %d", end)
		}
		return slices.Min(heaps), slices.Min(counts)
	}
	earlyHeap, earlyGoroutines := findMinima(early)
	heap, goroutines := findMinima(late)
	t.Logf("heap %d KiB, then %d KiB; goroutines %d, then %d", earlyHeap>>10, heap>>10, earlyGoroutines, goroutines)
	if heap > earlyHeap+heapTolerance || goroutines > earlyGoroutines+goroutineTolerance {
		t.Errorf("a replica's heap grew by %d bytes and its goroutine count by %d, want at most %d and %d",
			heap-earlyHeap, goroutines-earlyGoroutines, heapTolerance, goroutineTolerance)
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
