// Package linearizability runs concurrent callers on three limiters through the public API, and checks that some
// serial order of their calls explains every result.
package linearizability

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

const limit = 12

// Run checks rounds histories of each workload. Each call of open must return a new limiter on the same store.
func Run(t *testing.T, rounds int, open func() *ratelimiter.RateLimiter) {
	replicas := openReplicas(t, open)
	for _, w := range append([]workload{reservationWorkload}, singleKeyWorkloads...) {
		t.Run(w.name, func(t *testing.T) {
			for round := range rounds {
				if !w.checkRound(t, replicas, round) {
					t.Fatalf("history of round %d is not linearizable", round)
				}
			}
		})
	}
}

// replica is one limiter. Its windows are longer than the test, so results do not depend on time.
type replica struct {
	*ratelimiter.RateLimiter
	quotas [2]*ratelimiter.Quota
}

func openReplicas(t testing.TB, open func() *ratelimiter.RateLimiter) []replica {
	replicas := make([]replica, 3)
	for i := range replicas {
		rl := open()
		window := limitertest.Hourly(ratelimiter.FixedWindow, limit)
		bucket := ratelimiter.Rule{Algorithm: ratelimiter.TokenBucket, Limit: 1, Window: 24 * time.Hour, Burst: limit}
		replicas[i] = replica{rl, [...]*ratelimiter.Quota{
			limitertest.NewQuota(t, rl, "three rules", bucket, limitertest.Hourly(ratelimiter.SlidingLog, limit), window),
			limitertest.NewQuota(t, rl, "one rule", window),
		}}
	}
	return replicas
}

// workload defines the calls of one round.
//
// A hot denied key's cached denial may be returned after another replica's Reset or refund, and with a stale count. So
// a history has either resets and refunds or hot denied keys, never both. In the first kind a limiter makes at most 20
// calls on a key, and it takes dozens to make a key hot.
type workload struct {
	name                              string
	callersPerReplica, callsPerCaller int
	// call makes one call, chosen with the caller's rng.
	call func(ctx context.Context, c *caller) (transition, error)
}

// caller is one goroutine on one replica.
type caller struct {
	replica
	rng          *rand.Rand
	key          string            // unique to the round
	id           int               // of the call in progress, unique within the round
	reservations []heldReservation // not yet canceled
}

// transition is a call with its result. It reports whether a store in the given state, with no concurrent call, could
// have returned that result, and returns the next state.
type transition func(state) (legal bool, next state)

// state is the model of the store's contents.
type state struct {
	count int64                         // for single-key workloads
	costs [accountCount][maxCalls]uint8 // the cost of each reservation, by account and call ID
}

var model = porcupine.Model{
	Init: func() any { return state{} },
	Step: func(before, _, output any) (bool, any) { return output.(transition)(before.(state)) },
}

// checkRound runs the callers of every replica concurrently on new keys, and reports whether their history is
// linearizable.
func (w workload) checkRound(t *testing.T, replicas []replica, round int) bool {
	callers := len(replicas) * w.callersPerReplica
	history := make([]porcupine.Operation, callers*w.callsPerCaller)
	start := time.Now()
	var wg sync.WaitGroup
	for i := range callers {
		c := &caller{replica: replicas[i%len(replicas)], rng: rand.New(rand.NewPCG(uint64(round), uint64(i))), key: fmt.Sprint(w.name, round)}
		wg.Go(func() {
			for c.id = i * w.callsPerCaller; c.id < (i+1)*w.callsPerCaller; c.id++ {
				callTime := time.Since(start)
				output, err := w.call(t.Context(), c)
				history[c.id] = porcupine.Operation{ClientId: i, Call: int64(callTime), Output: output, Return: int64(time.Since(start))}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if t.Failed() {
		t.FailNow()
	}
	return porcupine.CheckOperations(model, history)
}
