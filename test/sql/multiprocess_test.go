package sqltest

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/store"
)

var poolerURL = flag.String("pooler", "", "URL of a connection pooler for an empty database, for the three-process test")

// replicaProcess is a child process of this test binary, which runs the current test as another replica.
type replicaProcess struct {
	*exec.Cmd
	output bytes.Buffer
}

// startReplica starts a child process with the additional environment variables env, and returns after it calls
// suspendProcess.
func startReplica(t *testing.T, d database, env ...string) *replicaProcess {
	test, _, _ := strings.Cut(t.Name(), "/")
	r := &replicaProcess{Cmd: exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+test+"$")}
	r.Env = append(os.Environ(), "REPLICA_DRIVER="+d.driver, "REPLICA_SOURCE="+d.source, "GORACE=atexit_sleep_ms=0")
	r.Env = append(r.Env, env...)
	r.Stdout, r.Stderr = &r.output, &r.output
	requireNoError(t, r.Start())
	var status syscall.WaitStatus
	_, err := syscall.Wait4(r.Process.Pid, &status, syscall.WUNTRACED, nil)
	if err != nil || !status.Stopped() {
		t.Fatalf("the replica process did not suspend itself: %v, %v\n%s", err, r.Wait(), &r.output)
	}
	return r
}

// suspendProcess stops this process with SIGSTOP, and returns when the parent test resumes it.
func suspendProcess() {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-resumed
}

func (r *replicaProcess) resume(t *testing.T) { requireNoError(t, r.Process.Signal(syscall.SIGCONT)) }

// waitForAdmittedCount waits for the process to exit successfully, and returns the count that it printed.
func (r *replicaProcess) waitForAdmittedCount(t *testing.T) (n int) {
	t.Helper()
	if err := r.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &r.output)
	}
	_, err := fmt.Fscan(&r.output, &n)
	requireNoError(t, err)
	return n
}

// getReplicaDatabase returns the database that startReplica passed to this process, and whether this process is a
// replica.
func getReplicaDatabase() (database, bool) {
	d := database{os.Getenv("REPLICA_DRIVER"), os.Getenv("REPLICA_SOURCE")}
	return d, d.driver != ""
}

const sharedLimit, rounds, callersPerProcess = 10, 12, 8

// runContendingCallers makes more calls than each round's limit, and returns the number admitted. Half of the callers
// list the charges in reverse order.
func runContendingCallers(t *testing.T, d database, limit int64) int64 {
	rl := openLimiter(t, d.store(t, "limits"))
	users := assert.For(t).Must(rl.NewQuota("users", limitertest.PerHour(limit, ratelimiter.StorageFailOpen)))
	teams := assert.For(t).Must(rl.NewQuota("teams", limitertest.PerHour(limit, ratelimiter.StorageFailOpen)))
	var admitted atomic.Int64
	limitertest.RunParallel(callersPerProcess, func(caller int) bool {
		for round := range rounds {
			key := fmt.Sprint(round)
			charges := []ratelimiter.Charge{{Quota: users, Key: key, N: 1}, {Quota: teams, Key: key, N: 1}}
			r, err := ratelimiter.Reserve(t.Context(), charges[caller%2], charges[1-caller%2])
			if err != nil || r.Degraded {
				t.Errorf("Reserve = %+v, %v; want a result from the store", r.Result, err)
			} else if r.Allowed {
				admitted.Add(1)
			}
		}
		return true
	})
	return admitted.Load()
}

// assertExactLimitAcrossProcesses runs three processes in two phases. In the first, the keys are new and the table
// does not exist, so all three create it concurrently. The second has twice the limit, and uses the rows of the first.
func assertExactLimitAcrossProcesses(t *testing.T, d database) {
	for phase := 1; phase <= 2; phase++ {
		env := fmt.Sprint("REPLICA_LIMIT=", phase*sharedLimit)
		processes := []*replicaProcess{startReplica(t, d, env), startReplica(t, d, env), startReplica(t, d, env)}
		for _, r := range processes {
			r.resume(t)
		}
		total := 0
		for _, r := range processes {
			total += r.waitForAdmittedCount(t)
		}
		assert.Equal(t, fmt.Sprint("admitted in phase ", phase), total, rounds*sharedLimit)
	}
}

func TestReserve_ThreeProcessesAdmitExactLimit(t *testing.T) {
	t.Parallel()
	d, isReplica := getReplicaDatabase()
	switch {
	case isReplica:
		suspendProcess() // so that all three start together
		fmt.Println(runContendingCallers(t, d, assert.For(t).Must(strconv.ParseInt(os.Getenv("REPLICA_LIMIT"), 10, 64))))
	case *poolerURL != "":
		assertExactLimitAcrossProcesses(t, newPostgres(*poolerURL))
	default:
		onBothDatabases(t, assertExactLimitAcrossProcesses)
	}
}

// suspendingStore suspends its process the first time that it holds the lock on a key that ends in "suspend".
type suspendingStore struct {
	store.Store
	// conflict, if not nil, is called in the first call of change. The PostgreSQL store locks only after a conflict.
	conflict  func()
	suspended bool
}

func (s *suspendingStore) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) []store.Record) error {
	return s.Store.Update(ctx, keys, func(now time.Time, values [][]byte) []store.Record {
		switch {
		case !strings.HasSuffix(keys[0], "suspend"):
		case s.conflict != nil:
			s.conflict()
			s.conflict = nil
		case !s.suspended:
			s.suspended = true
			suspendProcess()
		}
		return change(now, values)
	})
}

// suspendTestTimeout is the store timeout of the suspended replica and of the other replica.
const suspendTestTimeout = time.Second

func newThreePerHourQuota(t testing.TB, rl *ratelimiter.RateLimiter, policy ratelimiter.StorageErrorPolicy) *ratelimiter.Quota {
	return assert.For(t).Must(rl.NewQuota("q", limitertest.PerHour(3, policy)))
}

// runSuspendedCall runs in the replica process. It makes one call, during which the process suspends itself.
func runSuspendedCall(t *testing.T, d database) {
	s := &suspendingStore{Store: d.store(t, "limits")}
	if d.driver == "pgx" {
		other := newThreePerHourQuota(t, openLimiter(t, d.store(t, "limits")), ratelimiter.StorageFailClosed)
		s.conflict = func() { limitertest.AssertDecisions(t, other.Allow, "suspend", "+") }
	}
	q := newThreePerHourQuota(t, openShortTimeoutLimiter(t, s, suspendTestTimeout), ratelimiter.StorageFailClosed)
	res, _ := q.Allow(t.Context(), "suspend") // the call may time out while the process is suspended
	if res.Allowed {
		fmt.Println(1)
	} else {
		fmt.Println(0)
	}
}

func TestPostgres_LimitEnforcedWhileReplicaSuspended(t *testing.T) {
	if d, isReplica := getReplicaDatabase(); isReplica {
		runSuspendedCall(t, d)
		return
	}
	d := startPostgres(t)
	q := newThreePerHourQuota(t, openShortTimeoutLimiter(t, d.store(t, "limits"), suspendTestTimeout), ratelimiter.StorageFailOpen)
	suspended := startReplica(t, d)
	limitertest.AssertDecisions(t, q.Allow, "suspend", "++--") // the conflicting call consumed one unit
	suspended.resume(t)
	assert.Equal(t, "admitted after resuming", suspended.waitForAdmittedCount(t), 0)
	limitertest.AssertDecisions(t, q.Allow, "suspend", "-")
}

// SQLite runs in the process, so there is no server to release the lock of a suspended process.
func TestSQLite_SuspendedReplicaCausesOutage(t *testing.T) {
	if d, isReplica := getReplicaDatabase(); isReplica {
		runSuspendedCall(t, d)
		return
	}
	d := newSQLite(t)
	var suspended *replicaProcess
	assertPoliciesDuringOutage(t, d.store(t, "limits"), func() { suspended = startReplica(t, d) }, func() {
		suspended.resume(t)
		suspended.waitForAdmittedCount(t)
	})
}
