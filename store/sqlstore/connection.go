package sqlstore

import (
	"database/sql"
	"database/sql/driver"
)

// discardConn closes the underlying connection, which Close would return to the pool.
//
// A connection that has rejected a write may continue to reject writes after a new connection would succeed. On
// PostgreSQL it may be connected to a former primary, or have started under a read-only setting. On SQLite its file
// may have been write-protected when it was opened, or replaced since.
func discardConn(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}
