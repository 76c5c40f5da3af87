package sqltest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store"
	"github.com/ratelimiter/ratelimiter/store/sqlstore"
	"github.com/ratelimiter/ratelimiter/store/storetest"
)

// replicas distributes updates round-robin over several stores on one table. A single store would serialize them, and
// no conflict would occur in the database.
type replicas struct {
	store.Scanner
	stores []*sqlstore.Store
	calls  atomic.Int64
}

func (r *replicas) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) []store.Record) error {
	return r.stores[int(r.calls.Add(1))%len(r.stores)].Update(ctx, keys, change)
}

func (d database) replicas(t *testing.T, table string) *replicas {
	stores := []*sqlstore.Store{d.store(t, table), d.store(t, table), d.store(t, table)}
	return &replicas{Scanner: stores[0], stores: stores}
}

func runContractSuite(t *testing.T, d database, prefix string) {
	tableCount := 0
	storetest.Run(t, func(t *testing.T) store.Store {
		tableCount++
		return d.replicas(t, fmt.Sprint(prefix, tableCount))
	})
}

func TestPostgres_Contract(t *testing.T) {
	t.Parallel()
	url := testserver.StartPostgres(t).URL()
	for name, option := range map[string]string{
		"Default":        "",
		"Serializable":   "&default_transaction_isolation=serializable",
		"Unprepared":     "&default_query_exec_mode=exec",
		"SimpleProtocol": "&default_query_exec_mode=simple_protocol",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runContractSuite(t, newPostgres(url+option), "public."+name)
		})
	}
}

// A pooler in transaction mode may assign a connection to a session that lacks the driver's prepared statements.
func TestPostgres_ContractWhenSessionsChange(t *testing.T) {
	t.Parallel()
	d, tableCount := startPostgres(t), 0
	storetest.Run(t, func(t *testing.T) store.Store {
		tableCount++
		db := d.open(t)
		db.SetMaxOpenConns(1)
		s := d.newStoreWithPool(t, db, fmt.Sprint("limits", tableCount))
		for range 3 {
			requireNoError(t, s.Update(t.Context(), []string{"k"}, func(time.Time, [][]byte) []store.Record { return nil }))
			_, err := db.Exec("DEALLOCATE ALL")
			requireNoError(t, err)
		}
		t.Cleanup(func() {
			var leakedCount int
			requireNoError(t, db.QueryRow("SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE '%*/'").Scan(&leakedCount))
			if leakedCount > 0 {
				t.Errorf("%d prepared statements remain, want 0", leakedCount)
			}
		})
		return s
	})
}

func TestSQLite_Contract(t *testing.T) {
	t.Parallel()
	runContractSuite(t, newSQLite(t), "limits")
}
