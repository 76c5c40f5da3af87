package ratelimiter_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

const permitWindow = 30 * time.Second

// permitReplica is a replica whose quota "streams" has one permit.
type permitReplica struct {
	*ratelimiter.Quota
	rl     *ratelimiter.RateLimiter
	faulty *faultyStore
}

// acquire reserves a permit for the key "k". It ignores the error, which leaves Allowed false.
func (p permitReplica) acquire(t *testing.T) *ratelimiter.Reservation {
	r, _ := ratelimiter.Reserve(t.Context(), ratelimiter.Charge{Quota: p.Quota, Key: "k", N: 1})
	return r
}

func assertPermitsInUse(t *testing.T, q *ratelimiter.Quota, when string, want int64) {
	t.Helper()
	assert.Equal(t, "permits in use "+when, inspectUsed(t, q, "k"), want)
}

// runWithTwoPermitReplicas runs test under synctest, which fails if a goroutine leaks. The replicas share a map store,
// each through its own faultyStore.
func runWithTwoPermitReplicas(t *testing.T, policy ratelimiter.StorageErrorPolicy, test func(t *testing.T, a, b permitReplica)) {
	synctest.Test(t, func(t *testing.T) {
		shared := mapstore.New()
		openReplica := func() permitReplica {
			faulty := newFaultyStore(shared)
			rl := limitertest.Open(t, "", ratelimiter.WithStore(faulty), ratelimiter.WithStoreTimeout(time.Second))
			limitertest.ReloadQuota(t, rl, "streams",
				ratelimiter.QuotaEntry{OnStoreError: policy, Rules: []ratelimiter.Rule{newOnePermitRule(permitWindow)}})
			return permitReplica{assert.For(t).Must(rl.Quota("streams")), rl, faulty}
		}
		test(t, openReplica(), openReplica())
	})
}

func TestReservePermit_RenewedBeyondWindow(t *testing.T) {
	t.Parallel()
	runStream := func(t *testing.T, a, b permitReplica) {
		r := a.acquire(t)
		for range 200 {
			time.Sleep(permitWindow / 7)
			assert.Equal(t, "second acquisition allowed", b.acquire(t).Allowed, false)
		}
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		assertPermitsInUse(t, b.Quota, "after release", 0)
		time.Sleep(permitWindow / 2)
		assertPermitsInUse(t, b.Quota, "half a window after release", 0)
	}
	runWithTwoPermitReplicas(t, ratelimiter.StorageFailClosed, runStream)
	limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		replica := permitReplica{Quota: limitertest.NewQuota(t, rl, "streams", newOnePermitRule(permitWindow))}
		runStream(t, replica, replica)
	})
}

// Not parallel: runtime.GC would have to scan the heap of every running test.
func TestReservePermit_ExpiresAfterReservationIsGarbageCollected(t *testing.T) {
	runWithTwoPermitReplicas(t, ratelimiter.StorageFailClosed, func(t *testing.T, a, b permitReplica) {
		r := a.acquire(t)
		time.Sleep(3 * permitWindow)
		runtime.GC()
		time.Sleep(3 * permitWindow)
		assertPermitsInUse(t, b.Quota, "while the reservation is reachable", 1)
		runtime.KeepAlive(r)
		synctest.Wait() // a renewal in progress would keep the reservation reachable during this collection
		runtime.GC()
		time.Sleep(permitWindow)
		assertPermitsInUse(t, b.Quota, "after the reservation is collected", 0)
	})
}

func TestReservePermit_SurvivesWindowChange(t *testing.T) {
	t.Parallel()
	runWithTwoPermitReplicas(t, ratelimiter.StorageFailClosed, func(t *testing.T, a, b permitReplica) {
		r := a.acquire(t)
		for _, window := range []time.Duration{time.Second, time.Hour, time.Second} {
			for _, replica := range []permitReplica{b, a} {
				limitertest.ReloadQuota(t, replica.rl, "streams",
					ratelimiter.QuotaEntry{OnStoreError: ratelimiter.StorageFailClosed, Rules: []ratelimiter.Rule{newOnePermitRule(window)}})
				for range 100 {
					time.Sleep(700 * time.Millisecond)
					assert.Equal(t, "second acquisition allowed", b.acquire(t).Allowed, false)
				}
			}
		}
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		assertPermitsInUse(t, b.Quota, "after release", 0)
	})
}

func TestReservePermit_AcquiredDuringOutageIsStoredAfterRecovery(t *testing.T) {
	t.Parallel()
	for policy, admitted := range map[ratelimiter.StorageErrorPolicy]int64{
		ratelimiter.StorageFailOpen: 2, ratelimiter.StorageMemoryFallback: 1, ratelimiter.StorageFailClosed: 0,
	} {
		runWithTwoPermitReplicas(t, policy, func(t *testing.T, a, b permitReplica) {
			other := b.acquire(t)
			a.faulty.failing.Store(true)
			first := a.acquire(t)
			time.Sleep(3 * permitWindow)
			second := a.acquire(t)
			assert.Equal(t, fmt.Sprint(policy, ": allowed"), [2]bool{first.Allowed, second.Allowed}, [2]bool{admitted > 0, admitted > 1})

			a.faulty.failing.Store(false)
			time.Sleep(permitWindow / 3)
			assertPermitsInUse(t, b.Quota, "after the outage", 1+admitted)
			assert.ErrorIs(t, errors.Join(first.Cancel(t.Context()), second.Cancel(t.Context()), other.Cancel(t.Context())), nil)
			assertPermitsInUse(t, b.Quota, "after release", 0)

			a.faulty.failing.Store(true)
			assert.Equal(t, "allowed in the next outage", a.acquire(t).Allowed, admitted > 0)
		})
	}
}

func TestReservePermit_AcquiredBeforeOutageCountsInFallback(t *testing.T) {
	t.Parallel()
	runWithTwoPermitReplicas(t, ratelimiter.StorageMemoryFallback, func(t *testing.T, a, _ permitReplica) {
		r := a.acquire(t)
		a.faulty.failing.Store(true)
		time.Sleep(permitWindow / 2)
		assert.Equal(t, "second acquisition allowed", a.acquire(t).Allowed, false)
		_ = r.Cancel(t.Context()) // fails during the outage
		assert.Equal(t, "acquisition allowed after release", a.acquire(t).Allowed, true)
	})
}

func TestReservePermit_ReleasedDuringOutageIsAvailableAfterRecovery(t *testing.T) {
	t.Parallel()
	for _, policy := range limitertest.Policies {
		runWithTwoPermitReplicas(t, policy, func(t *testing.T, a, b permitReplica) {
			r := a.acquire(t)
			a.faulty.failing.Store(true)
			_ = r.Cancel(t.Context()) // fails during the outage
			time.Sleep(time.Second)
			a.faulty.failing.Store(false)
			time.Sleep(permitWindow / 3)
			assertPermitsInUse(t, b.Quota, fmt.Sprint("under ", policy), 0)
		})
	}
}

func TestReservePermit_LateRenewalDoesNotUndoRelease(t *testing.T) {
	t.Parallel()
	runWithTwoPermitReplicas(t, ratelimiter.StorageFailClosed, func(t *testing.T, a, b permitReplica) {
		r := a.acquire(t)
		a.faulty.requestDelay.Store(int64(5 * time.Second))
		time.Sleep(permitWindow/3 + time.Millisecond)
		a.faulty.requestDelay.Store(0)
		_ = r.Cancel(t.Context()) // fails if the timeout has opened the breaker
		time.Sleep(permitWindow / 3)
		assertPermitsInUse(t, b.Quota, "after the renewal and the release", 0)
	})
}

func TestReservePermit_ReleasedIfAcquisitionTimesOut(t *testing.T) {
	t.Parallel()
	for _, policy := range limitertest.Policies {
		runWithTwoPermitReplicas(t, policy, func(t *testing.T, a, b permitReplica) {
			a.faulty.requestDelay.Store(int64(5 * time.Second))
			r := a.acquire(t)
			a.faulty.requestDelay.Store(0)
			_ = r.Cancel(t.Context()) // fails if the timeout has opened the breaker
			time.Sleep(permitWindow / 3)
			assertPermitsInUse(t, b.Quota, fmt.Sprint("under ", policy), 0)
		})
	}
}

// Not parallel: goleak lists the goroutines of the process.
func TestReservePermit_ShutdownReleasesItAndLeaksNoGoroutine(t *testing.T) {
	server := testserver.Start(t)
	observer := limitertest.NewQuota(t, limitertest.Open(t, server.URL()), "streams", newOnePermitRule(time.Hour))
	for _, withOutage := range []bool{false, true} {
		proxy := testserver.StartProxy(t, server.Addr())
		before := goleak.IgnoreCurrent()
		rl := limitertest.Open(t, proxy.URL())
		streams := limitertest.NewQuota(t, rl, "streams", newOnePermitRule(time.Hour))
		r := limitertest.Reserve(t, streams, "k", 1)
		waiting := limitertest.RunAsync(func() error {
			return assert.ErrorOf(ratelimiter.ReserveWait(t.Context(), ratelimiter.Charge{Quota: streams, Key: "k", N: 1}))
		})
		if withOutage {
			limitertest.StartOutage(t, server)
		}
		assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
		assert.ErrorContains(t, limitertest.Await(t, waiting), "ratelimiter")
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		testserver.WaitUntil(t, limitertest.WaitTimeout, "the goroutines exit", func() bool { return goleak.Find(before) == nil })
		if !withOutage {
			assertPermitsInUse(t, observer, "after Shutdown", 0)
		}
	}
}

func TestReservePermit_ShutdownReleasesInFlightAcquisition(t *testing.T) {
	t.Parallel()
	runWithTwoPermitReplicas(t, ratelimiter.StorageFailClosed, func(t *testing.T, a, b permitReplica) {
		a.faulty.requestDelay.Store(int64(50 * time.Millisecond))
		acquiring := limitertest.RunAsync(func() error {
			return assert.ErrorOf(ratelimiter.Reserve(t.Context(), ratelimiter.Charge{Quota: a.Quota, Key: "k", N: 1}))
		})
		synctest.Wait()
		assert.ErrorIs(t, a.rl.Shutdown(t.Context()), nil)
		assert.ErrorIs(t, limitertest.Await(t, acquiring), nil)
		assertPermitsInUse(t, b.Quota, "after Shutdown", 0)
	})
}

func TestReservePermit_ExpiresAfterProcessIsKilled(t *testing.T) {
	const window, urlVariable = 2 * time.Second, "RATELIMITER_TEST_CHILD_URL"
	if url := os.Getenv(urlVariable); url != "" {
		r := limitertest.Reserve(t, limitertest.NewQuota(t, limitertest.Open(t, url), "streams", newOnePermitRule(window)), "k", 1)
		fmt.Println(r.Allowed)
		_, _ = io.Copy(io.Discard, os.Stdin) // blocks until this process is killed or its parent exits
		runtime.KeepAlive(r)
		return
	}
	t.Parallel()
	url := newSharedDatabase(t)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), urlVariable+"="+url)
	assert.For(t).Must(child.StdinPipe())
	output := bufio.NewReader(assert.For(t).Must(child.StdoutPipe()))
	if err := child.Start(); err != nil {
		t.Fatalf("start child process: %v", err)
	}
	assert.Equal(t, "output of the child process", assert.For(t).Must(output.ReadString('\n')), "true\n")

	streams := limitertest.NewQuota(t, limitertest.Open(t, url), "streams", newOnePermitRule(window))
	time.Sleep(2 * window)
	assertPermitsInUse(t, streams, "while the child process runs", 1)
	assert.ErrorIs(t, child.Process.Kill(), nil)
	assert.ErrorContains(t, child.Wait(), "killed")
	time.Sleep(window + 50*time.Millisecond)
	testserver.WaitUntil(t, window/2, "the permit expires", func() bool {
		return assert.For(t).Must(streams.Peek(t.Context(), "k")).Allowed
	})
}

func TestReservePermit_SurvivesBlockResetAndRepeatedDenials(t *testing.T) {
	t.Parallel()
	runWithTwoPermitReplicas(t, ratelimiter.StorageFailClosed, func(t *testing.T, a, b permitReplica) {
		r := a.acquire(t)
		assert.ErrorIs(t, b.Block(t.Context(), "k", 3*permitWindow), nil)
		time.Sleep(3 * permitWindow)
		assertPermitsInUse(t, b.Quota, "after Block", 1)
		assert.ErrorIs(t, b.Reset(t.Context(), "k"), nil)
		time.Sleep(permitWindow / 2)
		for range 100 {
			assert.Equal(t, "second acquisition allowed", a.acquire(t).Allowed, false)
		}
		assert.ErrorIs(t, r.Cancel(t.Context()), nil)
		assert.Equal(t, "acquisition allowed after release", a.acquire(t).Allowed, true)
	})
}

func TestReservePermit_ReleasedAfterReloadChangesQuota(t *testing.T) {
	t.Parallel()
	entry := ratelimiter.QuotaEntry{OnStoreError: ratelimiter.StorageFailClosed, Rules: []ratelimiter.Rule{newOnePermitRule(permitWindow)}}
	off, counting := entry, entry
	off.Mode, counting.Rules = new(ratelimiter.Off), []ratelimiter.Rule{newMonthlyRule(5)}
	for name, cfg := range map[string]ratelimiter.Config{
		"off":                 {Quotas: map[string]ratelimiter.QuotaEntry{"streams": off}},
		"different algorithm": {Quotas: map[string]ratelimiter.QuotaEntry{"streams": counting}},
	} {
		runWithTwoPermitReplicas(t, ratelimiter.StorageFailClosed, func(t *testing.T, a, b permitReplica) {
			r := a.acquire(t)
			assert.ErrorIs(t, a.rl.OnConfigReload("test", &cfg), nil)
			time.Sleep(2 * permitWindow)
			assertPermitsInUse(t, b.Quota, name+", before release", 1)
			assert.ErrorIs(t, r.Settle(t.Context(), 7), nil)
			assertPermitsInUse(t, b.Quota, name+", after release", 0)
		})
	}
}

func TestReservePermit_ReleaseOnUnresponsiveStoreTakesTwoTimeoutsAtMost(t *testing.T) {
	t.Parallel()
	runWithTwoPermitReplicas(t, ratelimiter.StorageFailClosed, func(t *testing.T, a, _ permitReplica) {
		var charges []ratelimiter.Charge
		for i := range 10 {
			charges = append(charges, ratelimiter.Charge{Quota: a.Quota, Key: fmt.Sprint(i), N: 1})
		}
		r := assert.For(t).Must(ratelimiter.Reserve(t.Context(), charges...))
		a.faulty.requestDelay.Store(int64(5 * time.Second))
		time.Sleep(permitWindow/3 + time.Millisecond)
		start := time.Now()
		assert.ErrorContains(t, r.Cancel(t.Context()), "ratelimiter")
		if elapsed := time.Since(start); elapsed > 2500*time.Millisecond {
			t.Errorf("Cancel took %v with a store timeout of 1s, want at most 2.5s", elapsed)
		}
		a.faulty.requestDelay.Store(0)
		time.Sleep(permitWindow)
	})
}

func TestReserveWait_WaitsForPermitUntilReleaseOrDeadline(t *testing.T) {
	t.Parallel()
	runWithTwoPermitReplicas(t, ratelimiter.StorageFailClosed, func(t *testing.T, a, b permitReplica) {
		held, start := a.acquire(t), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		charge := ratelimiter.Charge{Quota: b.Quota, Key: "k", N: 1}
		r, err := ratelimiter.ReserveWait(ctx, charge)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, "allowed", r.Allowed, false)
		assert.Equal(t, "wait duration", time.Since(start), 500*time.Millisecond)

		waiting := startWaiter(func() error { return assert.ErrorOf(ratelimiter.ReserveWait(t.Context(), charge)) })
		time.Sleep(2 * permitWindow)
		assert.ErrorIs(t, held.Cancel(t.Context()), nil)
		if elapsed := measureDuration(t, func() error { return <-waiting }); elapsed > 200*time.Millisecond {
			t.Errorf("acquired the permit %v after another replica released it, want at most 200ms", elapsed)
		}
	})
}
