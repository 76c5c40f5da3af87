package memstore

import (
	"strconv"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

func TestScan_YieldsEachStableKeyOnceDuringResize(t *testing.T) {
	const stableCount, transientCount = 5000, 100_000
	table := New()
	defer table.Clear()
	applyToKeys := func(namespace uint32, n int, kind algo.Kind) {
		for i := range n {
			op := algo.Op{Kind: kind, Limit: 1, Window: 3_600_000, N: 1}
			table.Apply(algo.Key{Namespace: namespace, Name: strconv.Itoa(i)}, &op, stableCount+transientCount, new(algo.Result), nil)
		}
	}
	applyToKeys(1, stableCount, algo.Consume)

	seen := map[string]bool{}
	for name := range table.Scan(1) {
		if seen[name] {
			t.Fatalf("Scan yielded %q twice", name)
		}
		seen[name] = true
		switch len(seen) % 2000 {
		case 100:
			applyToKeys(2, transientCount, algo.Consume)
		case 1100:
			applyToKeys(2, transientCount, algo.Reset)
		}
	}
	if len(seen) != stableCount {
		t.Errorf("got %d names, want %d", len(seen), stableCount)
	}
}
