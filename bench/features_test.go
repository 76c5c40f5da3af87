package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

type operation func(ctx context.Context, key string) error

func newQuota(tb testing.TB, rl *ratelimiter.RateLimiter, rules ...ratelimiter.Rule) *ratelimiter.Quota {
	return assert.For(tb).Must(rl.NewQuota("q", newFailClosedConfig(rules...)))
}

func checkAllowed(res ratelimiter.Result, err error) error {
	if err == nil && !res.Allowed {
		return errors.New("call denied below the limit")
	}
	return err
}

func newAllowSetup(rules ...ratelimiter.Rule) func(testing.TB, *ratelimiter.RateLimiter) operation {
	return func(tb testing.TB, rl *ratelimiter.RateLimiter) operation {
		q := newQuota(tb, rl, rules...)
		return func(ctx context.Context, key string) error { return checkAllowed(q.Allow(ctx, key)) }
	}
}

func newRule(a ratelimiter.Algorithm, window time.Duration) ratelimiter.Rule {
	return ratelimiter.Rule{Algorithm: a, Limit: 1_000_000, Window: window}
}

const (
	fixedWindow   = ratelimiter.FixedWindow
	slidingWindow = ratelimiter.SlidingWindow
	slidingLog    = ratelimiter.SlidingLog
	tokenBucket   = ratelimiter.TokenBucket
	day           = 24 * time.Hour
)

var features = []struct {
	name  string
	keys  int
	setUp func(testing.TB, *ratelimiter.RateLimiter) operation
}{
	{"Allow", 10_000, func(_ testing.TB, rl *ratelimiter.RateLimiter) operation {
		return func(ctx context.Context, key string) error {
			return checkAllowed(rl.Allow(ctx, key, highLimit, window))
		}
	}},
	{"fixed window", 10_000, newAllowSetup(newRule(fixedWindow, day))},
	{"sliding window", 10_000, newAllowSetup(newRule(slidingWindow, day))},
	{"token bucket", 10_000, newAllowSetup(newRule(tokenBucket, 300*day))},
	{"sliding log of 10", 10_000, func(tb testing.TB, rl *ratelimiter.RateLimiter) operation {
		q := newQuota(tb, rl, ratelimiter.Rule{Algorithm: slidingLog, Limit: 10, Window: 100 * time.Millisecond})
		return func(ctx context.Context, key string) error { _, err := q.Allow(ctx, key); return err }
	}},
	{"full sliding log", 16, setUpFullLog},
	{"eight rules", 10_000, newAllowSetup(
		newRule(fixedWindow, time.Minute), newRule(fixedWindow, time.Hour), newRule(fixedWindow, day), newRule(slidingWindow, time.Minute),
		newRule(slidingWindow, time.Hour), newRule(slidingWindow, day), newRule(tokenBucket, day), newRule(tokenBucket, 300*day))},
	{"Peek", 10_000, func(_ testing.TB, rl *ratelimiter.RateLimiter) operation {
		return func(ctx context.Context, key string) error { _, err := rl.Peek(ctx, key); return err }
	}},
	{"Allow and Reset", 10_000, func(_ testing.TB, rl *ratelimiter.RateLimiter) operation {
		return func(ctx context.Context, key string) error {
			return errors.Join(checkAllowed(rl.Allow(ctx, key, highLimit, window)), rl.Reset(ctx, key))
		}
	}},
	{"Reserve and Settle", 10_000, func(tb testing.TB, rl *ratelimiter.RateLimiter) operation {
		q := newQuota(tb, rl, newRule(tokenBucket, 300*day))
		return func(ctx context.Context, key string) error {
			r, err := ratelimiter.Reserve(ctx, ratelimiter.Charge{Quota: q, Key: key, N: 10})
			return errors.Join(checkAllowed(r.Result, err), r.Settle(ctx, 3))
		}
	}},
	{"Wait", 10_000, func(_ testing.TB, rl *ratelimiter.RateLimiter) operation {
		return func(ctx context.Context, key string) error { return rl.Wait(ctx, key, highLimit, window) }
	}},
	{"new-key churn", 1_000_000, func(_ testing.TB, rl *ratelimiter.RateLimiter) operation {
		return func(ctx context.Context, key string) error {
			return checkAllowed(rl.Allow(ctx, key, highLimit, 10*time.Millisecond))
		}
	}},
}

// setUpFullLog fills the 1,000-entry sliding logs of 16 keys almost to the limit, and returns an operation that
// reserves and cancels one more entry.
func setUpFullLog(tb testing.TB, rl *ratelimiter.RateLimiter) operation {
	q := newQuota(tb, rl, ratelimiter.Rule{Algorithm: slidingLog, Limit: 1000, Window: window})
	for range 980 {
		for k := range 16 {
			assert.For(tb).Must(q.Allow(context.Background(), shortKey(k)))
		}
		time.Sleep(time.Millisecond)
	}
	return func(ctx context.Context, key string) error {
		r, err := ratelimiter.Reserve(ctx, ratelimiter.Charge{Quota: q, Key: key, N: 1})
		return errors.Join(err, r.Cancel(ctx))
	}
}

func runCallers(b *testing.B, callers int, keys []string, op operation) {
	var next atomic.Int64
	var wg sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	for range callers {
		wg.Go(func() {
			for i := next.Add(1); i <= int64(b.N); i = next.Add(1) {
				if err := op(context.Background(), keys[i*7919%int64(len(keys))]); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}

// BenchmarkFeatures measures the operations that have no baseline, with 1 caller in memory and 256 callers on Valkey.
func BenchmarkFeatures(b *testing.B) {
	for _, f := range features {
		b.Run(f.name, func(b *testing.B) {
			keys := makeKeys(f.keys, shortKey)
			local, shared := f.setUp(b, openLimiter(b, "memory://")), f.setUp(b, openLimiter(b, testserver.Start(b).URL()))
			b.Run("memory", func(b *testing.B) { runCallers(b, 1, keys, local) })
			b.Run("Valkey", func(b *testing.B) { runCallers(b, 256, keys, shared) })
		})
	}
}

func BenchmarkFullTable(b *testing.B) {
	rl := openLimiter(b, "memory://", ratelimiter.WithMemoryMaxEntries(100_000))
	for i := range 100_000 {
		assert.For(b).Must(rl.Allow(b.Context(), strconv.Itoa(i), 1, window))
	}
	runCallers(b, 1, makeKeys(10_000, shortKey), func(ctx context.Context, key string) error {
		if res, err := rl.Allow(ctx, key, 1, window); err != nil || res.Reason != ratelimiter.MemoryFull {
			return errors.Join(err, fmt.Errorf("new key in a full table: got reason %q, want MemoryFull", res.Reason))
		}
		return nil
	})
}

func BenchmarkKeyHasher(b *testing.B) {
	h := assert.For(b).Must(ratelimiter.NewKeyHasher("a secret for benchmarks"))
	b.ReportAllocs()
	for b.Loop() {
		h.Hash("user@example.com")
	}
}

func BenchmarkClientIPKey(b *testing.B) {
	key := assert.For(b).Must(openLimiter(b, "memory://").ClientIPKey(ratelimiter.ClientIPConfig{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}))
	for _, c := range []struct{ name, peer, header string }{
		{"IPv4", "203.0.113.9:5001", ""},
		{"IPv6", "[2001:db8:1:2:3:4:5:6]:5001", ""},
		{"two proxies", "10.0.0.1:5001", "203.0.113.9, 10.0.0.2"},
		{"1 MiB header", "10.0.0.1:5001", strings.Repeat("192.0.2.1, ", 1<<20/11) + "203.0.113.9, 10.0.0.2"},
	} {
		r := &http.Request{RemoteAddr: c.peer, Header: http.Header{}}
		if c.header != "" {
			r.Header.Set("X-Forwarded-For", c.header)
		}
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				key(r)
			}
		})
	}
}
