package faultinjection_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestMiddleware_AppliesPolicyDuringOutageAndRecovers(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	replicas := []*ratelimiter.RateLimiter{openLimiter(t, server.URL(), withLongTimeout), openLimiter(t, server.URL(), withLongTimeout)}
	getStatuses := func(rl *ratelimiter.RateLimiter, policy ratelimiter.StorageErrorPolicy, n int) (got []int) {
		middleware, err := ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
			Limiter: rl, Limit: 3, Window: window, OnStoreError: &policy,
			KeyFunc: func(*http.Request) string { return policy.String() },
		})
		requireNoError(t, err)
		handler := middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		for range n {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			got = append(got, w.Code)
		}
		return got
	}

	server.Kill()
	for policy, want := range map[ratelimiter.StorageErrorPolicy][]int{
		fallback:   {200, 200, 200, 429, 429},
		failOpen:   {200, 200, 200, 200, 200},
		failClosed: {503, 503, 503, 503, 503},
	} {
		for _, rl := range replicas {
			if got := getStatuses(rl, policy, 5); !slices.Equal(got, want) {
				t.Errorf("%v during the outage: statuses = %v, want %v", policy, got, want)
			}
		}
	}

	server.Restart()
	awaitStore(t, replicas[0])
	awaitStore(t, replicas[1])
	for _, policy := range policies {
		got := append(getStatuses(replicas[0], policy, 2), getStatuses(replicas[1], policy, 2)...)
		if want := []int{200, 200, 200, 429}; !slices.Equal(got, want) {
			t.Errorf("%v on two replicas after recovery: statuses = %v, want %v", policy, got, want)
		}
	}
}

// limiterCase is a counter or a quota with a limit of 3, under memory fallback.
type limiterCase struct {
	allow func(ctx context.Context, key string) (ratelimiter.Result, error)
	reset func(ctx context.Context, key string) error
}

func forCounterAndQuota(t *testing.T, test func(*testing.T, *testserver.Server, limiterCase)) {
	t.Run("counter", func(t *testing.T) {
		server := testserver.Start(t)
		rl := openLimiter(t, server.URL(), withLongTimeout)
		test(t, server, limiterCase{reset: rl.Reset, allow: func(ctx context.Context, key string) (ratelimiter.Result, error) {
			return rl.AllowWithPolicy(ctx, key, 3, window, fallback)
		}})
	})
	t.Run("quota", func(t *testing.T) {
		server := testserver.Start(t)
		quota := newQuota(t, openLimiter(t, server.URL(), withLongTimeout), "login", 3, fallback)
		test(t, server, limiterCase{allow: quota.Allow, reset: quota.Reset})
	})
}

func (l limiterCase) assertAdmitted(t *testing.T, key string, want int) {
	t.Helper()
	got := 0
	for range 5 {
		res, err := l.allow(t.Context(), key)
		if requireNoError(t, err); res.Allowed {
			got++
		}
	}
	if got != want {
		t.Fatalf("%s: %d of 5 calls were admitted, want %d", key, got, want)
	}
}

func TestMemoryFallback_DeniedKeyStaysDenied(t *testing.T) {
	t.Parallel()
	forCounterAndQuota(t, func(t *testing.T, server *testserver.Server, l limiterCase) {
		l.assertAdmitted(t, "denied", 3)
		server.Kill()
		l.assertAdmitted(t, "denied", 0)
		l.assertAdmitted(t, "new", 3)
	})
}

func TestReset_ClearsLocalStateDuringOutage(t *testing.T) {
	t.Parallel()
	forCounterAndQuota(t, func(t *testing.T, server *testserver.Server, l limiterCase) {
		l.assertAdmitted(t, "denied before", 3)
		server.Kill()
		l.assertAdmitted(t, "denied during", 3)
		for _, key := range []string{"denied before", "denied during"} {
			if err := l.reset(t.Context(), key); !errors.Is(err, ratelimiter.ErrStoreUnavailable) {
				t.Errorf("Reset = %v, want ErrStoreUnavailable", err)
			}
			l.assertAdmitted(t, key, 3)
		}
	})
}

func TestWait_FullTableSleepsAndHonorsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sleeps := 0
		rl := openLimiter(t, "memory://", ratelimiter.WithMemoryMaxEntries(1), ratelimiter.WithWaitDelayFunc(
			func(_ context.Context, _ string, base, _ time.Duration) (time.Duration, error) {
				sleeps++
				return base, nil
			}))
		start := time.Now()
		requireNoError(t, rl.Wait(t.Context(), "existing", 1, time.Minute))

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		err := rl.Wait(ctx, "new", 1, time.Minute)
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != 10*time.Second || sleeps < 10 || sleeps > 11 {
			t.Errorf("Wait = %v after %v and %d sleeps; want its deadline after 10s and a sleep for each second", err, time.Since(start), sleeps)
		}
		if err := rl.Wait(t.Context(), "new", 1, time.Minute); err != nil || time.Since(start) != time.Minute {
			t.Errorf("Wait = %v after %v; want success when the existing key expires, after 1m", err, time.Since(start))
		}
	})
}
