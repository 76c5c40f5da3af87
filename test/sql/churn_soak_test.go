//go:build soak

package sqltest

import (
	"flag"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

var (
	keyCount   = flag.Int64("keys", 10_000_000, "number of short-lived keys")
	maxLatency = flag.Duration("stall", 500*time.Millisecond, "maximum latency of a call")
)

// No call follows the last key's, so the store must finish sweeping in the background.
func TestSweep_ShortLivedKeysAreRemoved(t *testing.T) {
	// The test measures latency, so the databases run sequentially.
	for _, kind := range databaseKinds {
		t.Run(kind.name, func(t *testing.T) { testShortLivedKeys(t, kind.create(t)) })
	}
}

func testShortLivedKeys(t *testing.T, d database) {
	const (
		callers = 256
		// A row is swept about 3 s after its insert. A sweeper that is slower than the inserts exceeds any constant lag.
		maxSweepLag = 30 * time.Second
	)
	// The store and the test's queries share one connection, because SQLite would otherwise reject one of them as
	// busy.
	db := d.open(t)
	if d.driver == "sqlite" {
		db.SetMaxOpenConns(1)
	}
	rl := openLimiter(t, d.newStoreWithPool(t, db, "limits"))
	queryInt := func(query string) (n int64) {
		requireNoError(t, db.QueryRow(query).Scan(&n))
		return n
	}

	var used atomic.Int64
	var maxLatencies [callers]time.Duration
	start := time.Now()
	assert.Equal(t, "callers that were always allowed", limitertest.RunParallel(callers, func(caller int) bool {
		for key := used.Add(1); key <= *keyCount; key = used.Add(1) {
			callStart := time.Now()
			res, err := rl.Allow(t.Context(), strconv.FormatInt(key, 10), 1, time.Second)
			maxLatencies[caller] = max(maxLatencies[caller], time.Since(callStart))
			if err != nil || !res.Allowed {
				t.Errorf("Allow = %+v, %v; want it allowed", res, err)
				return false
			}
		}
		return true
	}), callers)
	endTime, backlog := time.Now(), queryInt("SELECT count(*) FROM limits")

	testserver.WaitUntil(t, 2*time.Minute, "the table is empty", func() bool {
		time.Sleep(100 * time.Millisecond)
		return queryInt("SELECT count(*) FROM limits") == 0
	})
	size := "SELECT pg_total_relation_size('limits')"
	if d.driver == "sqlite" {
		size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
	}
	worstLatency := slices.Max(maxLatencies[:])
	t.Logf("%d keys in %v; the slowest call took %v; %d rows at the end, and none %v later; %d MB on disk for reuse",
		*keyCount, endTime.Sub(start).Round(time.Second), worstLatency.Round(time.Millisecond),
		backlog, time.Since(endTime).Round(100*time.Millisecond), queryInt(size)>>20)
	if worstLatency > *maxLatency {
		t.Errorf("maximum latency = %v, want at most %v", worstLatency, *maxLatency)
	}
	if maxBacklog := int64(float64(*keyCount) * maxSweepLag.Seconds() / endTime.Sub(start).Seconds()); backlog > maxBacklog {
		t.Errorf("%d rows after the last call, want at most %d, the inserts of %v", backlog, maxBacklog, maxSweepLag)
	}
}
