package sqltest

import (
	"context"
	"database/sql"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store"
	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

const waitTimeout = 30 * time.Second

// database holds the arguments of sql.Open.
type database struct{ driver, source string }

func newPostgres(url string) database { return database{"pgx", url} }

func newSQLite(tb testing.TB) database {
	return database{"sqlite", filepath.Join(tb.TempDir(), "limits.db")}
}

// startPostgres starts a server and returns its database.
func startPostgres(tb testing.TB) database { return newPostgres(testserver.StartPostgres(tb).URL()) }

var databaseKinds = []struct {
	name   string
	create func(testing.TB) database
}{{"Postgres", startPostgres}, {"SQLite", newSQLite}}

// onBothDatabases runs test on an empty PostgreSQL database and an empty SQLite database, in parallel subtests.
func onBothDatabases(t *testing.T, test func(*testing.T, database)) {
	for _, kind := range databaseKinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			test(t, kind.create(t))
		})
	}
}

func (d database) open(tb testing.TB) *sql.DB {
	db, err := sql.Open(d.driver, d.source)
	requireNoError(tb, err)
	closeOnCleanup(tb, db)
	return db
}

func closeOnCleanup(tb testing.TB, db *sql.DB) {
	tb.Cleanup(func() {
		requireNoError(tb, db.Close())
		testserver.WaitUntil(tb, waitTimeout, "all connections return to the pool", func() bool { return db.Stats().InUse == 0 })
	})
}

// store returns a store with its own connection pool, like that of a replica.
func (d database) store(tb testing.TB, table string) *sqlstore.Store {
	return d.newStoreWithPool(tb, d.open(tb), table)
}

func (d database) newStoreWithPool(tb testing.TB, db *sql.DB, table string) *sqlstore.Store {
	constructor := sqlstore.Postgres
	if d.driver == "sqlite" {
		constructor = sqlstore.SQLite
	}
	s, err := constructor(db, table)
	requireNoError(tb, err)
	return s
}

func (d database) exec(tb testing.TB, statements string) {
	tb.Helper()
	_, err := d.open(tb).Exec(statements)
	requireNoError(tb, err)
}

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// incrementBelowLimit increments all of the keys, unless one has reached limit.
func incrementBelowLimit(s store.Store, timeout time.Duration, limit int, keys ...string) (admitted bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err = s.Update(ctx, keys, func(now time.Time, values [][]byte) (records []store.Record) {
		for i, key := range keys {
			count, _ := strconv.Atoi(string(values[i]))
			admitted = count < limit
			if !admitted {
				return nil
			}
			records = append(records, store.Record{Key: key, Value: []byte(strconv.Itoa(count + 1)), Expires: now.Add(time.Hour)})
		}
		return records
	})
	return admitted, err
}

// assertFirstCall increments key with a limit of 1. want is whether the call must be admitted, that is, whether key
// was unused.
func assertFirstCall(tb testing.TB, s store.Store, key string, want bool) {
	tb.Helper()
	admitted, err := incrementBelowLimit(s, waitTimeout, 1, key)
	if err != nil || admitted != want {
		tb.Fatalf("key %q: admitted = %t, error = %v; want %t and no error", key, admitted, err, want)
	}
}
