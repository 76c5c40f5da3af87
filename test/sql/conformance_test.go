package sqltest

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/test/conformance"
)

// withoutFsync returns d with SQLite's fsync disabled, as PostgreSQL's is in testserver. Locking and journaling are
// unchanged. It is for suites that commit thousands of transactions and do not test durability.
func (d database) withoutFsync() database {
	if d.driver == "sqlite" {
		d.source += "?_pragma=synchronous(OFF)"
	}
	return d
}

func TestConformance_SQL(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, d database) {
		d = d.withoutFsync()
		t.Run("real clock", func(t *testing.T) {
			conformance.Run(t, conformance.NewStoreBackend(d.replicas(t, "real_clock")))
		})
		t.Run("fake clock", func(t *testing.T) {
			conformance.Run(t, conformance.NewFakeClockStoreBackend(d.replicas(t, "fake_clock")))
		})
	})
}
