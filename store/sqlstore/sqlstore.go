// Package sqlstore stores a limiter's records in one PostgreSQL or SQLite table.
//
// It depends only on database/sql: the application imports a driver, and opens and closes the *sql.DB. A Store creates
// its table on first use, removes expired rows automatically, and does not need to be closed.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/errcontext"
	"github.com/ratelimiter/ratelimiter/store"
)

type changeFunc = func(now time.Time, values [][]byte) []store.Record

// database is the set of operations that PostgreSQL and SQLite implement differently.
type database interface {
	schema() string
	// prepare creates the table if it does not exist, and checks that it is usable.
	prepare(ctx context.Context) error
	isMissingTable(err error) bool
	update(ctx context.Context, keys []string, change changeFunc) error
	// sweep deletes a bounded number of expired rows, and reports whether more may remain.
	sweep(ctx context.Context) (more bool, err error)
	// timeUntilNextSweep returns the microseconds until a row is eligible for sweep, or null if the table is empty.
	timeUntilNextSweep(ctx context.Context) (sql.NullInt64, error)
	// readPage returns up to scanPageSize rows whose id is greater than after, in id order.
	readPage(ctx context.Context, after []byte) ([]scanRow, error)
}

// Store is a [store.Store] and a [store.Scanner] backed by an SQL table. It is safe for concurrent use, and any number
// of processes may share the table.
type Store struct {
	db      database
	table   string
	setup   setup
	sweeper sweeper
}

func newStore(table string, db database) *Store {
	return &Store{db: db, table: table, sweeper: sweeper{db: db}}
}

// Schema returns the statements that create the table and its index, for applications that run their own migrations.
func (s *Store) Schema() string { return s.db.schema() }

// Update implements [store.Store].
func (s *Store) Update(ctx context.Context, keys []string, change func(now time.Time, values [][]byte) []store.Record) error {
	if len(keys) > store.MaxKeys {
		return errcontext.Errorf("sqlstore", "Update: got %d keys, expected at most %d", len(keys), store.MaxKeys)
	}
	if len(keys) == 0 {
		// The database's time is returned with a row, so read one key.
		return s.Update(ctx, []string{""}, func(now time.Time, _ [][]byte) []store.Record { return change(now, nil) })
	}
	err := s.withTable(ctx, func() error { return s.db.update(ctx, keys, change) })
	if err == nil {
		s.sweeper.recordUpdate()
	}
	return err
}

// Scan implements [store.Scanner]. It reads the whole table, a page at a time, and holds no connection
// between pages.
func (s *Store) Scan(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		after := []byte{0} // sorts before every id
		for {
			var page []scanRow
			err := s.withTable(ctx, func() (err error) {
				page, err = s.db.readPage(ctx, after)
				return err
			})
			if err != nil {
				yield("", err)
				return
			}
			for _, row := range page {
				matches := row.live && strings.HasPrefix(row.key, prefix)
				if matches && !yield(row.key, nil) {
					return
				}
			}
			if len(page) < scanPageSize {
				return
			}
			after = page[len(page)-1].id
		}
	}
}

// withTable calls fn after the table is prepared, and retries once if the table has been dropped.
func (s *Store) withTable(ctx context.Context, fn func() error) error {
	attempt := func() error {
		if err := s.setup.wait(ctx, s.db); err != nil {
			return err
		}
		return fn()
	}
	err := attempt()
	if err != nil && s.db.isMissingTable(err) {
		s.setup.ready.Store(false)
		err = attempt()
	}
	if err == nil {
		return nil
	}
	// A driver may return its own error for a canceled statement, so wrap the context's error too.
	if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return errcontext.Errorf("sqlstore", "table %s: %w", s.table, err)
}
