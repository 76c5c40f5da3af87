package sqltest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"modernc.org/sqlite"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store"
)

const (
	outageTimeout = 400 * time.Millisecond
	// timeoutTolerance is the time by which a call may exceed the timeout on a busy machine.
	timeoutTolerance = 2 * time.Second
)

// openLimiter returns a limiter whose store timeout is long enough for a busy machine.
func openLimiter(t *testing.T, s store.Store, opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	return limitertest.Open(t, "", append(opts, ratelimiter.WithStore(s))...)
}

// openShortTimeoutLimiter returns a limiter whose store timeout is short enough for a test to wait for. It starts
// degraded and waits for the store, because the first reply may be slow on a busy machine.
func openShortTimeoutLimiter(t *testing.T, s store.Store, timeout time.Duration, opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	rl := openLimiter(t, s, append(opts, ratelimiter.WithStoreTimeout(timeout), ratelimiter.WithStartDegraded(true))...)
	limitertest.AwaitStore(t, rl)
	return rl
}

// assertPolicies checks that each policy decides calls within the timeout, with a limit of 2.
func assertPolicies(t *testing.T, rl *ratelimiter.RateLimiter) {
	t.Helper()
	for policy, want := range map[ratelimiter.StorageErrorPolicy]string{
		ratelimiter.StorageFailOpen: "+++", ratelimiter.StorageFailClosed: "!!!", ratelimiter.StorageMemoryFallback: "++-",
	} {
		timedAllow := func(ctx context.Context, key string) (ratelimiter.Result, error) {
			start := time.Now()
			res, err := rl.AllowWithPolicy(ctx, key, 2, time.Hour, policy)
			byPolicy := res.Degraded || errors.Is(err, ratelimiter.ErrStoreUnavailable)
			if elapsed := time.Since(start); !byPolicy || elapsed > outageTimeout+timeoutTolerance {
				t.Errorf("%v: got %+v, %v after %v; want the policy's result within %v", policy, res, err, elapsed, outageTimeout+timeoutTolerance)
			}
			return res, err
		}
		limitertest.AssertDecisions(t, timedAllow, policy.String(), want)
	}
}

// awaitLockout waits until the store, not the ban cache, reports that the key is locked out.
func awaitLockout(t *testing.T, q *ratelimiter.Quota) {
	t.Helper()
	testserver.WaitUntil(t, waitTimeout, "Inspect reports the lockout", func() bool {
		state, err := q.Inspect(t.Context(), "locked-user")
		return err == nil && state.Rules[0].LockedFor > 0
	})
}

// assertPoliciesDuringOutage checks a limiter during an outage and after it. A lockout must stay in effect throughout,
// although its quota fails open.
func assertPoliciesDuringOutage(t *testing.T, s store.Store, startOutage, endOutage func()) {
	prefix := ratelimiter.WithKeyPrefix(fmt.Sprint("rl", time.Now().UnixNano()))
	login := ratelimiter.QuotaConfig{Rules: []ratelimiter.Rule{limitertest.LoginRule}, OnStoreError: ratelimiter.StorageFailOpen}
	longTimeoutQuota := assert.For(t).Must(openLimiter(t, s, prefix).NewQuota("login", login))
	limitertest.AssertDecisions(t, longTimeoutQuota.Allow, "locked-user", "+++++-")
	rl := openShortTimeoutLimiter(t, s, outageTimeout, prefix)
	q := assert.For(t).Must(rl.NewQuota("login", login))
	testserver.WaitUntil(t, waitTimeout, "Allow is denied by the lockout", func() bool {
		res, err := q.Allow(t.Context(), "locked-user")
		return err == nil && !res.Allowed
	})

	startOutage()
	assertPolicies(t, rl)
	limitertest.AssertDecisions(t, q.Allow, "locked-user", "--")

	endOutage()
	testserver.WaitUntil(t, waitTimeout, "Allow succeeds after the outage", func() bool {
		_, err := rl.Allow(t.Context(), "any", 1, time.Hour)
		return err == nil
	})
	awaitLockout(t, q)
}

func TestOutage_PostgresFailureAppliesPolicy(t *testing.T) {
	server := testserver.StartPostgres(t)
	admin := newPostgres(server.URL())
	admin.exec(t, "CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app")
	// A role's setting applies only to new sessions, so the outage starts by terminating the existing ones. Sessions
	// that are opened during the outage keep the setting afterwards, like connections to a demoted primary.
	applySetting := func(setting string) func() {
		return func() {
			admin.exec(t, "ALTER ROLE app "+setting)
			admin.exec(t, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'app'")
		}
	}
	revertSetting := func(setting string) func() {
		return func() { admin.exec(t, "ALTER ROLE app "+setting) }
	}
	for name, outage := range map[string]struct{ startOutage, endOutage func() }{
		"killed":                   {server.Kill, server.Restart},
		"unresponsive":             {server.Pause, server.Resume},
		"read-only":                {applySetting("SET default_transaction_read_only = on"), revertSetting("RESET ALL")},
		"connection limit reached": {applySetting("CONNECTION LIMIT 0"), revertSetting("CONNECTION LIMIT -1")},
	} {
		t.Run(name, func(t *testing.T) {
			assertPoliciesDuringOutage(t, newPostgres(server.URLFor("app")).store(t, "limits"), outage.startOutage, outage.endOutage)
		})
	}
}

func TestOutage_ExhaustedConnectionPool(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, d database) {
		db := d.open(t)
		db.SetMaxOpenConns(1)
		var heldConn *sql.Conn
		assertPoliciesDuringOutage(t, d.newStoreWithPool(t, db, "limits"),
			func() { heldConn = assert.For(t).Must(db.Conn(t.Context())) }, func() { requireNoError(t, heldConn.Close()) })
	})
}

// readOnlyConnector simulates a write-protected file: while readOnly is set, it opens permanently read-only
// connections, as SQLite does. File permissions would have no effect on a test that runs as root.
type readOnlyConnector struct {
	path     string
	readOnly atomic.Bool
}

func (f *readOnlyConnector) Driver() driver.Driver { return &sqlite.Driver{} }

func (f *readOnlyConnector) Connect(context.Context) (driver.Conn, error) {
	if f.readOnly.Load() {
		return f.Driver().Open("file:" + f.path + "?mode=ro")
	}
	return f.Driver().Open(f.path)
}

func TestOutage_ReadOnlySQLiteFile(t *testing.T) {
	d := newSQLite(t)
	file := &readOnlyConnector{path: d.source}
	db := sql.OpenDB(file)
	closeOnCleanup(t, db)
	db.SetMaxOpenConns(1)
	makeReadOnly := func() {
		file.readOnly.Store(true)
		_ = assert.For(t).Must(db.Conn(t.Context())).Raw(func(any) error { return driver.ErrBadConn }) // closes the writable connection
	}
	assertPoliciesDuringOutage(t, d.newStoreWithPool(t, db, "limits"), makeReadOnly, func() { file.readOnly.Store(false) })
}

func TestOutage_DatabaseDownAtStartup(t *testing.T) {
	server := testserver.StartPostgres(t)
	server.Kill()
	directory := filepath.Join(t.TempDir(), "not mounted yet")
	for _, c := range []struct {
		database
		cause     string
		endOutage func()
	}{
		{newPostgres(server.URL()), "refused", server.Restart},
		{database{"sqlite", filepath.Join(directory, "limits.db")}, "unable to open", func() { requireNoError(t, os.Mkdir(directory, 0o700)) }},
	} {
		storeOption := ratelimiter.WithStore(c.store(t, "limits"))
		_, err := ratelimiter.Open(t.Context(), "", storeOption, ratelimiter.WithLogger(limitertest.DiscardLogger), ratelimiter.WithStoreTimeout(waitTimeout))
		assert.ErrorContains(t, err, "limits", c.cause)

		rl := limitertest.Open(t, "", storeOption, ratelimiter.WithStartDegraded(true))
		assertPolicies(t, rl)
		assert.ErrorIs(t, rl.Health(t.Context()), nil)
		c.endOutage()
		limitertest.AwaitStore(t, rl)
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 2), "k", "++-")
	}
}

func TestHealth_ReflectsDatabaseState(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t)
	rl := openLimiter(t, newPostgres(server.URL()).store(t, "limits"))
	for backend, want := range map[string]float64{"store": 1, "valkey": 0, "memory": 0} {
		assert.Equal(t, backend, limitertest.Metric(t, rl, "info{"+backend+"}"), want)
	}
	assert.ErrorIs(t, rl.Health(t.Context()), nil)
	server.Kill()
	assert.ErrorIs(t, rl.Health(t.Context()), ratelimiter.ErrStoreUnavailable)
	server.Restart()
	testserver.WaitUntil(t, waitTimeout, "Health succeeds", func() bool { return rl.Health(t.Context()) == nil })
}

func TestAllow_ConnectionCountIsBounded(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, d database) {
		db := d.open(t)
		db.SetMaxIdleConns(100) // keeps every opened connection in the pool, to be counted
		rl := openLimiter(t, d.newStoreWithPool(t, db, "limits"))
		const callers = 1000
		assert.Equal(t, "allowed", limitertest.RunParallel(callers, func(caller int) bool {
			res, err := rl.Allow(t.Context(), fmt.Sprint(caller), 1, time.Hour)
			return err == nil && res.Allowed
		}), callers)
		maxConns := map[string]int{"pgx": 3, "sqlite": 1}[d.driver]
		if opened := db.Stats().OpenConnections; opened > maxConns {
			t.Errorf("opened %d connections, want at most %d", opened, maxConns)
		}
	})
}
