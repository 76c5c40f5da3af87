package memstore

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// A reused key keeps its old due time, so in a full table every heap item can be due while no key has expired.
func TestApply_FullTableBoundsExpiryChecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keyCount = 20_000
		table := New()
		defer table.Clear()
		op := algo.Op{N: 1, Rules: &algo.RuleSet{Rules: []algo.Rule{{Algorithm: algo.SlidingLog, Limit: 3, Capacity: 3, Window: 1000}}}}
		consume := func(name string) (result algo.Result) {
			table.Apply(algo.Key{Name: name}, &op, keyCount, &result, nil)
			return result
		}
		for range 2 {
			for i := range keyCount {
				consume(strconv.Itoa(i))
			}
			time.Sleep(600 * time.Millisecond)
		}

		table.sweeping.Store(true) // prevents the background sweep, so that only the call's own work is counted
		assert.Equal(t, "reason", consume("new").Reason, algo.MemoryFull)
		rescheduled := 0
		for n := range table.shards {
			for _, item := range table.shards[n].heap {
				if item.due > table.clock.now() {
					rescheduled++
				}
			}
		}
		assert.Equal(t, "rescheduled entries", rescheduled, maxExpiryChecks)
	})
}
