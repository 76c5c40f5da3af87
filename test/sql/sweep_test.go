package sqltest

import (
	"database/sql"
	"encoding/binary"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store"
)

// putBatch saves store.MaxKeys new keys in one update.
func putBatch(t *testing.T, s store.Store, batch int, ttl time.Duration) {
	keys := make([]string, store.MaxKeys)
	for i := range keys {
		keys[i] = fmt.Sprintf("%d:%03d", batch, i)
	}
	assert.ErrorIs(t, s.Update(t.Context(), keys, func(now time.Time, _ [][]byte) (records []store.Record) {
		for _, key := range keys {
			records = append(records, store.Record{Key: key, Value: []byte("1"), Expires: now.Add(ttl)})
		}
		return records
	}), nil)
}

func TestSweep_RemovesExpiredRowsWhenIdle(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, d database) {
		s, db := d.store(t, "limits"), d.open(t)
		assertFirstCall(t, s, "kept", true)
		for batch := range 20 {
			putBatch(t, s, batch, time.Duration(batch)*130*time.Millisecond) // the last batches expire after the sweeps that updates trigger
		}
		testserver.WaitUntil(t, waitTimeout, "only the unexpired row remains", func() bool {
			time.Sleep(100 * time.Millisecond) // the wait takes seconds, and the query competes for SQLite's lock
			var rows int
			err := db.QueryRow("SELECT count(*) FROM limits").Scan(&rows)
			return err == nil && rows == 1
		})
		assertFirstCall(t, s, "kept", false)
	})
}

// backlogFixture is an SQLite store whose table has many expired rows, as when the keys of a monthly quota expire
// together.
type backlogFixture struct {
	store.Store
	db   *sql.DB
	path string
}

// newBacklogFixture inserts the expired rows and makes one call, which starts the sweeper.
func newBacklogFixture(t *testing.T, rows int) backlogFixture {
	d := newSQLite(t)
	db := d.open(t)
	db.SetMaxOpenConns(1) // so that countExpiredRows never finds the file locked
	s := d.newStoreWithPool(t, db, "limits")
	assert.For(t).Must(db.Exec(s.Schema()))
	assert.For(t).Must(db.Exec(`WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
		INSERT INTO limits SELECT randomblob(32), x'00', x'00', 0 FROM numbers`, rows))
	assertFirstCall(t, s, "kept", true)
	return backlogFixture{s, db, d.source}
}

func (b backlogFixture) countExpiredRows(t *testing.T) (rows int) {
	requireNoError(t, b.db.QueryRow("SELECT count(*) FROM limits WHERE expires = 0").Scan(&rows))
	return rows
}

// Every call of every process waits for the sweep batch in progress.
func TestSweep_SQLiteDeletesInSmallBatches(t *testing.T) {
	t.Parallel()
	const batchCount, rowsPerBatch = 8, 128
	b := newBacklogFixture(t, batchCount*rowsPerBatch)
	testserver.WaitUntil(t, waitTimeout, "all expired rows are deleted", func() bool { return b.countExpiredRows(t) == 0 })
	const commitCounterOffset = 24 // in SQLite's file format
	contents := assert.For(t).Must(os.ReadFile(b.path))
	if len(contents) < commitCounterOffset+4 {
		t.Fatalf("file size = %d bytes, want a complete SQLite header", len(contents))
	}
	commits := binary.BigEndian.Uint32(contents[commitCounterOffset:])
	if commits < batchCount {
		t.Errorf("file change counter = %d, want at least %d commits", commits, batchCount)
	}
}

// The updates are queued together, so the sweeper rarely acquires the lock between them.
func TestSweep_SQLiteMatchesInsertRate(t *testing.T) {
	const batches = 16
	b := newBacklogFixture(t, batches*store.MaxKeys)
	testserver.WaitUntil(t, waitTimeout, "the sweep starts", func() bool { return b.countExpiredRows(t) < batches*store.MaxKeys })
	limitertest.RunParallel(batches, func(batch int) bool {
		putBatch(t, b, batch, time.Hour)
		return true
	})
	assert.Equal(t, "expired rows", b.countExpiredRows(t), 0)
}
