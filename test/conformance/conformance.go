// Package conformance checks, through the limiter's public API, that every store returns the same results.
//
// To add a case, add an entry to a table such as quotaCases. To add a table, declare it in its own file and list it in
// Backend.selectTables. Each case has its own fixture, with a unique key prefix. Cases run concurrently, so one that
// modifies a server belongs in an exclusive table. A case that depends on elapsed time belongs in a fake clock table,
// and calls the fixture's advanceClock instead of sleeping.
package conformance

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// maxConcurrentCases is the number of cases that run at once on a backend. Cases mostly sleep or wait for replies, so
// the limit of t.Parallel, which is the number of CPUs, is too low for them.
const maxConcurrentCases = 6

// Backend describes how to open a limiter on the store under test.
type Backend struct {
	// URL is "memory://", a Valkey URL, or empty if Options or NewFakeClock supplies the store.
	URL string
	// Options are passed to ratelimiter.Open, once for each replica of each case.
	Options []ratelimiter.Option
	// NewFakeClock, if set, is called once for each case. It returns an option that selects a store whose clock is
	// stopped at a whole hour, and a function that adds a positive or negative duration to that clock.
	// Run then runs only the fake clock cases, so a shared store needs two runs to cover all cases.
	NewFakeClock func() (store ratelimiter.Option, advance func(time.Duration))
	// Servers are the Valkey primaries, if any, for cases that inspect the stored keys.
	Servers []*testserver.Server
	// Cluster is set if Servers form a cluster.
	Cluster *testserver.Cluster
}

// caseTable maps subtest names to cases.
type caseTable map[string]func(*testing.T, *fixture)

// Run runs every case that applies to backend, each as a subtest. The store must be empty.
func Run(t *testing.T, backend Backend) {
	concurrent, exclusive := backend.selectTables()
	// Connecting, above all to a cluster with TLS, costs more than a case does. So the concurrent cases share one peer
	// for each replica, and only the exclusive cases pass the URL to Open.
	backend.runCases(t, "rl:concurrent", concurrent, maxConcurrentCases, backend.startPeers(t))
	backend.runCases(t, "rl:exclusive", exclusive, 1, nil)
}

// runCases runs the cases of tables, at most concurrency at a time, and returns when all have finished.
func (b Backend) runCases(t *testing.T, keyPrefix string, tables []caseTable, concurrency int, peers *replicaPeers) {
	var wg sync.WaitGroup
	semaphore := make(chan struct{}, concurrency)
	for i, table := range tables {
		for j, name := range slices.Sorted(maps.Keys(table)) {
			runCase := func(t *testing.T) {
				f := newFixture(t, b, fmt.Sprintf("%s.%d.%02d", keyPrefix, i, j), peers)
				table[name](t, f)
				f.assertAllKeysHaveTTL(t)
			}
			semaphore <- struct{}{}
			wg.Go(func() {
				defer func() { <-semaphore }()
				if b.isInMemory() {
					t.Run(name, func(t *testing.T) { synctest.Test(t, runCase) })
				} else {
					t.Run(name, runCase)
				}
			})
		}
	}
	wg.Wait()
}

// selectTables returns the tables that apply to b. An exclusive case may change a server's ACL, script cache or hash
// slots, so it must run alone.
func (b Backend) selectTables() (concurrent, exclusive []caseTable) {
	fakeClockTables := []caseTable{fakeClockCases, refundCases, calendarCases, lockoutBackoffCases}
	if b.NewFakeClock != nil {
		return append(fakeClockTables, backwardClockCases), nil
	}
	concurrent = []caseTable{counterCases, quotaCases, multiChargeCases, banCases, planCases, adjustCases, settleCases, concurrencyCases}
	exclusive = []caseTable{keysCases}
	if b.isInMemory() {
		concurrent = append(concurrent, fakeClockTables...)
	}
	if len(b.Servers) <= 1 {
		concurrent = append(concurrent, transactionCases)
	}
	if len(b.Servers) > 0 {
		exclusive = append(exclusive, serverCases)
	}
	if b.Cluster != nil {
		exclusive = append(exclusive, newClusterCases(b.Cluster))
	}
	return concurrent, exclusive
}

// isInMemory reports whether the limiter has no shared store. Its cases run on the fake clock of synctest.
func (b Backend) isInMemory() bool { return b.URL == "memory://" }
