package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

const sqliteSchema = `CREATE TABLE IF NOT EXISTS {table} (
    id      BLOB    PRIMARY KEY,
    key     BLOB    NOT NULL,
    value   BLOB    NOT NULL,
    expires INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS {index} ON {table} (expires);
`

// SQLite returns a store backed by a table in an SQLite file. It does no I/O: the table is created on first use, if it
// does not exist. The file needs no pragmas, and the store sets none. An in-memory database is rejected on first use.
//
// The store uses this machine's clock, and one of db's connections at a time.
func SQLite(db *sql.DB, table string) (*Store, error) {
	name, err := validateArguments(db, table)
	if err != nil {
		return nil, err
	}
	if strings.Contains(table, ".") || strings.HasPrefix(strings.ToLower(table), "sqlite_") {
		return nil, errcontext.Errorf("sqlstore", "bad table name %q: on SQLite it must not contain a dot or start with sqlite_", table)
	}
	return newStore(table, &sqlite{name: name, file: sqliteFile{db: db, mutex: make(semaphore, 1)}}), nil
}

type sqlite struct {
	name tableName
	file sqliteFile
	// hasBacklog is true if the last sweep batch left expired rows. It is accessed only in the file's transactions,
	// which are serialized.
	hasBacklog bool
}

func (s *sqlite) schema() string { return s.name.expand(sqliteSchema) }

func (s *sqlite) prepare(ctx context.Context) error {
	return s.file.write(ctx, func(ctx context.Context, conn *sql.Conn) error {
		var path string
		if err := conn.QueryRowContext(ctx, `SELECT file FROM pragma_database_list WHERE name = 'main'`).Scan(&path); err != nil {
			return err
		}
		if path == "" {
			return errors.New(`database is temporary or in memory, so its records are lost when a connection closes: open a file, or use the limiter's "memory://"`)
		}
		_, err := conn.ExecContext(ctx, s.schema())
		return err
	})
}

func (s *sqlite) isMissingTable(err error) bool {
	return strings.Contains(err.Error(), "no such table")
}

func (s *sqlite) update(ctx context.Context, keys []string, change changeFunc) error {
	return s.file.write(ctx, func(ctx context.Context, conn *sql.Conn) error {
		rows := newRows(keys)
		if err := s.load(ctx, conn, rows); err != nil {
			return err
		}
		if _, err := applyChange(rows, time.Now().UnixMicro(), change); err != nil {
			return err
		}
		return s.save(ctx, conn, rows)
	})
}

func (s *sqlite) load(ctx context.Context, conn *sql.Conn, rows []row) error {
	ids := make([]any, len(rows))
	for i, row := range rows {
		ids[i] = row.id
	}
	index := indexByID(rows)
	query := `SELECT id, value, expires FROM ` + s.name.table + ` WHERE id IN (` + repeatWithCommas("?", len(ids)) + `)`
	return forEachRow(ctx, conn, query, ids, func(result *sql.Rows) error {
		var id, value []byte
		var expires int64
		if err := result.Scan(&id, &value, &expires); err != nil {
			return err
		}
		row := &rows[index[string(id)]]
		row.value, row.expires = value, expires
		return nil
	})
}

// save writes the changed rows. A deleted key is written as an empty, expired row, which the sweeper removes.
func (s *sqlite) save(ctx context.Context, conn *sql.Conn, rows []row) error {
	const placeholders = `(?, coalesce(?, x''), coalesce(?, x''), ?)` // a driver may send an empty slice as NULL
	var args []any
	count := 0
	for _, row := range rows {
		if row.changed {
			args = append(args, row.id, []byte(row.key), row.value, row.expires)
			count++
		}
	}
	if count == 0 {
		return nil
	}
	_, err := conn.ExecContext(ctx, `INSERT INTO `+s.name.table+` (id, key, value, expires) VALUES `+repeatWithCommas(placeholders, count)+
		` ON CONFLICT (id) DO UPDATE SET value = excluded.value, expires = excluded.expires`, args...)
	if err != nil {
		return err
	}
	return s.assistSweep(ctx, conn, count)
}

// repeatWithCommas returns n copies of item, separated by commas.
func repeatWithCommas(item string, n int) string { return item + strings.Repeat(", "+item, n-1) }

func (s *sqlite) readPage(ctx context.Context, after []byte) (page []scanRow, err error) {
	query := s.name.expand(`SELECT id, key, length(value) > 0 AND expires > ? FROM {table} WHERE id > ? ORDER BY id LIMIT ?`)
	err = s.file.read(ctx, func(ctx context.Context, conn *sql.Conn) error {
		page, err = queryPage(ctx, conn, query, time.Now().UnixMicro(), after, scanPageSize)
		return err
	})
	return page, err
}
