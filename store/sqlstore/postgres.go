package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// Postgres returns a store backed by a PostgreSQL table, named "table" or "schema.table". It does no I/O: the table is
// created on first use, if it does not exist. The role needs SELECT, INSERT, UPDATE and DELETE on it.
//
// The store uses the database's clock, and at most three of db's connections at a time. It supports a connection
// pooler in transaction mode.
func Postgres(db *sql.DB, table string) (*Store, error) {
	name, err := validateArguments(db, table)
	if err != nil {
		return nil, err
	}
	return newStore(table, &postgres{
		db:         db,
		name:       name,
		read:       readStatement{base: name.expand(postgresRead)},
		lockSQL:    name.expand(postgresLock),
		saveSQL:    name.expand(postgresSave),
		queue:      keyQueue{last: map[string]chan struct{}{}},
		updates:    make(semaphore, 2), // database/sql keeps two idle connections by default; more would be redialed
		background: make(semaphore, 1),
	}), nil
}

type postgres struct {
	db               *sql.DB
	name             tableName
	read             readStatement
	lockSQL, saveSQL string

	queue        keyQueue
	updates      semaphore
	background   semaphore                 // for sweeps and scans
	lastConflict atomic.Pointer[time.Time] // nil before the first conflict
	behindPooler atomic.Bool               // see transaction
}

func (p *postgres) schema() string { return p.name.expand(postgresSchema) }

func (p *postgres) prepare(ctx context.Context) error {
	// Check first, because even CREATE TABLE IF NOT EXISTS requires the CREATE privilege.
	var exists bool
	if err := p.queryRow(ctx, `SELECT to_regclass($1::text) IS NOT NULL`, p.name.table, &exists); err != nil {
		return err
	}
	if !exists {
		if err := p.create(ctx); err != nil {
			return fmt.Errorf("table does not exist, and creating it failed (grant CREATE on the schema, or run Schema() in a migration): %w", err)
		}
	}
	// Without this check, a role that lacks DELETE would work until the disk was full.
	var role, missing string
	if err := p.queryRow(ctx, postgresMissingPrivileges, p.name.table, &role, &missing); err != nil {
		return err
	}
	if missing != "" {
		return fmt.Errorf("permission denied: run GRANT %s ON %s TO %q", missing, p.name.table, role)
	}
	return nil
}

// create acquires an advisory lock first, because concurrent CREATE TABLE IF NOT EXISTS statements can fail.
func (p *postgres) create(ctx context.Context) error {
	_, err := p.execSingleMessage(ctx, `SELECT pg_advisory_xact_lock(hashtext('ratelimiter'));`+p.schema())
	p.discardIfReadOnly(ctx, err)
	return err
}

// discardIfReadOnly closes the connection that returned err, if err is a read-only error. It relies on the pool
// returning the most recently used connection. If the application acquires that connection first, the next read-only
// error repeats the attempt.
func (p *postgres) discardIfReadOnly(ctx context.Context, err error) {
	if sqlState(err) != readOnlyTransaction {
		return
	}
	conn, err := p.db.Conn(ctx)
	if err == nil {
		discardConn(conn)
	}
}

func (p *postgres) isMissingTable(err error) bool { return sqlState(err) == undefinedTable }

// postgresSweepBatchSize is several times the rows that one update can insert, so that sweeping keeps up with inserts,
// and small enough to delete in milliseconds.
const postgresSweepBatchSize = 1000

func (p *postgres) sweep(ctx context.Context) (more bool, err error) {
	err = p.background.run(ctx, func() error {
		result, err := p.execSingleMessage(ctx, fmt.Sprintf(p.name.expand(postgresSweep), sweepDelay.Microseconds(), postgresSweepBatchSize))
		if err != nil {
			return err
		}
		deleted, err := result.RowsAffected()
		if err != nil {
			return err
		}
		more = deleted == postgresSweepBatchSize
		var size int64
		err = p.queryRow(ctx, `SELECT pg_relation_size($1::text::regclass)`, p.name.table, &size)
		p.read.setTableSize(size)
		return err
	})
	return more, err
}

func (p *postgres) timeUntilNextSweep(ctx context.Context) (micros sql.NullInt64, err error) {
	err = p.background.run(ctx, func() error {
		return p.queryRow(ctx, p.name.expand(postgresNextSweep), sweepDelay.Microseconds(), &micros)
	})
	return micros, err
}

func (p *postgres) readPage(ctx context.Context, after []byte) (page []scanRow, err error) {
	err = p.background.run(ctx, func() error {
		return p.inTransaction(ctx, func(tx *transaction) error {
			page, err = queryPage(ctx, tx, p.name.expand(postgresPage), after, scanPageSize)
			return err
		})
	})
	return page, err
}

// PostgreSQL's SQLSTATE codes.
const (
	invalidTextRepresentation  = "22P02"
	undefinedTable             = "42P01"
	serializationFailure       = "40001"
	readOnlyTransaction        = "25006"
	idleInTransactionTimeout   = "25P03"
	invalidStatementName       = "26000"
	duplicatePreparedStatement = "42P05"
)

// sqlState returns the SQLSTATE of err, or "" if it has none.
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}
