package sqltest

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/test/model"
)

func TestTraces_SQLMatchesModel(t *testing.T) {
	t.Parallel()
	const seedCount = 6
	onBothDatabases(t, func(t *testing.T, d database) {
		t.Log(model.Run(t, 0, seedCount, model.NewStoreImplementation(t, d.withoutFsync().store(t, "traces"))))
	})
}
