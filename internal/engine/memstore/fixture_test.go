package memstore_test

import (
	"fmt"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine/memstore"
)

const hour = 3_600_000

func counterOp(window int64) algo.Op { return algo.Op{Limit: 3, Window: window, N: 1} }

func quotaOp(algorithm algo.Algorithm, window int64) algo.Op {
	return algo.Op{N: 1, Rules: &algo.RuleSet{Rules: []algo.Rule{{Algorithm: algorithm, Limit: 3, Capacity: 3, Window: window}}}}
}

func apply(table *memstore.Table, key any, op algo.Op, maxEntries int) (result algo.Result) {
	table.Apply(algo.Key{Name: fmt.Sprint(key)}, &op, maxEntries, &result, nil)
	return result
}
