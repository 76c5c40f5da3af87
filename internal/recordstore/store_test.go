package recordstore_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/store"
)

const timeout = 500 * time.Millisecond

type (
	changeFunc = func(time.Time, [][]byte) []store.Record
	updateFunc func(ctx context.Context, keys []string, change changeFunc) error
)

func (f updateFunc) Update(ctx context.Context, keys []string, change changeFunc) error {
	return f(ctx, keys, change)
}

func openLimiter(t *testing.T, s store.Store, opts ...ratelimiter.Option) *ratelimiter.RateLimiter {
	return limitertest.Open(t, "", append(opts, ratelimiter.WithStore(s), ratelimiter.WithStoreTimeout(timeout))...)
}

func newHourlyQuota(t testing.TB, rl *ratelimiter.RateLimiter, limit int64) *ratelimiter.Quota {
	return limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, limit))
}

func TestUpdate_FailureIsStoreError(t *testing.T) {
	for name, c := range map[string]struct {
		failUpdate func(change changeFunc, outageEnded <-chan struct{}) error
		cause      string
	}{
		"error":             {func(changeFunc, <-chan struct{}) error { return errors.New("disk full") }, "disk full"},
		"context error":     {func(changeFunc, <-chan struct{}) error { return context.Canceled }, "canceled"},
		"panic":             {func(changeFunc, <-chan struct{}) error { panic("nil map") }, "nil map"},
		"Goexit":            {func(changeFunc, <-chan struct{}) error { runtime.Goexit(); return nil }, "unavailable"},
		"change not called": {func(changeFunc, <-chan struct{}) error { return nil }, "did not call change"},
		"too few values":    {func(change changeFunc, _ <-chan struct{}) error { change(time.Now(), nil); return nil }, "one value for each key"},
		"context ignored":   {func(_ changeFunc, outageEnded <-chan struct{}) error { <-outageEnded; return errors.New("late") }, "unavailable"},
		"failed commit": {func(change changeFunc, _ <-chan struct{}) error {
			change(time.Now(), make([][]byte, 1))
			return errors.New("commit failed")
		}, "commit failed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var failing atomic.Bool
				records, outageEnded := mapstore.New(), make(chan struct{})
				rl := openLimiter(t, updateFunc(func(ctx context.Context, keys []string, change changeFunc) error {
					if failing.Load() {
						return c.failUpdate(change, outageEnded)
					}
					return records.Update(ctx, keys, change)
				}))
				limitertest.AssertDecisions(t, limitertest.Counter(rl, 2), "k", "+")

				failing.Store(true)
				start := time.Now()
				_, err := rl.Allow(t.Context(), "k", 2, time.Hour)
				assert.ErrorIs(t, err, ratelimiter.ErrStoreUnavailable)
				assert.ErrorContains(t, err, c.cause)
				assert.Equal(t, "within the timeout", time.Since(start) <= timeout, true)
				limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 2, ratelimiter.StorageFailOpen), "k", "+++")
				limitertest.AssertDecisions(t, limitertest.CounterWith(rl, 2, ratelimiter.StorageMemoryFallback), "k", "++-")
				assert.ErrorIs(t, rl.Health(t.Context()), ratelimiter.ErrStoreUnavailable)

				failing.Store(false)
				close(outageEnded)
				time.Sleep(2 * timeout)
				limitertest.AssertDecisions(t, limitertest.Counter(rl, 2), "k", "+-")
			})
		})
	}
}

func TestUpdate_BlockedCallsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var blockedCalls atomic.Int64
		released := make(chan struct{})
		defer close(released)
		rl := openLimiter(t, updateFunc(func(context.Context, []string, changeFunc) error {
			blockedCalls.Add(1)
			<-released
			return errors.New("late")
		}), ratelimiter.WithStartDegraded(true))
		for range 1000 {
			limitertest.AssertDecisions(t, limitertest.Counter(rl, 2), "k", "!")
			time.Sleep(time.Second)
		}
		assert.Equal(t, "blocked Update calls", blockedCalls.Load(), 256)
		assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
	})
}

// The first call of change reads an empty store, as if another replica wrote just after the read.
func TestUpdate_OnlyLastChangeCallApplies(t *testing.T) {
	records := mapstore.New()
	rl := limitertest.Open(t, "", ratelimiter.WithStore(updateFunc(func(ctx context.Context, keys []string, change changeFunc) error {
		change(time.Now(), make([][]byte, len(keys)))
		return records.Update(ctx, keys, change)
	})))
	q := newHourlyQuota(t, rl, 5)
	for name, attempt := range map[string]limitertest.Attempt{
		"counter": limitertest.Counter(rl, 5),
		"quota":   q.Allow,
		"transaction": func(ctx context.Context, key string) (ratelimiter.Result, error) {
			r, err := ratelimiter.Reserve(ctx, ratelimiter.Charge{Quota: q, Key: key + "2", N: 1}, ratelimiter.Charge{Quota: q, Key: key, N: 1})
			return r.Result, err
		},
	} {
		assert.Equal(t, name, limitertest.RunParallel(20, func(int) bool { return assert.For(t).Must(attempt(t.Context(), name)).Allowed }), 5)
	}
	assert.Equal(t, "used", assert.For(t).Must(q.Inspect(t.Context(), "transaction2")).Rules[0].Used, 5)
}

// newSlowStore returns a store with a latency of 1 ms, so that calls are batched. It validates the keys of each
// Update, and records the largest key count in maxKeyCount.
func newSlowStore(t *testing.T, maxKeyCount *atomic.Int64) store.Store {
	records := mapstore.New()
	return updateFunc(func(ctx context.Context, keys []string, change changeFunc) error {
		distinct := len(slices.Compact(slices.Clone(keys))) == len(keys)
		if len(keys) > store.MaxKeys || !slices.IsSorted(keys) || !distinct {
			t.Errorf("Update got %d keys (sorted: %t, distinct: %t), want at most 128 sorted, distinct keys", len(keys), slices.IsSorted(keys), distinct)
		}
		time.Sleep(time.Millisecond)
		return records.Update(ctx, keys, func(now time.Time, values [][]byte) []store.Record {
			maxKeyCount.Store(max(maxKeyCount.Load(), int64(len(keys))))
			return change(now, values)
		})
	})
}

func TestUpdate_NeverExceedsMaxKeys(t *testing.T) {
	for _, sizes := range [][]int{{1}, {64}, {1, 64, 63, 2}, {200}} {
		synctest.Test(t, func(t *testing.T) {
			var maxKeyCount atomic.Int64
			q := newHourlyQuota(t, openLimiter(t, newSlowStore(t, &maxKeyCount)), 1)
			callers := 2000 / slices.Max(sizes)
			assert.Equal(t, "allowed", limitertest.RunParallel(callers, func(caller int) bool {
				charges := make([]ratelimiter.Charge, sizes[caller%len(sizes)])
				for i := range charges {
					charges[i] = ratelimiter.Charge{Quota: q, Key: fmt.Sprint(caller, ":", i), N: 1}
				}
				r := assert.For(t).Must(ratelimiter.Reserve(t.Context(), charges...))
				return r.Allowed && r.Cancel(t.Context()) == nil
			}), callers)
			if slices.Max(sizes) <= 64 && maxKeyCount.Load() <= 64 {
				t.Errorf("charge counts %v: the largest Update had %d keys, want more than 64", sizes, maxKeyCount.Load())
			}
		})
	}
}

func TestUpdate_KeysOver64KiBAreDistinct(t *testing.T) {
	const maxKeyLength = 64 << 10 // with the prefix, the stored key is longer
	rl := limitertest.Open(t, "", ratelimiter.WithStore(mapstore.New()), ratelimiter.WithMaxKeyLength(maxKeyLength))
	for _, attempt := range []limitertest.Attempt{limitertest.Counter(rl, 1), newHourlyQuota(t, rl, 1).Allow} {
		for _, last := range []string{"a", "b"} {
			limitertest.AssertDecisions(t, attempt, strings.Repeat("k", maxKeyLength-1)+last, "+-")
		}
	}
}

func TestUpdate_CorruptValueFailsOnlyItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlowStore(t, new(atomic.Int64))
		var corruptWrites atomic.Bool
		rl := openLimiter(t, updateFunc(func(ctx context.Context, keys []string, change changeFunc) error {
			return s.Update(ctx, keys, func(now time.Time, values [][]byte) []store.Record {
				if records := change(now, values); !corruptWrites.Load() {
					return records
				}
				return []store.Record{{Key: keys[0], Value: []byte("corrupt"), Expires: now.Add(time.Hour)}}
			})
		}))
		q := assert.For(t).Must(rl.NewQuota("q", limitertest.PerHour(1, ratelimiter.StorageFailOpen)))
		for _, c := range []struct {
			attempt limitertest.Attempt
			reset   func(context.Context, string) error
		}{{limitertest.CounterWith(rl, 1, ratelimiter.StorageFailOpen), rl.Reset}, {q.Allow, q.Reset}} {
			corruptWrites.Store(true)
			assert.For(t).Must(c.attempt(t.Context(), "bad"))
			corruptWrites.Store(false)
			limitertest.RunParallel(100, func(i int) bool {
				if i%2 == 0 {
					limitertest.AssertDecisions(t, c.attempt, "bad", "!!")
				} else {
					limitertest.AssertDecisions(t, c.attempt, fmt.Sprint(i), "+-")
				}
				return true
			})
			assert.ErrorIs(t, c.reset(t.Context(), "bad"), nil)
			limitertest.AssertDecisions(t, c.attempt, "bad", "+-")
		}

		corruptWrites.Store(true)
		assert.For(t).Must(q.Allow(t.Context(), "bad"))
		corruptWrites.Store(false)
		r, err := ratelimiter.Reserve(t.Context(), ratelimiter.Charge{Quota: q, Key: "good", N: 1}, ratelimiter.Charge{Quota: q, Key: "bad", N: 1})
		assert.Equal(t, "a transaction with the corrupt key is rejected with an error", !r.Allowed && err != nil, true)
		limitertest.AssertDecisions(t, q.Allow, "good", "+-")
	})
}
