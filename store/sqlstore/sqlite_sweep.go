package sqlstore

import (
	"context"
	"database/sql"
	"time"
)

// A sweep holds the write lock, which every call of every process needs, and in a large table each deleted row is on a
// different page. It therefore deletes in small batches, and pauses between them. That alone could fall behind a high
// rate of new keys, so while there is a backlog each update also deletes as many expired rows as it writes.
const (
	sqliteSweepBatchSize = 128
	// sweepPauseFactor is the ratio of a pause to the duration of the preceding batch. That duration includes the wait
	// for the lock, so the pauses grow with the number of processes that sweep.
	sweepPauseFactor = 4
)

func (s *sqlite) sweep(ctx context.Context) (more bool, err error) {
	start := time.Now()
	err = s.file.write(ctx, func(ctx context.Context, conn *sql.Conn) error {
		deleted, err := s.deleteExpired(ctx, conn, sqliteSweepBatchSize)
		more = deleted == sqliteSweepBatchSize
		s.hasBacklog = more
		return err
	})
	if err != nil {
		return false, err
	}
	if more {
		time.Sleep(sweepPauseFactor * time.Since(start))
	}
	return more, nil
}

// assistSweep deletes up to writtenRows expired rows on behalf of the sweeper, if there is a backlog.
func (s *sqlite) assistSweep(ctx context.Context, conn *sql.Conn, writtenRows int) error {
	if !s.hasBacklog {
		return nil
	}
	_, err := s.deleteExpired(ctx, conn, writtenRows)
	return err
}

func (s *sqlite) deleteExpired(ctx context.Context, conn *sql.Conn, maxRows int) (deleted int64, err error) {
	statement := `DELETE FROM ` + s.name.table + ` WHERE id IN (SELECT id FROM ` + s.name.table + ` WHERE expires <= ? LIMIT ?)`
	result, err := conn.ExecContext(ctx, statement, time.Now().UnixMicro(), maxRows)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *sqlite) timeUntilNextSweep(ctx context.Context) (micros sql.NullInt64, err error) {
	err = s.file.read(ctx, func(ctx context.Context, conn *sql.Conn) error {
		return conn.QueryRowContext(ctx, s.name.expand(`SELECT min(expires) - ? FROM {table}`), time.Now().UnixMicro()).Scan(&micros)
	})
	return micros, err
}
