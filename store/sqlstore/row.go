package sqlstore

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"slices"
	"time"
)

// scanPageSize is the number of rows that Scan reads per query.
const scanPageSize = 256

// row is a key's row during an update.
type row struct {
	id      []byte // SHA-256 of the key, because a long key does not fit in an index entry
	key     string
	value   []byte // empty if the key is absent or deleted
	expires int64  // Unix microseconds
	changed bool   // change returned a record for it

	// PostgreSQL only.
	exists  bool
	version int64
}

// newRows returns an absent row for each key.
func newRows(keys []string) []row {
	rows := make([]row, len(keys))
	for i, key := range keys {
		id := sha256.Sum256([]byte(key))
		rows[i] = row{id: id[:], key: key}
	}
	return rows
}

// indexByID maps each row's id to its index in rows.
func indexByID(rows []row) map[string]int {
	index := make(map[string]int, len(rows))
	for i, row := range rows {
		index[string(row.id)] = i
	}
	return index
}

// applyChange calls change with the values of rows, copies the returned records into rows, and reports whether there
// were any. now is in Unix microseconds.
func applyChange(rows []row, now int64, change changeFunc) (bool, error) {
	values := make([][]byte, len(rows))
	for i, row := range rows {
		if len(row.value) > 0 && row.expires > now {
			values[i] = row.value
		}
	}
	records := change(time.UnixMicro(now), values)
	for _, record := range records {
		i := slices.IndexFunc(rows, func(r row) bool { return r.key == record.Key })
		if i < 0 {
			return false, errors.New("change returned a record whose Key is not in keys")
		}
		rows[i].value, rows[i].expires, rows[i].changed = record.Value, now, true
		if len(record.Value) > 0 {
			roundedUp := record.Expires.Add(time.Microsecond - 1).UnixMicro()
			rows[i].expires = max(now, roundedUp)
		}
	}
	return len(records) > 0, nil
}

// scanRow holds the columns that Scan reads.
type scanRow struct {
	id   []byte
	key  string
	live bool
}

// querier is a pool, a connection or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// forEachRow runs a query, and calls scan for each row of its result.
func forEachRow(ctx context.Context, q querier, query string, args []any, scan func(*sql.Rows) error) error {
	result, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = result.Close() }()
	for result.Next() {
		if err := scan(result); err != nil {
			return err
		}
	}
	return result.Err()
}

// queryPage runs a query whose columns are the fields of scanRow.
func queryPage(ctx context.Context, q querier, query string, args ...any) ([]scanRow, error) {
	var page []scanRow
	err := forEachRow(ctx, q, query, args, func(result *sql.Rows) error {
		var row scanRow
		err := result.Scan(&row.id, &row.key, &row.live)
		page = append(page, row)
		return err
	})
	return page, err
}
