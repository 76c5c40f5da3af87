package sqlstore

import (
	"sync/atomic"
)

// minCachedPlanTableBytes is a table size at which the planner always uses the index to find a row.
const minCachedPlanTableBytes = 256 << 10

// disablePlanCacheClause inflates the estimated cost of the generic plan, so that the server plans each execution. The
// count subquery is never executed.
const disablePlanCacheClause = ` WHERE $1::bytea[] IS NOT NULL OR (SELECT count(*) FROM generate_series(1, 1000000)) > 0`

// readStatement controls whether the server may cache a plan for postgresRead. Planning is a large part of the latency
// of an unbatched call, but a plan for a nearly empty table is a sequential scan, and would stay in use during a burst
// of new keys. The plan is therefore cached only while the table is large.
type readStatement struct {
	base       string
	cachedText atomic.Pointer[string] // nil while the table is small
}

func (r *readStatement) text() string {
	if cached := r.cachedText.Load(); cached != nil {
		return *cached
	}
	return r.base + disablePlanCacheClause
}

// setTableSize selects the statement text for a table of sizeBytes. Each sweep calls it.
func (r *readStatement) setTableSize(sizeBytes int64) {
	if sizeBytes < minCachedPlanTableBytes {
		r.cachedText.Store(nil)
		return
	}
	// A new statement text gets a new plan. The previous text may have been replanned just after the table shrank.
	r.cachedText.CompareAndSwap(nil, new(withUniqueComment(r.base)))
}
