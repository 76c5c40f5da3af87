package batcher_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// syncBackend is a backend that always has a synchronous client.
type syncBackend struct {
	*backend
	syncCalls  atomic.Int64
	lastClient atomic.Pointer[syncClient]
}

func (s *syncBackend) SyncClient() batcher.SyncClient {
	s.syncCalls.Add(1)
	ctx, abort := context.WithCancel(context.Background())
	client := &syncClient{backend: s.backend, ctx: ctx, abort: abort}
	s.lastClient.Store(client)
	return client
}

type syncClient struct {
	backend *backend
	ctx     context.Context
	abort   context.CancelFunc
}

func (c *syncClient) Abort() { c.abort() }

func (c *syncClient) Exchange(groups []batcher.MergedCalls) error {
	var delay time.Duration
	c.backend.locked(func() {
		c.backend.apply(groups)
		delay = c.backend.delay
	})
	if !async.Sleep(c.ctx, delay) {
		groups[0].Fail(errBackend, true)
		return errBackend
	}
	return nil
}

func withSyncBackend(t *testing.T, test func(*fixture, *syncBackend)) {
	s := new(syncBackend)
	withWrappedBackend(t, func(b *backend) batcher.Backend {
		s.backend = b
		return s
	}, func(f *fixture) { test(f, s) })
}

func cancelAfter(d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(d, cancel)
	return ctx
}

func TestSyncClient_UsedOnlyOnIdleQueue(t *testing.T) {
	withSyncBackend(t, func(f *fixture, s *syncBackend) {
		f.setDelay(shortRTT)
		first, second := f.start("k"), f.start("k")
		assert.Equal(f.t, "counts", [2]int64{(<-first).Result.Count, (<-second).Result.Count}, [2]int64{1, 2})
		assert.Equal(f.t, "synchronous calls", s.syncCalls.Load(), 1)
		assert.Equal(f.t, "batches", len(f.sent()), 1)
	})
}

func TestSyncClient_NotUsedWhenLateReplyIsNeeded(t *testing.T) {
	newRules := func(r algo.Rule) *algo.RuleSet { return &algo.RuleSet{Rules: []algo.Rule{r}} }
	for name, tc := range map[string]struct {
		op        algo.Op
		syncCalls int64
	}{
		"window":      {algo.Op{Rules: newRules(algo.Rule{})}, 1},
		"lockout":     {algo.Op{Rules: newRules(algo.Rule{Lockout: 1})}, 0},
		"concurrency": {algo.Op{Rules: newRules(algo.Rule{Algorithm: algo.Concurrency})}, 0},
		"prefetch":    {algo.Op{Kind: algo.Prefetch, Rules: newRules(algo.Rule{})}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			withSyncBackend(t, func(f *fixture, s *syncBackend) {
				f.batcher.Do(f.t.Context(), []batcher.Item{{Key: "other"}, {Key: "k", Op: tc.op}})
				assert.Equal(f.t, "synchronous calls", s.syncCalls.Load(), tc.syncCalls)
				assert.Equal(f.t, "count", f.count("k"), 1)
			})
		})
	}
}

func TestSyncClient_LightLoadIsNotBatched(t *testing.T) {
	const lightLoad = 16
	withSyncBackend(t, func(f *fixture, _ *syncBackend) {
		f.setDelay(shortRTT)
		<-f.start("k") // the queue measures the round-trip time
		var calls []<-chan outcome
		for range lightLoad + 1 {
			calls = append(calls, f.start("k"))
		}
		for _, call := range calls[:lightLoad] {
			assert.Equal(f.t, "time", (<-call).elapsed, shortRTT)
		}
		assert.Equal(f.t, "time of one more call", (<-calls[lightLoad]).elapsed, 2*shortRTT)
	})
}

func TestSyncClient_EarlierDeadlineUsesBatchedPath(t *testing.T) {
	withSyncBackend(t, func(f *fixture, s *syncBackend) {
		f.setDelay(2 * shortRTT)
		ctx, cancel := context.WithTimeout(context.Background(), shortRTT)
		defer cancel()
		o := <-f.startCall(ctx, 1, "k")
		assert.ErrorIs(f.t, o.Err, context.DeadlineExceeded)
		assert.Equal(f.t, "time", o.elapsed, shortRTT)
		assert.Equal(f.t, "synchronous calls", s.syncCalls.Load(), 0)
		counts := make(chan int64, 1)
		o.pending.OnReply(func(items []batcher.Item) { counts <- items[0].Result.Count })
		assert.Equal(f.t, "late count", <-counts, 1)
	})
}

func TestSyncClient_CanceledCallerReceivesTimelyReply(t *testing.T) {
	withSyncBackend(t, func(f *fixture, _ *syncBackend) {
		f.setDelay(2 * shortRTT)
		o := <-f.startCall(cancelAfter(shortRTT), 1, "k")
		assert.ErrorIs(f.t, o.Err, nil)
		assert.Equal(f.t, "count", o.Result.Count, 1)
	})
}

func TestSyncClient_CanceledCallerOnUnresponsiveServer(t *testing.T) {
	withSyncBackend(t, func(f *fixture, _ *syncBackend) {
		f.setDelay(unresponsiveDelay)
		o := <-f.startCall(cancelAfter(shortRTT), 1, "k")
		assert.ErrorIs(f.t, o.Err, context.Canceled)
		assert.Equal(f.t, "exceeded the timeout", o.elapsed > timeout, false)
	})
}

func TestSyncClient_CanceledCallerOnResetConnection(t *testing.T) {
	withSyncBackend(t, func(f *fixture, s *syncBackend) {
		f.setDelay(unresponsiveDelay)
		time.AfterFunc(2*shortRTT, func() { s.lastClient.Load().Abort() })
		o := <-f.startCall(cancelAfter(shortRTT), 1, "k")
		assert.ErrorIs(f.t, o.Err, context.Canceled)
		assert.Equal(f.t, "in doubt", o.InDoubt, true)
	})
}

func TestSyncClient_CanceledCallersInBatchDoNotAffectOthers(t *testing.T) {
	withSyncBackend(t, func(f *fixture, _ *syncBackend) {
		f.setDelay(shortRTT)
		f.fillInFlight()
		unsent, sent, waiting := f.startCall(cancelAfter(shortRTT/2), 1, "k"), f.startCall(cancelAfter(shortRTT*3/2), 1, "k"), f.start("k")

		assert.Equal(f.t, "the unsent call has a pending reply", (<-unsent).pending != nil, false)
		canceled, counts := <-sent, make(chan int64, 1)
		assert.ErrorIs(f.t, canceled.Err, context.Canceled)
		canceled.pending.OnReply(func(items []batcher.Item) { counts <- items[0].Result.Count })
		assert.Equal(f.t, "counts", [3]int64{<-counts, (<-waiting).Result.Count, f.count("k")}, [3]int64{1, 2, 2})
	})
}

func TestSyncClient_UnresponsiveServerTimesOut(t *testing.T) {
	withSyncBackend(t, func(f *fixture, _ *syncBackend) {
		f.setDelay(unresponsiveDelay)
		unbatched, batched := f.start("k"), f.start("k")
		for _, o := range []outcome{<-unbatched, <-batched} {
			assert.ErrorIs(f.t, o.Err, batcher.ErrUnavailable)
			assert.Equal(f.t, "exceeded the timeout", o.elapsed > timeout, false)
		}
		assert.Equal(f.t, "breaker open", f.batcher.BreakerOpen(), true)
	})
}

func TestSyncClient_TimeoutOnResponsiveServerIsOverload(t *testing.T) {
	withSyncBackend(t, func(f *fixture, _ *syncBackend) {
		f.setDelay(unresponsiveDelay)
		unbatched := f.start("lost")
		f.setDelay(shortRTT)
		time.Sleep(timeout / 2)
		assert.ErrorIs(f.t, (<-f.start("k")).Err, nil)
		assert.ErrorIs(f.t, (<-unbatched).Err, batcher.ErrOverloaded)
		assert.Equal(f.t, "failing", f.batcher.Failing(), false)
	})
}

func TestSyncClient_AbortedByClose(t *testing.T) {
	withSyncBackend(t, func(f *fixture, _ *syncBackend) {
		f.setDelay(unresponsiveDelay)
		unbatched, batched := f.start("k"), f.start("k")
		f.batcher.Close(cancelAfter(shortRTT))
		for _, o := range []outcome{<-unbatched, <-batched} {
			assert.ErrorIs(f.t, o.Err, batcher.ErrClosed)
			assert.Equal(f.t, "time", o.elapsed, shortRTT)
		}
	})
}
