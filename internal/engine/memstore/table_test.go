package memstore_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine/memstore"
)

type modelEntry struct {
	counter algo.Counter
	quota   algo.State
}

func (e *modelEntry) expiresAt() int64 { return max(e.counter.Expires, e.quota.Expires()) }

// mapModel is the reference model of Table. It scans for expired keys before every call.
type mapModel map[algo.Key]*modelEntry

func (m mapModel) removeExpired(now int64) (earliestExpiry int64) {
	for key, e := range m {
		if expiresAt := e.expiresAt(); expiresAt <= now {
			delete(m, key)
		} else if earliestExpiry == 0 || expiresAt < earliestExpiry {
			earliestExpiry = expiresAt
		}
	}
	return earliestExpiry
}

func (m mapModel) hasCapacity(namespace uint32, maxEntries int) bool {
	namespaceSize := 0
	for key := range m {
		if key.Namespace == namespace {
			namespaceSize++
		}
	}
	return len(m) < maxEntries || namespaceSize < maxEntries/10 && len(m) < maxEntries+maxEntries/10
}

func (m mapModel) apply(key algo.Key, op algo.Op, maxEntries int, now int64) (result algo.Result) {
	earliestExpiry := m.removeExpired(now)
	e := m[key]
	if e == nil {
		if op.CreatesState() && !m.hasCapacity(key.Namespace, maxEntries) {
			return algo.Result{Reason: algo.MemoryFull, RetryAfter: earliestExpiry - now}
		}
		e = new(modelEntry)
		m[key] = e
	}
	if op.Rules != nil {
		e.quota.Apply(&op, algo.ClockReading{Clock: now}, &result, nil)
	} else {
		e.counter.Apply(&op, now, &result)
	}
	return result
}

func TestApply_MatchesMapModel(t *testing.T) {
	for seed := range uint64(12) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			table, model, keyCount := memstore.New(), mapModel{}, []int{3, 30, 400}[seed%3]
			for step := range 3000 {
				switch sample := rng.IntN(1000); {
				case sample < 1:
					time.Sleep(time.Duration(rng.IntN(4000)) * time.Millisecond)
				case sample < 200:
					time.Sleep(time.Duration(rng.IntN(1+3000/keyCount)) * time.Millisecond)
				}
				// Namespace 0 has counters, and each other namespace has one algorithm.
				key := algo.Key{Namespace: rng.Uint32N(5), Name: fmt.Sprint(rng.IntN(keyCount))}
				window := []int64{1, 50, 700, 3000}[rng.IntN(4)]
				op := counterOp(window)
				op.Kind = []algo.Kind{algo.Consume, algo.Consume, algo.Consume, algo.Acquire, algo.Peek, algo.Reset}[rng.IntN(6)]
				if kind := op.Kind; key.Namespace > 0 {
					op = quotaOp(algo.Algorithm(key.Namespace-1), window)
					if op.Kind = kind; rng.IntN(8) == 0 {
						op.Kind, op.N = algo.Block, rng.Int64N(2)*window
					}
				}
				maxEntries, now := []int{keyCount, keyCount, 1 + keyCount/2}[rng.IntN(3)], time.Now().UnixMilli()

				var got algo.Result
				table.Apply(key, &op, maxEntries, &got, nil)
				want := model.apply(key, op, maxEntries, now)
				if want.Reason == algo.MemoryFull && got.RetryAfter >= 1 {
					// RetryAfter is a lower bound for the time until a key expires.
					want.RetryAfter = min(want.RetryAfter, got.RetryAfter)
				}
				if got != want {
					t.Fatalf("seed %d, step %d, %+v on %v:\ngot  %+v\nwant %+v", seed, step, op, key, got, want)
				}
				if model.removeExpired(now); step%500 == 0 && table.Len() != len(model) {
					t.Fatalf("seed %d, step %d: Len() = %d, want %d", seed, step, table.Len(), len(model))
				}
			}
		})
	}
}

func TestApply_MaxEntriesIsExactUnderConcurrency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxEntries, callerCount = 500, 8
		table := memstore.New()
		// Every round after the first finds the table full of expired keys that have not been swept.
		for round := range 10 {
			var admitted atomic.Int64
			var wg sync.WaitGroup
			for caller := range callerCount {
				wg.Go(func() {
					for i := range maxEntries / 4 {
						op := []algo.Op{counterOp(10), quotaOp(algo.FixedWindow, 10)}[caller%2]
						if apply(table, []int{round % 2, caller, i}, op, maxEntries).Allowed {
							admitted.Add(1)
						}
					}
				})
			}
			if wg.Wait(); admitted.Load() != maxEntries || table.Len() != maxEntries {
				t.Fatalf("round %d: %d keys were admitted and %d are live, want %d", round, admitted.Load(), table.Len(), maxEntries)
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
}

func TestApply_CountsEveryConcurrentCallOnOneKey(t *testing.T) {
	table := memstore.New()
	defer table.Clear()
	var wg sync.WaitGroup
	for caller := range 8 {
		wg.Go(func() {
			for i := range 500 {
				apply(table, "shared", counterOp(hour), 10_000)
				apply(table, []int{caller, i}, counterOp(1), 10_000)
				if i%100 == 0 {
					table.Len()
				}
			}
		})
	}
	wg.Wait()
	if got := apply(table, "shared", algo.Op{Kind: algo.Peek}, 1).Count; got != 4000 {
		t.Errorf("Count = %d, want 4000", got)
	}
}

func TestApply_FullTableReplacesOnlyExpiredKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := memstore.New()
		apply(table, "long", counterOp(hour), 2)
		apply(table, "short", counterOp(100), 2)
		time.Sleep(99 * time.Millisecond)
		if result := apply(table, "new", counterOp(hour), 2); result != (algo.Result{Reason: algo.MemoryFull, RetryAfter: 1}) {
			t.Errorf("new key in a full table: got %+v, want MemoryFull with RetryAfter 1", result)
		}
		time.Sleep(time.Millisecond)
		if result := apply(table, "new", counterOp(hour), 2); !result.Allowed {
			t.Errorf("new key after another expired: got %+v, want Allowed", result)
		}
		if result := apply(table, "short", counterOp(100), 2); result.Reason != algo.MemoryFull {
			t.Errorf("expired key in a full table: got %+v, want MemoryFull", result)
		}
		if result := apply(table, "long", counterOp(hour), 1); result.Count != 2 {
			t.Errorf("live key with maxEntries below the table size: got %+v, want Count 2", result)
		}
	})
}

func TestClear_RemovesAllKeysAndTableIsReusable(t *testing.T) {
	table := memstore.New()
	for round := range 2 {
		for key := range 100 {
			if result := apply(table, key, counterOp(hour), 100); result.Count != 1 {
				t.Fatalf("round %d, key %d: got %+v, want Count 1", round, key, result)
			}
		}
		if table.Clear(); table.Len() != 0 {
			t.Fatalf("Len() = %d after Clear, want 0", table.Len())
		}
	}
}
