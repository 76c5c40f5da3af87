package bench

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

var (
	rounds        = flag.Int("rounds", 9, "number of rounds for each implementation")
	roundDuration = flag.Duration("round", 200*time.Millisecond, "duration of a round")
	allBaselines  = flag.Bool("all", false, "print every baseline, not only the fastest")
	profileFile   = flag.String("profile", "", "write a CPU profile of this library in the last row to this file")
)

const (
	profileDuration = 3 * time.Second
	// prefetchRefundDelay is enough time for unused prefetched units, which expire after 100 ms, to be refunded.
	prefetchRefundDelay = 500 * time.Millisecond
)

// candidate is an open implementation and its results in one comparison.
type candidate struct {
	name string
	limiter
	allowed int64
	rounds  []round
}

// runComparison interleaves the rounds of w's implementations, so that all are subject to the same noise. It fails tb
// unless each implementation has counted exactly the calls that it allowed.
func runComparison(tb testing.TB, w workload, rounds int, duration time.Duration) []*candidate {
	f := newFixture(tb, w)
	var candidates []*candidate
	for _, impl := range w.implementations {
		if impl.requiredCommand != "" && !f.hasCommand(tb, impl.requiredCommand) {
			continue
		}
		l := impl.openLimiter(tb, f)
		if w.variant == newKeys {
			l = f.withNewKeys(tb, l)
		}
		candidates = append(candidates, &candidate{name: impl.name, limiter: l, allowed: f.warmUp(tb, l)})
	}
	n := len(candidates)
	for run := range rounds * n {
		c := candidates[(run+run/n)%n]
		r := f.runRound(tb, c.limiter, duration)
		c.allowed, c.rounds = c.allowed+r.allowed, append(c.rounds, r)
		if w.limit != lowLimit && r.allowed != r.calls {
			tb.Errorf("%s denied %d calls below its limit, want 0", c.name, r.calls-r.allowed)
		}
	}
	if *profileFile != "" {
		f.writeProfile(tb, candidates[0])
	}
	for _, c := range candidates {
		f.assertAllCounted(tb, c)
	}
	return candidates
}

// writeProfile profiles one extra round of c, so that the profile includes no baseline and no setup.
func (f *fixture) writeProfile(tb testing.TB, c *candidate) {
	file := assert.For(tb).Must(os.Create(*profileFile))
	defer file.Close()
	if err := pprof.StartCPUProfile(file); err != nil {
		tb.Fatal(err)
	}
	defer pprof.StopCPUProfile()
	c.allowed += f.runRound(tb, c.limiter, profileDuration).allowed
}

func (f *fixture) assertAllCounted(tb testing.TB, c *candidate) {
	want := c.allowed
	if c.refundsEveryCall {
		want = 0
	}
	if c.prefetches {
		time.Sleep(prefetchRefundDelay)
	}
	if got := f.countUsedUnits(tb, c.limiter, f.keyNames); got != want {
		tb.Errorf("%s allowed %d calls and counted %d, want %d", c.name, c.allowed, got, want)
	}
}

func TestCompare_EveryImplementationCountsEveryCall(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			w.keys, w.callers = min(w.keys, 200), min(w.callers, 8)
			runComparison(t, w, 1, 10*time.Millisecond)
		})
	}
}

// BenchmarkCompare prints the table of docs/performance.md. Run it with -benchtime=1x.
func BenchmarkCompare(b *testing.B) {
	table := []string{
		"| Workload | Fastest baseline | Ratio | Calls/s | p50 | p99 | Allocations | Server CPU |",
		"|---|---|--:|--:|--:|--:|--:|--:|",
	}
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			table = append(table, formatRows(w, runComparison(b, w, *rounds, *roundDuration))...)
		})
	}
	b.Run("Memory for each key", func(b *testing.B) { table = append(table, measureMemoryPerKey(b)) })
	fmt.Printf("\n%s\n\nMedians of %d rounds; pairs are this library / the baseline, for each decision.\n", strings.Join(table, "\n"), *rounds)
}

func median(rs []round, metric func(i int, r round) float64) float64 {
	values := make([]float64, len(rs))
	for i, r := range rs {
		values[i] = metric(i, r)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// formatRows returns the table rows that compare candidates[0] with the fastest baseline, or with every baseline under
// -all.
func formatRows(w workload, candidates []*candidate) (lines []string) {
	score := func(_ int, r round) float64 {
		if w.variant == steady {
			return 1 / r.p50
		}
		return r.perSecond
	}
	ours, baselines := candidates[0], candidates[1:]
	slices.SortFunc(baselines, func(a, b *candidate) int { return cmp.Compare(median(b.rounds, score), median(a.rounds, score)) })
	if !*allBaselines {
		baselines = baselines[:1]
	}
	for _, baseline := range baselines {
		formatPair := func(unit string, metric func(round) float64) string {
			formatMedian := func(c *candidate) string {
				return formatThreeDigits(median(c.rounds, func(_ int, r round) float64 { return metric(r) }))
			}
			return formatMedian(ours) + " / " + formatMedian(baseline) + unit
		}
		cpu := "-"
		if ours.rounds[0].serverCPU > 0 {
			cpu = formatPair(" µs", func(r round) float64 { return r.serverCPU * 1e6 })
		}
		lines = append(lines, fmt.Sprintf("| %s | %s | %.2fx | %s | %s | %s | %s | %s |", w.name, baseline.name,
			median(ours.rounds, func(i int, r round) float64 { return score(i, r) / score(i, baseline.rounds[i]) }),
			formatPair(" k", func(r round) float64 { return r.perSecond / 1e3 }),
			formatPair(" µs", func(r round) float64 { return r.p50 * 1e6 }),
			formatPair(" µs", func(r round) float64 { return r.p99 * 1e6 }),
			formatPair("", func(r round) float64 { return r.allocs }), cpu))
	}
	return lines
}

func formatThreeDigits(x float64) string {
	switch {
	case x >= 100:
		return fmt.Sprintf("%.0f", x)
	case x >= 10:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.2f", x)
}

// measureMemoryPerKey returns the table row for heap bytes per key, including the key, with a million 20-byte keys.
func measureMemoryPerKey(tb testing.TB) string {
	const keys = 1_000_000
	readHeapBytes := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	bytesPerKey, limiters := make([]float64, len(memoryAllow)), make([]limiter, len(memoryAllow))
	for i, impl := range memoryAllow {
		before := readHeapBytes()
		limiters[i] = impl.openLimiter(tb, &fixture{url: "memory://", limit: highLimit})
		for k := range keys {
			if ok, _, err := limiters[i].allow(context.Background(), shortKey(k)); !ok || err != nil {
				tb.Fatalf("%s: allowed %v, error %v", impl.name, ok, err)
			}
		}
		bytesPerKey[i] = (readHeapBytes() - before) / keys
	}
	runtime.KeepAlive(limiters)
	baseline := 1 + slices.Index(bytesPerKey[1:], slices.Min(bytesPerKey[1:]))
	return fmt.Sprintf("| Memory for each key: %.0f / %.0f bytes | %s | %.2fx | - | - | - | - | - |",
		bytesPerKey[0], bytesPerKey[baseline], memoryAllow[baseline].name, bytesPerKey[baseline]/bytesPerKey[0])
}
