package memstore_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine/memstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// transact runs op on each key in one transaction. allowed is true if every key has capacity and is allowed.
func transact(table *memstore.Table, op algo.Op, maxEntries int, names ...any) (allowed bool, fullIndex int) {
	keys, ops := make([]algo.Key, len(names)), make([]algo.TxOp, len(names))
	for i, name := range names {
		keys[i], ops[i] = algo.Key{Name: fmt.Sprint(name)}, algo.TxOp{Op: &op, Result: new(algo.Result), Detail: new(algo.ResultDetail)}
	}
	_, fullIndex = table.Transact(keys, ops, maxEntries)
	allowed = fullIndex < 0
	for _, txOp := range ops {
		allowed = allowed && txOp.Result.Allowed
	}
	return allowed, fullIndex
}

func peekCount(table *memstore.Table, key any) int64 {
	peek := quotaOp(algo.FixedWindow, hour)
	peek.Kind = algo.Peek
	return apply(table, key, peek, 1).Count
}

func TestTransact_OppositeKeyOrdersAreExactAndDoNotDeadlock(t *testing.T) {
	const roundCount, maxEntries = 500, 10_000
	table, op := memstore.New(), quotaOp(algo.FixedWindow, hour)
	defer table.Clear()
	var allowedCount atomic.Int64
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			for round := range roundCount {
				if allowed, _ := transact(table, op, maxEntries, 3*round+i%3, 3*round+(i+1+i/3%2)%3, 3*round+(i+2-i/3%2)%3); allowed {
					allowedCount.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.Equal(t, "allowed transactions", allowedCount.Load(), 3*roundCount)
	assert.Equal(t, "Len", table.Len(), 3*roundCount)
}

func TestTransact_DenialCreatesNoKey(t *testing.T) {
	table, op := memstore.New(), quotaOp(algo.FixedWindow, hour)
	defer table.Clear()
	for range 3 {
		apply(table, "exhausted", op, 5)
	}
	for i := range 100 {
		allowed, fullIndex := transact(table, op, 5, i, "exhausted")
		assert.Equal(t, "allowed or table full", allowed || fullIndex >= 0, false)
	}
	assert.Equal(t, "Len", table.Len(), 1)
}

func TestTransact_FullTableReturnsIndexAndChangesNothing(t *testing.T) {
	table, op := memstore.New(), quotaOp(algo.FixedWindow, hour)
	defer table.Clear()
	apply(table, "old", op, 2)
	_, fullIndex := transact(table, op, 2, "old", "fits", "overflows")
	assert.Equal(t, "fullIndex", fullIndex, 2)
	assert.Equal(t, "Count", peekCount(table, "old"), 1)
	assert.Equal(t, "Len", table.Len(), 1)
	allowed, _ := transact(table, op, 2, "old", "fits")
	assert.Equal(t, "transaction within capacity allowed", allowed, true)
}

func TestTransact_AtomicUnderConcurrencyInFullTable(t *testing.T) {
	const pairCount, maxEntries = 400, 101
	table, op := memstore.New(), quotaOp(algo.FixedWindow, hour)
	defer table.Clear()
	var allowedCount [pairCount]atomic.Int64
	var wg sync.WaitGroup
	for i := range 6 {
		wg.Go(func() {
			for pair := range pairCount {
				if allowed, _ := transact(table, op, maxEntries, 2*pair+i%2, 2*pair+1-i%2); allowed {
					allowedCount[pair].Add(1)
				}
			}
		})
	}
	wg.Wait()
	for pair := range pairCount {
		want := allowedCount[pair].Load()
		assert.Equal(t, "Count", [2]int64{peekCount(table, 2*pair), peekCount(table, 2*pair+1)}, [2]int64{want, want})
	}
	if n := table.Len(); n > maxEntries || n < maxEntries-12 {
		t.Errorf("Len() = %d, want %d to %d", n, maxEntries-12, maxEntries)
	}
}

func TestTransact_ReusesCapacityOfExpiredKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, op := memstore.New(), quotaOp(algo.FixedWindow, 100)
		defer table.Clear()
		for _, keys := range [][]any{{"a", "b"}, {"b", "c"}, {"d", "c"}, {"e", "f"}} {
			allowed, _ := transact(table, op, 2, keys...)
			assert.Equal(t, fmt.Sprint(keys), allowed, true)
			time.Sleep(100 * time.Millisecond)
		}
	})
}
