package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

const (
	// lockingPeriod is how long updates skip the optimistic attempt after a conflict, because more conflicts are
	// likely.
	lockingPeriod = 250 * time.Millisecond

	// Between a read that finds a key absent and the write, another replica could write the key, and the row could
	// expire and be swept, so the write would detect no change. A write without locks must therefore occur within
	// saveWindow of its read, and a row is swept only sweepDelay, which is longer, after it expires.
	saveWindow = 500 * time.Millisecond
	sweepDelay = time.Second

	// The bounds of the idle timeout of a transaction that holds row locks.
	minIdleTimeout = 10 * time.Millisecond
	maxIdleTimeout = time.Second
)

var (
	errConflict  = errors.New("conflict with a concurrent update")
	errLocksLost = errors.New("transaction terminated by the server")
)

func (p *postgres) update(ctx context.Context, keys []string, change changeFunc) error {
	return p.queue.run(ctx, keys, func() error {
		return p.updates.run(ctx, func() error {
			err := p.updateOptimistically(ctx, keys, change)
			p.discardIfReadOnly(ctx, err)
			return err
		})
	})
}

// updateOptimistically first attempts the update without locks, in two round trips, or one if there is nothing to
// write. After a conflict it locks the rows, which takes four round trips but cannot conflict, so busy replicas never
// starve each other.
func (p *postgres) updateOptimistically(ctx context.Context, keys []string, change changeFunc) error {
	if p.hadRecentConflict() || p.behindPooler.Load() {
		return p.updateLocked(ctx, keys, change)
	}
	err := p.updateUnlocked(ctx, newRows(keys), change)
	switch {
	case isConflict(err):
		p.lastConflict.Store(new(time.Now()))
	case isPoolerError(err):
		p.behindPooler.Store(true)
	default:
		return err
	}
	return p.updateLocked(ctx, keys, change)
}

func (p *postgres) hadRecentConflict() bool {
	last := p.lastConflict.Load()
	return last != nil && time.Since(*last) < lockingPeriod
}

// isConflict reports whether err means that nothing was written, and that a retry with locks would succeed.
func isConflict(err error) bool {
	return errors.Is(err, errConflict) || sqlState(err) == serializationFailure
}

// isSaveAborted reports whether err, an error of postgresSave, is the failed cast with which that statement rolls
// itself back. The statement parses no other text, except for arrayLiteral values, which are always valid. If a
// trigger on the table raises the same SQLSTATE, the retry with locks returns that error.
func isSaveAborted(err error) bool {
	if state := sqlState(err); state != "" {
		return state == invalidTextRepresentation
	}
	// Some drivers have no SQLState method, so match PostgreSQL's message for the cast.
	return err != nil && strings.Contains(err.Error(), "invalid input syntax for type boolean")
}

func (p *postgres) updateUnlocked(ctx context.Context, rows []row, change changeFunc) error {
	now, err := loadRows(ctx, p.db, rows, p.read.text(), encodeIDs(rows))
	if err != nil {
		return err
	}
	changed, err := applyChange(rows, now, change)
	if err != nil || !changed {
		return err
	}
	err = p.save(ctx, p.db, rows, now+saveWindow.Microseconds())
	if isSaveAborted(err) {
		return errConflict
	}
	return err
}

// updateLocked runs the update with row locks. If this process was paused and lost its locks, it retries with twice
// the idle timeout.
func (p *postgres) updateLocked(ctx context.Context, keys []string, change changeFunc) error {
	for idleTimeout := initialIdleTimeout(ctx); ; idleTimeout = min(2*idleTimeout, maxIdleTimeout) {
		err := p.lockAndSave(ctx, newRows(keys), change, idleTimeout)
		lostLocks := errors.Is(err, errLocksLost) || sqlState(err) == idleInTransactionTimeout
		if !lostLocks || ctx.Err() != nil {
			return err
		}
	}
}

// initialIdleTimeout returns how long this process may be idle while it holds row locks. Other replicas have a similar
// deadline, so the result is a small fraction of the time until ctx's deadline. For a limiter, it is at most a quarter
// of the store timeout.
func initialIdleTimeout(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return maxIdleTimeout
	}
	return min(max(time.Until(deadline)/8, minIdleTimeout), maxIdleTimeout)
}

func (p *postgres) lockAndSave(ctx context.Context, rows []row, change changeFunc, idleTimeout time.Duration) error {
	return p.inTransaction(ctx, func(t *transaction) error {
		start := time.Now()
		now, err := loadRows(ctx, t, rows, p.lockSQL, encodeIDs(rows), newInitialVersion(), idleTimeout.Milliseconds())
		if err != nil {
			return err
		}
		changed, err := applyChange(rows, now, change)
		if err != nil || !changed {
			return err
		}
		err = p.save(ctx, t, rows, math.MaxInt64)
		if err == nil {
			err = t.dropStatements()
		}
		// A driver may report the closed connection without the server's SQLSTATE. Nothing is committed at this point.
		if err != nil && sqlState(err) == "" && time.Since(start) >= idleTimeout {
			return fmt.Errorf("%w: %w", errLocksLost, err)
		}
		if err != nil {
			return err
		}
		return t.tx.Commit()
	})
}

// newInitialVersion returns a random version, so that a deleted and recreated row is not mistaken for the old one.
func newInitialVersion() int64 { return rand.Int64N(1 << 62) }

func encodeIDs(rows []row) string {
	var ids arrayLiteral
	for _, row := range rows {
		ids.addBytes(row.id)
	}
	return ids.String()
}

// loadRows populates rows from postgresRead or postgresLock, and returns the time at which the last row was read.
func loadRows(ctx context.Context, q querier, rows []row, query string, args ...any) (now int64, err error) {
	index := indexByID(rows)
	err = forEachRow(ctx, q, query, args, func(result *sql.Rows) error {
		var id, value []byte
		var expires, readAt int64
		var version sql.NullInt64
		if err := result.Scan(&id, &value, &expires, &version, &readAt); err != nil {
			return err
		}
		row := &rows[index[string(id)]]
		row.value, row.expires, row.version, row.exists = value, expires, version.Int64, version.Valid
		now = max(now, readAt)
		return nil
	})
	return now, err
}

// save also writes the unchanged rows, because the write is what checks their versions and locks them. A deleted or
// absent key is written as an empty, expired row, which the sweeper removes. Nothing is written after the database's
// clock passes notAfter, in Unix microseconds.
func (p *postgres) save(ctx context.Context, q querier, rows []row, notAfter int64) error {
	var keys, values, expiries, versions arrayLiteral
	absentCount := 0
	for _, row := range rows {
		if !row.exists {
			absentCount++
			row.version = newInitialVersion()
		}
		keys.addBytes([]byte(row.key))
		values.addBytes(row.value)
		expiries.addInt(row.expires)
		versions.addInt(row.version + 1)
	}
	args := []any{encodeIDs(rows), keys.String(), values.String(), expiries.String(), versions.String(), absentCount, notAfter}
	var saved bool
	err := forEachRow(ctx, q, p.saveSQL, args, func(result *sql.Rows) error { return result.Scan(&saved) })
	if err == nil && !saved {
		return errConflict
	}
	return err
}
