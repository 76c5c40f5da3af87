package sqltest

import (
	"crypto/sha256"
	"database/sql"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store/sqlstore"
)

func TestConstructors_RejectInvalidArguments(t *testing.T) {
	db := newSQLite(t).open(t)
	for _, constructor := range []func(*sql.DB, string) (*sqlstore.Store, error){sqlstore.Postgres, sqlstore.SQLite} {
		for _, name := range []string{"", "1st", "rate-limits", "a b", `a"b`, "a;", "a\n", "a.", "a.b.c", strings.Repeat("a", 56)} {
			if _, err := constructor(db, name); err == nil || !strings.Contains(err.Error(), "bad table name") {
				t.Errorf("table %q: error = %v, want bad table name", name, err)
			}
		}
		if _, err := constructor(nil, "limits"); err == nil {
			t.Error("nil db: got no error, want one")
		}
	}
}

// The table is a storage format: rows that are written as documented must always be readable.
func TestSchema_MatchesDocsAndReadsDocumentedRows(t *testing.T) {
	t.Parallel()
	docs, err := os.ReadFile("../../docs/stores.md")
	requireNoError(t, err)
	onBothDatabases(t, func(t *testing.T, d database) {
		s := d.store(t, "rate_limits")
		if !strings.Contains(string(docs), s.Schema()) {
			t.Errorf("docs/stores.md does not contain this schema:\n%s", s.Schema())
		}
		d.exec(t, s.Schema())
		insert := "INSERT INTO rate_limits (id, key, value, expires, version) VALUES ($1, $2, $3, $4, 7)"
		if d.driver == "sqlite" {
			insert = "INSERT INTO rate_limits (id, key, value, expires) VALUES (?, ?, ?, ?)"
		}
		for key, ttl := range map[string]time.Duration{"live": time.Hour, "expired": -time.Hour} {
			id := sha256.Sum256([]byte(key))
			_, err := d.open(t).Exec(insert, id[:], []byte(key), []byte("1"), time.Now().Add(ttl).UnixMicro())
			requireNoError(t, err)
		}
		assertFirstCall(t, s, "live", false)
		assertFirstCall(t, s, "expired", true)
	})
}

func TestUpdate_RecreatesDroppedTable(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, d database) {
		s := d.store(t, "limits")
		assertFirstCall(t, s, "k", true)
		db := d.open(t)
		testserver.WaitUntil(t, waitTimeout, "DROP TABLE succeeds", func() bool {
			_, err := db.Exec("DROP TABLE limits")
			return err == nil
		})
		assertFirstCall(t, s, "k", true)
	})
}
