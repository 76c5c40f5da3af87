package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestWatchEviction_WarnsOnceAndFollowsChanges(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		f.backend.evictionPolicy.Store("allkeys-lru")
		f.WatchEviction(t.Context(), true)
		assert.Equal(t, "eviction risk", f.EvictionRisk(), true)
		synctest.Sleep(time.Minute)
		assert.Equal(t, "warnings", f.logs.Count("level=WARN"), 1)
		f.backend.evictionPolicy.Store("")
		synctest.Sleep(time.Minute)
		assert.Equal(t, "eviction risk after the change", f.EvictionRisk(), false)
	})
}
