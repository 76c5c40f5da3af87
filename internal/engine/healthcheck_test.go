package engine_test

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestCheckStore_UnresponsiveStore(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		assert.ErrorIs(t, f.CheckStore(t.Context()), nil)
		f.backend.replyDelay.Store(int64(time.Hour))
		err := f.CheckStore(t.Context())
		assert.ErrorIs(t, err, batcher.ErrUnavailable)
		assert.ErrorContains(t, err, "timed out after 3s")
	})
}
