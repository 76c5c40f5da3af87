package batcher_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

const shortRTT = time.Millisecond

// assertBatches starts calls while the in-flight list is full, and checks how they are batched.
func assertBatches(f *fixture, want string, start func() []<-chan outcome) (outcomes []outcome) {
	f.t.Helper()
	f.setDelay(shortRTT)
	f.fillInFlight()
	for _, done := range start() {
		outcomes = append(outcomes, <-done)
	}
	assert.Equal(f.t, "batches", fmt.Sprint(f.sent()[baseInFlight:]), want)
	return outcomes
}

func TestBatch_SingleCallIsSentImmediately(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.setDelay(shortRTT)
		for want := int64(1); want <= 3; want++ {
			o := <-f.start("k")
			assert.Equal(f.t, "count", o.Result.Count, want)
			assert.Equal(f.t, "time", o.elapsed, shortRTT)
		}
	})
}

func TestBatch_EqualCallsMerge(t *testing.T) {
	withFixture(t, func(f *fixture) {
		outcomes := assertBatches(f, "[[3 2]]", func() []<-chan outcome {
			return []<-chan outcome{f.start("a"), f.start("b"), f.start("a"), f.start("a"), f.start("b")}
		})
		for i, want := range []int64{1, 1, 2, 3, 2} {
			assert.Equal(f.t, "count", outcomes[i].Result.Count, want)
			assert.Equal(f.t, "time", outcomes[i].elapsed, 2*shortRTT)
		}
	})
}

func TestBatch_DifferentOpsAndTransactionsDoNotMerge(t *testing.T) {
	withFixture(t, func(f *fixture) {
		ctx := context.Background()
		assertBatches(f, "[[2 1 1 1]]", func() []<-chan outcome {
			return []<-chan outcome{f.start("a"), f.startCall(ctx, 2, "a"), f.startCall(ctx, 1, "a", "b"), f.startCall(ctx, 1, "a", "b"), f.start("a")}
		})
		assert.Equal(f.t, "operations on b", f.count("b"), 2)
	})
}

func TestBatch_WeightLimit(t *testing.T) {
	withFixture(t, func(f *fixture) {
		half := func(key string) <-chan outcome { return f.startCall(context.Background(), batcher.MaxWeight/2, key) }
		assertBatches(f, "[[1 3] [1 1]]", func() []<-chan outcome {
			return []<-chan outcome{half("a"), half("b"), half("b"), half("b"), half("c"), half("d")}
		})
	})
}

func TestBatch_CallAboveWeightLimit(t *testing.T) {
	withFixture(t, func(f *fixture) {
		assert.Equal(f.t, "count", (<-f.startCall(context.Background(), batcher.MaxWeight, "a", "b", "c")).Result.Count, 1)
	})
}

func TestBatch_CanceledCallIsNotSent(t *testing.T) {
	withFixture(t, func(f *fixture) {
		ctx, cancel := context.WithTimeout(context.Background(), shortRTT/2)
		defer cancel()
		canceled := assertBatches(f, "[[1]]", func() []<-chan outcome { return []<-chan outcome{f.startCall(ctx, 1, "canceled"), f.start("waiting")} })[0]
		assert.ErrorIs(f.t, canceled.Err, context.DeadlineExceeded)
		assert.Equal(f.t, "in doubt", canceled.InDoubt || canceled.pending != nil, false)
		assert.Equal(f.t, "count", f.count("canceled"), 0)
	})
}

func TestPendingReply_DeliveredOnce(t *testing.T) {
	for name, registerAfter := range map[string]time.Duration{"registered before the reply": 0, "registered after the reply": 2 * shortRTT} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.setDelay(shortRTT)
				ctx, cancel := context.WithTimeout(context.Background(), shortRTT/2)
				defer cancel()
				o := <-f.startCall(ctx, 1, "k")
				assert.ErrorIs(f.t, o.Err, context.DeadlineExceeded)
				assert.Equal(f.t, "in doubt", o.InDoubt, true)

				time.Sleep(registerAfter)
				counts := make(chan int64, 2)
				o.pending.OnReply(func(items []batcher.Item) { counts <- items[0].Result.Count })
				<-f.start("k") // a later call must not reuse its memory
				assert.Equal(f.t, "late count", <-counts, 1)
				time.Sleep(timeout)
				assert.Equal(f.t, "further replies", len(counts), 0)
			})
		})
	}
}
