package mapstore_test

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/store"
	"github.com/ratelimiter/ratelimiter/store/storetest"
)

func TestStore_Contract(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Store { return mapstore.New() })
}
