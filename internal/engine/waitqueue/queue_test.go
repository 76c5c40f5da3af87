package waitqueue

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// requireSignals drains each waiter's Ready channel, and fails unless exactly the waiters at the indexes in want were
// signaled.
func requireSignals(t *testing.T, waiters []*Waiter, want ...int) {
	t.Helper()
	var got []int
	for i, w := range waiters {
		select {
		case <-w.Ready:
			got = append(got, i)
		default:
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("signaled waiters: got %v, want %v", got, want)
	}
}

func TestLeave_OnlyActiveWaiterSignalsNext(t *testing.T) {
	var qs Queues
	key := algo.Key{Namespace: 1, Name: "k"}
	waiters := []*Waiter{qs.Join(key, 1), qs.Join(key, 1), qs.Join(key, 1), qs.Join(key, 1)}
	requireSignals(t, waiters, 0)
	qs.Leave(waiters[1], 0)
	requireSignals(t, waiters)
	qs.Leave(waiters[0], 0)
	requireSignals(t, waiters, 2)
	qs.Leave(waiters[2], 0)
	qs.Leave(waiters[3], 0) // without receiving from Ready
	if len(qs.byKey) != 0 {
		t.Errorf("got %d queues after all waiters left, want 0", len(qs.byKey))
	}
	requireSignals(t, []*Waiter{qs.Join(key, 1)}, 0)
}

func TestLeave_OutOfOrderReplyDoesNotRaiseRemaining(t *testing.T) {
	var qs Queues
	waiters := make([]*Waiter, 8)
	for i := range waiters {
		waiters[i] = qs.Join(algo.Key{Namespace: 1, Name: "k"}, 1)
	}
	qs.Leave(waiters[0], 3)
	requireSignals(t, waiters, 0, 1, 2, 3)
	// The store replied to waiters 1, 2 and 3 in that order, and they leave in the reverse order.
	qs.Leave(waiters[3], 0)
	qs.Leave(waiters[2], 1)
	qs.Leave(waiters[1], 2)
	requireSignals(t, waiters, 4)
	qs.Leave(waiters[4], 2) // this attempt started after those replies
	requireSignals(t, waiters, 5, 6)
}

func TestWake_SignalsOnlySleepersAndNeverBlocks(t *testing.T) {
	var qs Queues
	qs.Wake(algo.Key{Namespace: 1, Name: "a"})
	qs.WakeAll()
	waiters := []*Waiter{
		qs.Join(algo.Key{Namespace: 1, Name: "a"}, 1),
		qs.Join(algo.Key{Namespace: 1, Name: "a"}, 1),
		qs.Join(algo.Key{Namespace: 1, Name: "b"}, 1),
		qs.Join(algo.Key{Namespace: 2, Name: "a"}, 1),
	}
	requireSignals(t, waiters, 0, 2, 3)
	for _, i := range []int{0, 2, 3} {
		if !qs.Denied(waiters[i]) {
			t.Fatalf("Denied(waiter %d) = false, want true for the first waiter of a queue", i)
		}
	}
	qs.Wake(algo.Key{Namespace: 1, Name: "a"})
	qs.Wake(algo.Key{Namespace: 1, Name: "a"})
	requireSignals(t, waiters, 0)
	requireSignals(t, waiters)
	qs.WakeAll()
	requireSignals(t, waiters, 0, 2, 3)
}

func TestQueues_FIFOOrderWithConcurrentCancellations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			qs           Queues
			wg           sync.WaitGroup
			served, want []int // synchronized only by the queue
		)
		for i := range 1000 {
			w, waitsForReady := qs.Join(algo.Key{}, 1), i%3 != 0
			if waitsForReady {
				want = append(want, i)
			}
			wg.Go(func() {
				defer qs.Leave(w, 0)
				if qs.Wake(algo.Key{}); waitsForReady {
					<-w.Ready
					served = append(served, i)
				}
			})
		}
		if wg.Wait(); !slices.Equal(served, want) {
			t.Errorf("served order: got %v, want %v", served, want)
		}
	})
}

func TestLeave_ActivatesWaitersCoveredByRemainingUnits(t *testing.T) {
	var qs Queues
	var waiters []*Waiter
	for _, cost := range []int64{1, 2, 2, 2, 1} {
		waiters = append(waiters, qs.Join(algo.Key{}, cost))
	}
	requireSignals(t, waiters, 0)
	qs.Leave(waiters[0], 5)
	requireSignals(t, waiters, 1, 2) // the last waiter's cost is covered too, but it must not overtake its predecessor

	// Another replica consumed the units. The earlier waiter must be the sleeper, whichever is denied first.
	if qs.Denied(waiters[1]) || qs.Denied(waiters[2]) {
		t.Fatal("Denied() = true, want false while another waiter is active or an earlier one is pending")
	}
	requireSignals(t, waiters, 1)
	if !qs.Denied(waiters[1]) {
		t.Fatal("Denied() = false, want true for the first waiter")
	}
}

func TestWake_DuringRequestIsNotLost(t *testing.T) {
	var qs Queues
	waiters := []*Waiter{qs.Join(algo.Key{}, 1)}
	requireSignals(t, waiters, 0)
	qs.Wake(algo.Key{})
	qs.Denied(waiters[0])
	requireSignals(t, waiters, 0)
}
