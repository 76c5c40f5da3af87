//go:build soak

package soak_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

const waitTimeout = 30 * time.Second

// newLoginQuota returns a quota that fails open and has a short window, so that only a lockout denies a key for long.
func newLoginQuota(rl *ratelimiter.RateLimiter) (*ratelimiter.Quota, error) {
	return rl.NewQuota("login", ratelimiter.QuotaConfig{
		OnStoreError: ratelimiter.StorageFailOpen,
		Rules:        []ratelimiter.Rule{{Limit: 1, Window: time.Second, Lockout: 30 * 24 * time.Hour}},
	})
}

// callLockedKey repeatedly calls a key that all replicas lock out at startup. No call may be allowed after the
// lockout.
func callLockedKey(ctx context.Context, login *ratelimiter.Quota) {
	locked := false
	for ; ctx.Err() == nil; time.Sleep(callInterval) {
		res, _ := login.Allow(context.Background(), "locked-user")
		if locked && res.Allowed {
			exitOnError(fmt.Errorf("a locked-out key was allowed: %+v", res))
		}
		locked = locked || res.Reason == ratelimiter.LockedOut
	}
	if !locked {
		exitOnError(errors.New("the key was never locked out"))
	}
}

// resetScenario is two additional replicas: one caches a user's lockout during a fault, and the other then resets it.
type resetScenario struct {
	t                                *testing.T
	cachingReplica, resettingReplica *ratelimiter.Quota
	userCount                        int
}

func newResetScenario(t *testing.T, url string) *resetScenario {
	openQuota := func() *ratelimiter.Quota {
		rl, err := ratelimiter.Open(t.Context(), url, ratelimiter.WithLogger(slog.New(slog.DiscardHandler)))
		requireNoError(t, err)
		t.Cleanup(func() { requireNoError(t, rl.Shutdown(context.Background())) })
		login, err := newLoginQuota(rl)
		requireNoError(t, err)
		return login
	}
	return &resetScenario{t: t, cachingReplica: openQuota(), resettingReplica: openQuota()}
}

func (s *resetScenario) currentUser() string { return fmt.Sprint("user", s.userCount) }

func (s *resetScenario) allow() (ratelimiter.Result, error) {
	return s.cachingReplica.Allow(s.t.Context(), s.currentUser())
}

func (s *resetScenario) lockOutNextUser() {
	s.userCount++
	testserver.WaitUntil(s.t, waitTimeout, "a user is locked out", func() bool {
		res, _ := s.allow()
		return res.Reason == ratelimiter.LockedOut
	})
}

func (s *resetScenario) assertLockedOut(faultName string) {
	if res, _ := s.allow(); res.Allowed {
		s.t.Errorf("%s: a locked-out user was allowed: %+v", faultName, res)
	}
}

// reset resets the user on resettingReplica, and checks that the next result that cachingReplica gets from the store
// is an allow.
func (s *resetScenario) reset(faultName string) {
	testserver.WaitUntil(s.t, waitTimeout, "the reset succeeds", func() bool { return s.resettingReplica.Reset(s.t.Context(), s.currentUser()) == nil })
	testserver.WaitUntil(s.t, waitTimeout, "the store replies", func() bool {
		res, err := s.cachingReplica.Peek(s.t.Context(), s.currentUser())
		fromStore := err == nil && !res.Degraded
		if fromStore && !res.Allowed {
			s.t.Errorf("%s: a user who was reset on another replica is still denied: %+v", faultName, res)
		}
		return fromStore
	})
}
