package bench

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // the driver "sqlite"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

// Every implementation syncs every commit: PostgreSQL has fsync on, and SQLite has a write-ahead log with
// synchronous=FULL.
const sqlitePragmas = "?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"

// sqlTimeout is longer than the default, so that one slow fsync does not fail a run.
const sqlTimeout = 2 * time.Second

func openDB(tb testing.TB, driver, source string) *sql.DB {
	db := assert.For(tb).Must(sql.Open(driver, source))
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

func newSQLiteFile(tb testing.TB) string {
	return filepath.Join(tb.TempDir(), "limits.db") + sqlitePragmas
}

func (f *fixture) sqlOptions(tb testing.TB) []ratelimiter.Option {
	var store *sqlstore.Store
	if f.store == onPostgres {
		store = assert.For(tb).Must(sqlstore.Postgres(openDB(tb, "pgx", f.postgresURL), f.newName()))
	} else {
		store = assert.For(tb).Must(sqlstore.SQLite(openDB(tb, "sqlite", newSQLiteFile(tb)), f.newName()))
	}
	return []ratelimiter.Option{ratelimiter.WithStore(store), ratelimiter.WithStoreTimeout(sqlTimeout)}
}

// upsert is a single-statement limiter for both databases. $1 is the key, and $2 is the time in milliseconds.
type upsert struct {
	statement string
	used      string // SQL expression for a row's used units
}

var (
	windowUpsert = upsert{used: "used", statement: `
		INSERT INTO {table} AS old VALUES ($1, 1, CAST($2 AS bigint) + {window}) ON CONFLICT (key) DO UPDATE
		SET used = CASE WHEN old.until > $2 THEN old.used + 1 ELSE 1 END,
		    until = CASE WHEN old.until > $2 THEN old.until ELSE excluded.until END`}
	// The column until is the time at which the bucket is full again.
	bucketUpsert = upsert{used: "(until - $2 + {refill} - 1) / {refill}", statement: `
		INSERT INTO {table} AS old VALUES ($1, 0, CAST($2 AS bigint) + {refill}) ON CONFLICT (key) DO UPDATE
		SET until = CASE WHEN old.until > $2 THEN old.until + {refill} ELSE excluded.until END
		WHERE old.until - $2 < {burst}`}
)

// queryRow runs statement on a pool, and returns its single integer result.
type queryRow func(ctx context.Context, statement string, args ...any) (int64, error)

// newLimiter creates a table with an expired row for each key. Unlike sqlstore's table, it has no expiry index to
// maintain.
func (u upsert) newLimiter(tb testing.TB, f *fixture, db *sql.DB, query queryRow) limiter {
	expand := strings.NewReplacer("{table}", f.newName(), "{window}", fmt.Sprint(window.Milliseconds()),
		"{refill}", fmt.Sprint(refillInterval.Milliseconds()), "{burst}", fmt.Sprint(f.limit*refillInterval.Milliseconds())).Replace
	assert.For(tb).Must(db.Exec(expand(`CREATE TABLE {table} (key text PRIMARY KEY, used bigint NOT NULL, until bigint NOT NULL)`)))
	for keys := range slices.Chunk(f.keyNames, 5000) {
		assert.For(tb).Must(db.Exec(expand(`INSERT INTO {table} VALUES ('`) + strings.Join(keys, `', 0, 0), ('`) + `', 0, 0)`))
	}
	statement := expand(u.statement + " RETURNING " + u.used)
	sum := expand(`SELECT CAST(sum(` + u.used + `) AS bigint) FROM {table} WHERE key <> $1 AND until > $2`)
	return limiter{
		allow: func(ctx context.Context, key string) (bool, int64, error) {
			used, err := query(ctx, statement, key, time.Now().UnixMilli())
			return used <= f.limit, f.limit - used, err
		},
		total: func() int64 { return assert.For(tb).Must(query(context.Background(), sum, "", time.Now().UnixMilli())) },
	}
}

// postgresPools returns one baseline for each pool size, because the best size depends on the workload. They use pgx
// directly, which is faster than database/sql.
func postgresPools(u upsert) (pools []implementation) {
	for _, size := range []int{2, 16, 64} {
		pools = append(pools, implementation{name: fmt.Sprint("upsert, pool of ", size), openLimiter: func(tb testing.TB, f *fixture) limiter {
			pool := assert.For(tb).Must(pgxpool.New(tb.Context(), fmt.Sprintf("%s&pool_min_conns=%d&pool_max_conns=%[2]d", f.postgresURL, size)))
			tb.Cleanup(pool.Close)
			db := stdlib.OpenDBFromPool(pool)
			defer db.Close()
			return u.newLimiter(tb, f, db, func(ctx context.Context, statement string, args ...any) (n int64, err error) {
				err = pool.QueryRow(ctx, statement, args...).Scan(&n)
				return n, err
			})
		}})
	}
	return pools
}

func sqlitePools(u upsert) (pools []implementation) {
	for _, size := range []int{1, 4} {
		pools = append(pools, implementation{name: fmt.Sprint("upsert, pool of ", size), openLimiter: func(tb testing.TB, f *fixture) limiter {
			db := openDB(tb, "sqlite", newSQLiteFile(tb)+"&_pragma=busy_timeout(60000)")
			db.SetMaxOpenConns(size)
			db.SetMaxIdleConns(size)
			var prepared sync.Map
			return u.newLimiter(tb, f, db, func(ctx context.Context, statement string, args ...any) (n int64, err error) {
				stmt, ok := prepared.Load(statement)
				if !ok {
					if stmt, err = db.Prepare(statement); err != nil {
						return 0, err
					}
					stmt, _ = prepared.LoadOrStore(statement, stmt)
				}
				err = stmt.(*sql.Stmt).QueryRowContext(ctx, args...).Scan(&n)
				return n, err
			})
		}})
	}
	return pools
}
