package ratelimiter_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func TestMemory_AdmitsExactlyMaxEntriesAndEvictsNoLiveKey(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		attempts := []limitertest.Attempt{
			limitertest.Counter(rl, 1), limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 1)).Allow,
		}
		countAllowedKeys := func(prefix string) int {
			return limitertest.RunParallel(500, func(i int) bool {
				return assert.For(t).Must(attempts[i%2](t.Context(), fmt.Sprint(prefix, i))).Allowed
			})
		}
		assert.Equal(t, "keys allowed", countAllowedKeys("a"), 100)
		assert.Equal(t, "new keys allowed in a full table", countAllowedKeys("b"), 0)
		assert.Equal(t, "existing keys allowed again", countAllowedKeys("a"), 0)
		time.Sleep(time.Hour)
		assert.Equal(t, "new keys allowed after expiry", countAllowedKeys("b"), 100)
	}, ratelimiter.WithMemoryMaxEntries(100))
}

func TestMemory_FullTableDeniesNewKeyUntilEntryExpires(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 2), "old", "+")
		time.Sleep(20 * time.Minute)
		assert.Equal(t, "result", assert.For(t).Must(rl.Allow(t.Context(), "new", 2, time.Second)),
			ratelimiter.Result{Limit: 2, Reason: ratelimiter.MemoryFull, RetryAfter: 40 * time.Minute, ResetIn: 40 * time.Minute})
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 2), "old", "+-")
		q := limitertest.NewQuota(t, rl, "q", limitertest.LoginRule)
		assert.ErrorContains(t, q.Block(t.Context(), "new", time.Hour), "memory_max_entries")

		start := time.Now()
		assert.ErrorIs(t, q.Wait(t.Context(), "new"), nil)
		assert.Equal(t, "wait duration", time.Since(start), 40*time.Minute)
	}, ratelimiter.WithMemoryMaxEntries(1))
}

func TestMemory_FullTableAllowPolicyDoesNotCountNewKey(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "old", "+")
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "new", "+++")
		limitertest.AssertDecisions(t, limitertest.NewQuota(t, rl, "q", limitertest.Hourly(ratelimiter.TokenBucket, 1)).Allow, "new", "+++")
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "old", "-")
		assert.ErrorIs(t, rl.Reset(t.Context(), "old"), nil)
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "new", "+-")
	}, ratelimiter.WithMemoryMaxEntries(1), ratelimiter.WithMemoryMapFullPolicy("allow"))
}

func TestMemory_PerCallMaxEntriesAndFullPolicy(t *testing.T) {
	t.Parallel()
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "a", "+")
		limitertest.AssertDecisions(t, newFallbackCounter(rl, 1, ratelimiter.MemoryFallbackConfig{MaxEntries: 1}), "b", "-")
		allowWhenFull := ratelimiter.MemoryFallbackConfig{MaxEntries: 1, WhenMapFull: ratelimiter.MapFullAllow}
		limitertest.AssertDecisions(t, newFallbackCounter(rl, 1, allowWhenFull), "b", "++")
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "b", "+-")
		limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "c", "-")
		limitertest.AssertDecisions(t, newFallbackCounter(rl, 1, ratelimiter.MemoryFallbackConfig{MaxEntries: 3}), "c", "+-")
		for _, bad := range []ratelimiter.MemoryFallbackConfig{{MaxEntries: -1}, {Limit: -1}, {Window: 60}, {WhenMapFull: 3}} {
			assert.ErrorContains(t, assert.ErrorOf(newFallbackCounter(rl, 1, bad)(t.Context(), "a")), "MemoryFallbackConfig")
		}
	}, ratelimiter.WithMemoryMaxEntries(2))
}

func TestMemory_FullTableIsLoggedAtStartPeriodicallyAndAtRecovery(t *testing.T) {
	t.Parallel()
	const fullMessage, recoveryMessage = `msg="the memory table is full"`, `msg="the memory table has room again"`
	var logs limitertest.LogRecorder
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		assert.For(t).Must(rl.Allow(t.Context(), "old", 1, 100*time.Second))
		for range 90 {
			limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "new", "--")
			time.Sleep(time.Second)
		}
		assert.Equal(t, "recovery log lines while the table is full", logs.Count(recoveryMessage), 0)
		time.Sleep(time.Hour)
		assert.Equal(t, "error log lines", logs.Count("level=ERROR "+fullMessage), 1)
		assert.Equal(t, "periodic warning log lines", logs.Count("level=WARN "+fullMessage), 3)
		assert.Equal(t, "recovery log lines", logs.Count(recoveryMessage+" calls=180"), 1)
	}, ratelimiter.WithMemoryMaxEntries(1), ratelimiter.WithLogger(logs.Logger()))
}

// Some routers return strings that alias a reused buffer.
func TestMemory_CopiesKey(t *testing.T) {
	t.Parallel()
	rl := limitertest.Open(t, "memory://")
	buffer := []byte("user1")
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), unsafe.String(&buffer[0], len(buffer)), "+")
	copy(buffer, "user3")
	limitertest.AssertDecisions(t, limitertest.Counter(rl, 1), "user1", "-")
}

// Not parallel: measures the allocations of the process.
func TestMemory_NoAllocationsForExistingKey(t *testing.T) {
	rl := limitertest.Open(t, "memory://")
	attempts := map[string]limitertest.Attempt{
		"Allow":           limitertest.Counter(rl, 300),
		"AllowWithPolicy": limitertest.CounterWith(rl, 300, ratelimiter.StorageMemoryFallback),
	}
	for _, a := range limitertest.Algorithms {
		attempts[a.String()] = limitertest.NewQuota(t, rl, a.String(), limitertest.Hourly(a, 300)).Allow
	}
	for name, attempt := range attempts {
		key := strings.Repeat(name, 5)
		for _, allowed := range []bool{true, false} {
			// AllocsPerRun rounds down, which ignores the occasional growth of a sliding log.
			allocations := testing.AllocsPerRun(299, func() {
				if assert.For(t).Must(attempt(t.Context(), key)).Allowed != allowed {
					t.Fatalf("%s: Allowed = %v, want %v", name, !allowed, allowed)
				}
			})
			assert.Equal(t, name+": allocations", allocations, 0)
		}
	}
}

func TestMemory_QuotaThatFillsTableLeavesCapacityForOtherLimits(t *testing.T) {
	runOnEachDeployment(t, func(t *testing.T, d *deployment) {
		const entries = 200
		rl := d.openReplica(ratelimiter.WithMemoryMaxEntries(entries))
		login, byIP := newLoginQuota(t, rl, ratelimiter.StorageMemoryFallback), assert.For(t).Must(rl.LimitByIP(1, time.Hour))
		d.runDuringOutage(func() {
			assert.Equal(t, "allowed logins", countKeys("user", 2*entries, func(key string) bool {
				return assert.For(t).Must(login.Allow(t.Context(), key)).Allowed
			}), entries)
			for i := range entries / 10 {
				address := fmt.Sprint("192.0.2.", i)
				assert.Equal(t, address, serveFromAddress(byIP, address), http.StatusOK)
				assert.Equal(t, address+" again", serveFromAddress(byIP, address), http.StatusTooManyRequests)
			}
			assert.Equal(t, "allowed beyond the overflow capacity", serveFromAddress(byIP, "198.51.100.1") == http.StatusOK, false)
		})
	})
}
