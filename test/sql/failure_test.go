package sqltest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store"
)

// assertUpdateFails checks that Update returns an error that contains cause.
func assertUpdateFails(t *testing.T, s store.Store, cause string) {
	t.Helper()
	assert.ErrorContains(t, assert.ErrorOf(incrementBelowLimit(s, waitTimeout, 1, "failing")), cause)
}

func TestPostgres_PausedReplicaLosesLocksAndRetries(t *testing.T) {
	t.Parallel()
	d := startPostgres(t)
	paused, other := d.store(t, "limits"), d.store(t, "limits")
	var observed []string
	err := paused.Update(t.Context(), []string{"k"}, func(now time.Time, values [][]byte) []store.Record {
		// The other store's first write causes a conflict, so change is called the second time with the row locked.
		observed = append(observed, string(values[0]))
		if len(observed) <= 2 {
			_, err := incrementBelowLimit(other, waitTimeout, 2, "k")
			requireNoError(t, err)
		}
		return []store.Record{{Key: "k", Value: []byte("0"), Expires: now.Add(time.Hour)}}
	})
	if err != nil || !slices.Equal(observed, []string{"", "1", "2"}) {
		t.Errorf("Update = %v, and change read %q; want no error and the values \"\", 1, 2", err, observed)
	}
	assertFirstCall(t, other, "k", true)
}

// noSQLStateConnector opens pgx connections whose query errors have no SQLState method, like those of some other drivers.
type noSQLStateConnector struct{ driver.Connector }

func (c noSQLStateConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return noSQLStateConn{conn.(*stdlib.Conn)}, nil
}

type noSQLStateConn struct{ *stdlib.Conn }

func (c noSQLStateConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.Conn.QueryContext(ctx, query, args)
	if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return nil, errors.New(serverErr.Message)
	}
	return rows, err
}

// Another replica writes one of two keys between the read and the write, so the write must roll back the other key.
func TestPostgres_PartialConflictIsRolledBackAndRetried(t *testing.T) {
	t.Parallel()
	d := startPostgres(t)
	connector := stdlib.GetConnector(*assert.For(t).Must(pgx.ParseConfig(d.source)))
	for name, connector := range map[string]driver.Connector{"WithSQLState": connector, "WithoutSQLState": noSQLStateConnector{connector}} {
		t.Run(name, func(t *testing.T) {
			db := sql.OpenDB(connector)
			closeOnCleanup(t, db)
			s, other := d.newStoreWithPool(t, db, name), d.store(t, name)
			assertFirstCall(t, other, "setup", true)
			writeConflict := sync.OnceFunc(func() { assertFirstCall(t, other, "b", true) })
			keys := []string{"a", "b"}
			requireNoError(t, s.Update(t.Context(), keys, func(now time.Time, values [][]byte) (records []store.Record) {
				writeConflict()
				for i, key := range keys {
					records = append(records, store.Record{Key: key, Value: append(slices.Clone(values[i]), '!'), Expires: now.Add(time.Hour)})
				}
				return records
			}))
			requireNoError(t, other.Update(t.Context(), keys, func(_ time.Time, values [][]byte) []store.Record {
				assert.Equal(t, "values", fmt.Sprintf("%s", values), "[! 1!]")
				return nil
			}))
		})
	}
}

// commitHook is a pgx tracer that is called between a transaction's last statement and its commit.
type commitHook func()

func (f commitHook) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if query.SQL == "commit" {
		f()
	}
	return ctx
}

func (commitHook) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestPostgres_PauseBeforeCommitCountsOnce(t *testing.T) {
	t.Parallel()
	d := startPostgres(t)
	other := d.store(t, "limits")
	otherCall := func() { assert.For(t).Must(incrementBelowLimit(other, waitTimeout, 10, "k")) }
	config := assert.For(t).Must(pgx.ParseConfig(d.source))
	config.Tracer = commitHook(sync.OnceFunc(otherCall)) // otherCall returns after the server releases the row lock
	conflict := sync.OnceFunc(otherCall)

	paused := newPostgres(stdlib.RegisterConnConfig(config)).store(t, "limits")
	requireNoError(t, paused.Update(t.Context(), []string{"k"}, func(now time.Time, values [][]byte) []store.Record {
		conflict()
		return []store.Record{{Key: "k", Value: append(slices.Clone(values[0]), '!'), Expires: now.Add(time.Hour)}}
	}))
	requireNoError(t, other.Update(t.Context(), []string{"k"}, func(_ time.Time, values [][]byte) []store.Record {
		assert.Equal(t, "the value", string(values[0]), "2!")
		return nil
	}))
}

func TestPostgres_ErrorNamesMissingPrivilege(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t)
	admin := newPostgres(server.URL())
	admin.exec(t, "CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	s := newPostgres(server.URLFor("app")).store(t, "limits")
	assertUpdateFails(t, s, "grant CREATE")
	admin.exec(t, s.Schema()+"GRANT SELECT, INSERT, UPDATE ON limits TO app")
	assertUpdateFails(t, s, `GRANT DELETE ON "limits" TO "app"`)
	admin.exec(t, "GRANT DELETE ON limits TO app")
	assertFirstCall(t, s, "k", true)
}

func TestSQLite_LockWaitEndsAtDeadline(t *testing.T) {
	t.Parallel()
	for _, lockStatement := range []string{"BEGIN EXCLUSIVE", "BEGIN IMMEDIATE", "BEGIN; SELECT count(*) FROM limits"} {
		d := newSQLite(t)
		s := d.store(t, "limits")
		assertFirstCall(t, s, "kept", true)
		lockHolder, err := database{d.driver, d.source + "?_pragma=busy_timeout(10000)"}.open(t).Conn(t.Context())
		requireNoError(t, err)
		_, err = lockHolder.ExecContext(t.Context(), lockStatement)
		requireNoError(t, err)
		if _, err := incrementBelowLimit(s, 50*time.Millisecond, 1, "k"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("lock held by %s: error = %v, want context.DeadlineExceeded", lockStatement, err)
		}
		_, err = lockHolder.ExecContext(t.Context(), "ROLLBACK")
		requireNoError(t, errors.Join(err, lockHolder.Close()))
		assertFirstCall(t, s, "k", true)
	}
}

// If Scan acquired the write lock, suspending its process would cause an outage for the other processes.
func TestSQLite_ScanNeedsNoWriteLock(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	s := d.store(t, "limits")
	d.exec(t, s.Schema()+`INSERT INTO limits VALUES (x'01', CAST('k' AS BLOB), x'01', 1 << 62)`)
	listKeys := func() (keys []string) {
		ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
		defer cancel()
		for key, err := range s.Scan(ctx, "") {
			requireNoError(t, err)
			keys = append(keys, key)
		}
		return keys
	}
	listKeys() // the first use prepares the table

	lockHolder := assert.For(t).Must(d.open(t).Conn(t.Context()))
	defer func() { requireNoError(t, lockHolder.Close()) }()
	assert.For(t).Must(lockHolder.ExecContext(t.Context(), "BEGIN IMMEDIATE"))
	if keys := listKeys(); !slices.Equal(keys, []string{"k"}) {
		t.Errorf("Scan = %q, want only k", keys)
	}
}

func TestSQLite_ErrorExplainsUnusableFile(t *testing.T) {
	t.Parallel()
	assertUpdateFails(t, database{"sqlite", ":memory:"}.store(t, "limits"), "in memory")
	d := newSQLite(t)
	assertFirstCall(t, d.store(t, "limits"), "k", true)
	assertUpdateFails(t, database{"sqlite", "file:" + d.source + "?mode=ro"}.store(t, "limits"), "readonly")
}
