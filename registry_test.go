package ratelimiter_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func TestNewQuota_RejectsDuplicateNameAndCopiesConfig(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, "memory://")
	cfg := limitertest.PerHour(1, ratelimiter.StorageFailOpen)
	q := assert.For(t).Must(rl.NewQuota("api", cfg))
	assert.Equal(t, "handle", assert.For(t).Must(rl.Quota("api")), q)
	cfg.Rules[0].Limit = 5
	assert.ErrorContains(t, assert.ErrorOf(rl.NewQuota("api", cfg)), `"api" is already defined`)
	assert.ErrorIs(t, rl.OnConfigReload("test", &ratelimiter.Config{}), nil)
	limitertest.AssertDecisions(t, q.Allow, "k", "+-")
}

// defineQuotas defines n quotas, and looks each one up.
func defineQuotas(t testing.TB, n int) *ratelimiter.RateLimiter {
	rl := assert.For(t).Must(ratelimiter.Open(context.Background(), "memory://", ratelimiter.WithLogger(limitertest.DiscardLogger)))
	for i := range n {
		name := fmt.Sprint("tenant-", i)
		limitertest.NewQuota(t, rl, name, limitertest.Hourly(ratelimiter.FixedWindow, 5))
		assert.For(t).Must(assert.For(t).Must(rl.Quota(name)).Allow(context.Background(), "k"))
	}
	return rl
}

// Not parallel: measures the allocations of the process.
func TestNewQuota_BoundedAllocationPerQuota(t *testing.T) {
	const quotaCount, maxBytesPerQuota = 20_000, 8 << 10
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	rl := defineQuotas(t, quotaCount)
	runtime.ReadMemStats(&after)
	if bytesPerQuota := (after.TotalAlloc - before.TotalAlloc) / quotaCount; bytesPerQuota > maxBytesPerQuota {
		t.Errorf("each quota allocated %d bytes, want at most %d", bytesPerQuota, maxBytesPerQuota)
	}
	assert.Equal(t, "allocations per lookup", testing.AllocsPerRun(100, func() { assert.For(t).Must(rl.Quota("tenant-7")) }), 0)
	assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
}

func BenchmarkManyQuotas(b *testing.B) {
	for _, n := range []int{200, 20_000} {
		b.Run(fmt.Sprint("define/", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_ = defineQuotas(b, n).Shutdown(b.Context())
			}
		})
		b.Run(fmt.Sprint("lookup/", n), func(b *testing.B) {
			rl := defineQuotas(b, n)
			for b.Loop() {
				assert.For(b).Must(rl.Quota("tenant-7"))
			}
			_ = rl.Shutdown(b.Context())
		})
	}
}
