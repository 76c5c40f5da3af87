package sqlstore

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"strings"
	"time"
)

// SQLite has one write lock and no wait queue: a process that finds it held can only retry. A process that reacquired
// it immediately would starve the others, so each process pauses after its time slice, for longer than their retry
// sleep.
const (
	maxRetrySleep        = time.Millisecond
	timeSlicePause       = 1500 * time.Microsecond
	uncontendedTimeSlice = 25 * time.Millisecond
	contendedTimeSlice   = 3 * time.Millisecond // if the lock was busy within contentionPeriod
	contentionPeriod     = time.Second
)

// sqliteFile runs one transaction at a time on a file that other processes may also use.
type sqliteFile struct {
	db    *sql.DB
	mutex semaphore // guards the timestamps

	timeSliceStart, lastUsed, lastBusy time.Time
}

type sqliteTxFunc = func(context.Context, *sql.Conn) error

// write runs fn with the write lock held. BeginTx would acquire the lock only at the first write, when earlier reads
// may be stale.
func (f *sqliteFile) write(ctx context.Context, fn sqliteTxFunc) error {
	return f.inTransaction(ctx, "BEGIN IMMEDIATE", fn)
}

// read runs fn without the write lock. With a write-ahead log, it blocks no other process.
func (f *sqliteFile) read(ctx context.Context, fn sqliteTxFunc) error {
	return f.inTransaction(ctx, "BEGIN", fn)
}

// inTransaction executes the statement begin, calls fn, and commits. ctx cancels the wait for locks, but fn receives a
// context that cannot be canceled: its statements are short, and interrupting one can invalidate the connection.
func (f *sqliteFile) inTransaction(ctx context.Context, begin string, fn sqliteTxFunc) error {
	return f.mutex.run(ctx, func() error {
		f.pauseIfTimeSliceExpired()
		defer func() { f.lastUsed = time.Now() }()
		return f.retryWhileBusy(ctx, func() error { return f.attemptTransaction(ctx, begin, fn) })
	})
}

func (f *sqliteFile) attemptTransaction(ctx context.Context, begin string, fn sqliteTxFunc) error {
	conn, err := f.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	err = f.runOnConn(ctx, conn, begin, fn)
	if isReadOnly(err) {
		discardConn(conn)
	}
	return err
}

func (f *sqliteFile) runOnConn(ctx context.Context, conn *sql.Conn, begin string, fn sqliteTxFunc) error {
	uncancelableCtx := context.WithoutCancel(ctx)
	exec := func(statement string) error {
		_, err := conn.ExecContext(uncancelableCtx, statement)
		return err
	}
	if err := exec(begin); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			_ = exec("ROLLBACK")
		}
	}()
	if f.lastBusy.After(f.timeSliceStart) {
		f.timeSliceStart = time.Now() // the wait for the lock does not count toward the time slice
	}
	if err := fn(uncancelableCtx, conn); err != nil {
		return err
	}
	// Without a write-ahead log, a commit must wait for readers.
	err := f.retryWhileBusy(ctx, func() error { return exec("COMMIT") })
	committed = err == nil
	return err
}

func (f *sqliteFile) pauseIfTimeSliceExpired() {
	timeSlice := uncontendedTimeSlice
	if time.Since(f.lastBusy) < contentionPeriod {
		timeSlice = contendedTimeSlice
	}
	idle := time.Since(f.lastUsed)
	if idle >= timeSlicePause || time.Since(f.timeSliceStart) >= timeSlice {
		time.Sleep(timeSlicePause - idle)
		f.timeSliceStart = time.Now()
	}
}

func (f *sqliteFile) retryWhileBusy(ctx context.Context, fn func() error) error {
	for ctx.Err() == nil {
		err := fn()
		if !isBusy(err) {
			return err
		}
		f.lastBusy = time.Now()
		time.Sleep(rand.N(maxRetrySleep))
	}
	return ctx.Err()
}

// isBusy matches SQLite's own messages, because drivers have no common error type. The messages are "database is
// locked", "database table is locked" and "database schema is locked".
func isBusy(err error) bool {
	return err != nil && strings.Contains(err.Error(), " is locked")
}

func isReadOnly(err error) bool {
	return err != nil && strings.Contains(err.Error(), "readonly database")
}
