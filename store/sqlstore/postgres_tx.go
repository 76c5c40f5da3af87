package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
)

// transaction is a querier that is bound to one server session.
//
// A driver such as pgx prepares a statement once per connection. A pooler in transaction mode may assign each
// transaction a different session, in which that statement is missing or already exists. Behind a pooler, each
// statement is therefore prepared, executed and deallocated within its transaction. That works with any driver and
// costs two extra round trips.
type transaction struct {
	tx           *sql.Tx
	behindPooler bool
	prepared     []*sql.Stmt
}

func (t *transaction) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if !t.behindPooler {
		return t.tx.QueryContext(ctx, query, args...)
	}
	// The driver may derive a statement's name from its text, and a canceled call may have left that statement
	// prepared.
	statement, err := t.tx.PrepareContext(ctx, withUniqueComment(query))
	if err != nil {
		return nil, err
	}
	t.prepared = append(t.prepared, statement)
	return statement.QueryContext(ctx, args...)
}

func withUniqueComment(query string) string { return fmt.Sprintf("%s /* %d */", query, rand.Uint64()) }

// dropStatements must be called before the transaction ends, because the pooler may then reassign the session.
func (t *transaction) dropStatements() (err error) {
	for _, statement := range t.prepared {
		err = errors.Join(err, statement.Close())
	}
	t.prepared = nil
	return err
}

func (t *transaction) rollback() {
	_ = t.dropStatements()
	_ = t.tx.Rollback()
}

// inTransaction runs fn in a transaction, and rolls back unless fn commits. It retries once if the first attempt
// detects a pooler.
func (p *postgres) inTransaction(ctx context.Context, fn func(*transaction) error) error {
	attempt := func() error {
		// Under a stricter default isolation level, a statement fails instead of waiting for a lock.
		tx, err := p.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
		if err != nil {
			return err
		}
		t := &transaction{tx: tx, behindPooler: p.behindPooler.Load()}
		defer t.rollback()
		return fn(t)
	}
	err := attempt()
	if isPoolerError(err) {
		p.behindPooler.Store(true)
		return attempt()
	}
	return err
}

// isPoolerError reports whether a statement was not executed because the driver and the session have different sets of
// prepared statements.
func isPoolerError(err error) bool {
	state := sqlState(err)
	return state == invalidStatementName || state == duplicatePreparedStatement
}

// queryRow runs a read-only query that has one argument and returns one row.
func (p *postgres) queryRow(ctx context.Context, query string, arg any, columns ...any) error {
	return p.inTransaction(ctx, func(t *transaction) error {
		return forEachRow(ctx, t, query, []any{arg}, func(result *sql.Rows) error { return result.Scan(columns...) })
	})
}

// execSingleMessage sends statements in one message, which the server executes as a transaction and commits without
// another round trip. A stall of this process therefore cannot extend their locks.
func (p *postgres) execSingleMessage(ctx context.Context, statements string) (sql.Result, error) {
	return p.db.ExecContext(ctx, `SET TRANSACTION ISOLATION LEVEL READ COMMITTED;`+statements)
}
