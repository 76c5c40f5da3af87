package memstore_test

import (
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
	"weak"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine/memstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func measureHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestApply_ClonesKey(t *testing.T) {
	for name, op := range map[string]algo.Op{"counter": counterOp(hour), "quota": quotaOp(algo.FixedWindow, hour)} {
		for _, keyLen := range []int{3, 40, 100} { // one for each way that an entry stores its key
			table := memstore.New()
			t.Cleanup(table.Clear)
			request := strings.Repeat("k", 1<<16)
			weakRef := weak.Make(unsafe.StringData(request))
			table.Apply(algo.Key{Name: request[:keyLen]}, &op, 1, new(algo.Result), nil)
			if runtime.GC(); weakRef.Value() != nil {
				t.Errorf("%s, %d-byte key: the table retains the key's backing array", name, keyLen)
			}
			if result := apply(table, strings.Repeat("k", keyLen), op, 1); result.Count != 2 {
				t.Errorf("%s, %d-byte key: got %+v, want Count 2", name, keyLen, result)
			}
		}
	}
}

func TestSweep_FreesMemoryWithoutFurtherCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keyCount = 40_000
		table, ops := memstore.New(), []algo.Op{counterOp(5000), quotaOp(algo.SlidingLog, 5000)}
		apply(table, "long-lived", counterOp(hour), keyCount+1)
		before := measureHeapBytes()
		for round := range 2 {
			for key := range keyCount {
				apply(table, key, ops[key%2], keyCount+1)
			}
			peak := measureHeapBytes() - before
			time.Sleep(7 * time.Second)
			if retained := measureHeapBytes() - before; retained > peak/20 {
				t.Errorf("round %d: allocated %d bytes and retained %d, want at most 5%%", round, peak, retained)
			}
		}
		if result := apply(table, "long-lived", counterOp(hour), 1); result.Count != 2 {
			t.Errorf("long-lived key: got %+v, want Count 2", result)
		}
	})
}

func TestClear_TimerDoesNotRetainTable(t *testing.T) {
	table := memstore.New()
	apply(table, "k", counterOp(hour), 1)
	table.Clear()
	weakRef := weak.Make(table)
	testserver.WaitUntil(t, 10*time.Second, "the table to be collected", func() bool {
		runtime.GC()
		return weakRef.Value() == nil
	})
}

func TestApply_NoAllocationsForExistingKey(t *testing.T) {
	for name, op := range map[string]algo.Op{
		"counter":        counterOp(60),
		"fixed window":   quotaOp(algo.FixedWindow, 60),
		"sliding window": quotaOp(algo.SlidingWindow, 60),
		"token bucket":   quotaOp(algo.TokenBucket, 60),
	} {
		synctest.Test(t, func(t *testing.T) {
			table, countByAllowed := memstore.New(), map[bool]int{true: 0, false: 0}
			runCalls := func() {
				for range 100 {
					var result algo.Result
					table.Apply(algo.Key{Name: "k"}, &op, 1, &result, nil)
					countByAllowed[result.Allowed]++
					time.Sleep(time.Millisecond)
				}
			}
			if n := testing.AllocsPerRun(5, runCalls); n != 0 || countByAllowed[true] < 10 || countByAllowed[false] < 10 {
				t.Errorf("%s: got %v allocations per 100 calls and decisions %v, want 0 and at least 10 of each", name, n, countByAllowed)
			}
		})
	}
}
