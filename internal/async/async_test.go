package async_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestRun_ReturnsResultAndError(t *testing.T) {
	n, err := async.Run(t.Context(), func() (int, error) { return 7, io.EOF })
	assert.Equal(t, "result", n, 7)
	assert.ErrorIs(t, err, io.EOF)
}

func TestWait_ContextEndsFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		assert.ErrorIs(t, async.Wait(ctx, func() { <-t.Context().Done() }), context.DeadlineExceeded)
		assert.Equal(t, "elapsed", time.Since(start), time.Second)
	})
}

func TestRunWithTimeout_FunctionOutlastsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, completed := time.Now(), make(chan bool)
		_, ok := async.RunWithTimeout(t.Context(), time.Second, func(ctx context.Context) bool {
			completed <- async.Sleep(ctx, 2*time.Second)
			return true
		})
		assert.Equal(t, "ok", ok, false)
		assert.Equal(t, "elapsed", time.Since(start), time.Second)
		assert.Equal(t, "the function completed", <-completed, true)
	})
}
