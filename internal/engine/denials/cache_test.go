package denials_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
	"weak"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine/denials"
)

const hour = 3_600_000

var rules = &algo.RuleSet{}

func consumeOp(n int64) algo.Op { return algo.Op{Rules: rules, N: n} }

func newDenial(retryAfter int64) *algo.Result {
	return &algo.Result{Reason: algo.LockedOut, Count: 5, Limit: 5, RetryAfter: retryAfter, ResetIn: retryAfter + 7}
}

func lookupKey(c *denials.Cache, key string) *denials.Lookup {
	l := c.Lookup(1, key)
	return &l
}

func recordDenial(c *denials.Cache, key string, op algo.Op, retryAfter int64) {
	lookupKey(c, key).RecordDenial(&op, newDenial(retryAfter))
}

func isDenied(c *denials.Cache, key string, op algo.Op) bool {
	return lookupKey(c, key).Denied(&op, new(algo.Result))
}

func sleepMillis(ms time.Duration) { time.Sleep(ms * time.Millisecond) }

func TestDenied_CountsDownAndExpiresNoLaterThanStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, op, first := denials.New(), consumeOp(1), newDenial(1000)
		first.FirstDenial, first.MissingTTL = true, true
		l := lookupKey(c, "k")
		sleepMillis(200) // the store may have decided at any time during the round trip
		l.RecordDenial(&op, first)

		sleepMillis(798)
		var got algo.Result
		if !lookupKey(c, "k").Denied(&op, &got) || got != *newDenial(202) {
			t.Errorf("998 ms after the request: got %+v, want %+v", got, *newDenial(202))
		}
		if sleepMillis(2); isDenied(c, "k", op) {
			t.Error("still denied 1000 ms after the request")
		}
	})
}

func TestDenied_RequiresSameKeyAndLimitsAndNoLowerCost(t *testing.T) {
	c, counterOp := denials.New(), algo.Op{Limit: 5, Window: hour, N: 1}
	recordDenial(c, "quota", consumeOp(3), hour)
	recordDenial(c, "counter", counterOp, hour)
	for _, call := range []struct {
		key  string
		op   algo.Op
		want bool
	}{
		{"quota", consumeOp(3), true},
		{"quota", consumeOp(4), true},
		{"quota", consumeOp(2), false},
		{"other", consumeOp(3), false},
		{"quota", algo.Op{Rules: &algo.RuleSet{Rules: consumeOp(3).Rules.Rules}, N: 3}, true},
		{"quota", algo.Op{Rules: &algo.RuleSet{Rules: []algo.Rule{{Limit: 7}}}, N: 3}, false},
		{"counter", counterOp, true},
		{"counter", algo.Op{Limit: 6, Window: hour, N: 1}, false},
		{"counter", algo.Op{Limit: 5, Window: 1, N: 1}, false},
	} {
		if got := isDenied(c, call.key, call.op); got != call.want {
			t.Errorf("Denied(%q, %+v) = %t, want %t", call.key, call.op, got, call.want)
		}
	}
	for namespace := uint32(2); namespace < 10_000; namespace++ {
		if l := c.Lookup(namespace, "counter"); l.Denied(&counterOp, new(algo.Result)) {
			t.Fatalf("the key is denied in namespace %d, want only namespace 1", namespace)
		}
	}
}

func TestRecordDenial_KeepsLowestCostUntilExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := denials.New()
		for _, cost := range []int64{3, 1, 2} {
			recordDenial(c, "k", consumeOp(cost), 100)
		}
		if !isDenied(c, "k", consumeOp(1)) {
			t.Error("a denial with a higher cost replaced one with a lower cost")
		}
		sleepMillis(100)
		if recordDenial(c, "k", consumeOp(2), 100); isDenied(c, "k", consumeOp(1)) || !isDenied(c, "k", consumeOp(2)) {
			t.Error("an expired denial was not replaced")
		}
	})
}

func TestRecordAllowed_RemovesOnlyEarlierDenial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := denials.New()
		concurrentCall := lookupKey(c, "k")
		sleepMillis(1)
		recordDenial(c, "k", consumeOp(1), hour)
		sleepMillis(1)
		if concurrentCall.RecordAllowed(); !isDenied(c, "k", consumeOp(1)) {
			t.Error("RecordAllowed of a concurrent call removed the denial")
		}
		if lookupKey(c, "k").RecordAllowed(); isDenied(c, "k", consumeOp(1)) {
			t.Error("RecordAllowed of a later call did not remove the denial")
		}
	})
}

func TestInvalidateAndClear_DiscardInFlightDenials(t *testing.T) {
	for name, invalidate := range map[string]func(*denials.Cache){
		"Invalidate": func(c *denials.Cache) { lookupKey(c, "k").Invalidate() },
		"Clear":      (*denials.Cache).Clear,
	} {
		c, op := denials.New(), consumeOp(1)
		for _, state := range []string{"an unknown key", "a denied key"} {
			inFlight := lookupKey(c, "k")
			invalidate(c)
			if inFlight.RecordDenial(&op, newDenial(hour)); isDenied(c, "k", op) {
				t.Errorf("%s on %s: the key is still denied", name, state)
			}
			if recordDenial(c, "k", op, hour); !isDenied(c, "k", op) {
				t.Errorf("%s on %s: a later denial was not cached", name, state)
			}
		}
	}
}

func TestCache_FixedCapacityEvictsEarliestExpiry(t *testing.T) {
	const capacity, keyCount = 16_384, 60_000
	c, op := denials.New(), consumeOp(1)
	recordDenial(c, "long", op, 2*hour)
	for key := range keyCount {
		recordDenial(c, fmt.Sprint(key), op, hour)
	}
	cachedCount := 0
	for key := range keyCount {
		if isDenied(c, fmt.Sprint(key), op) {
			cachedCount++
		}
	}
	if cachedCount >= capacity || cachedCount < capacity*9/10 || !isDenied(c, "long", op) {
		t.Errorf("got %d short denials cached, long denial cached: %t; want at least 90%% of %d but fewer than all, and true",
			cachedCount, isDenied(c, "long", op), capacity)
	}
}

func TestRecordDenial_ClonesKey(t *testing.T) {
	c, request := denials.New(), strings.Repeat("k", 1<<16)
	weakRef := weak.Make(unsafe.StringData(request))
	recordDenial(c, request[:3], consumeOp(1), hour)
	if runtime.GC(); weakRef.Value() != nil || !isDenied(c, "kkk", consumeOp(1)) {
		t.Error("the cache retains the key's backing array, or lost the key")
	}
}

// countStoreRequests makes n calls as the engine does, and returns the number that reach the store, which denies them.
func countStoreRequests(c *denials.Cache, op algo.Op, n int) (requestCount int) {
	for range n {
		if l := lookupKey(c, "k"); !l.Suppressed(&op, new(algo.Result)) {
			l.RecordDenial(&op, newDenial(hour))
			requestCount++
		}
	}
	return requestCount
}

func TestSuppressed_HotKeyReachesStoreOncePerPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := denials.New()
		for i, step := range []struct {
			elapsed     time.Duration
			calls, want int
		}{
			{0, 31, 31}, {100, 31, 31}, // below the threshold in each period
			{100, 1000, 32}, {99, 1000, 0},
			{1, 1000, 1}, {100, 5, 1},
			{100, 5, 5}, // the previous period was below the threshold
			{100, 1000, 32},
			{200, 5, 5}, // a whole period elapsed with no calls
		} {
			sleepMillis(step.elapsed)
			if got := countStoreRequests(c, consumeOp(1), step.calls); got != step.want {
				t.Fatalf("step %d: %d of %d calls reached the store, want %d", i, got, step.calls, step.want)
			}
		}
	})
}

func TestSuppressed_IgnoresOtherCostsAndAcquireDenials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := denials.New()
		if n := countStoreRequests(c, algo.Op{Kind: algo.Acquire, Rules: rules, N: 2}, 100); n != 100 {
			t.Errorf("%d of 100 Acquire calls reached the store, want all", n)
		}
		countStoreRequests(c, consumeOp(2), 100)
		for cost, want := range map[int64]bool{1: false, 2: true, 3: false} {
			if op := consumeOp(cost); lookupKey(c, "k").Suppressed(&op, new(algo.Result)) != want {
				t.Errorf("cost %d: Suppressed() = %t, want %t", cost, !want, want)
			}
		}
	})
}

func TestCache_ConcurrentCallsGetOnlyOwnKeysDenial(t *testing.T) {
	c, op := denials.New(), consumeOp(1)
	var wg sync.WaitGroup
	for caller := range 8 {
		wg.Go(func() {
			for i := range 2000 {
				id := int64(i % 7)
				l, got := lookupKey(c, fmt.Sprint(id)), algo.Result{}
				if (l.Suppressed(&op, &got) || l.Denied(&op, &got)) && (got.Allowed || got.Count != id) {
					t.Errorf("key %d: got %+v, want a denial with Count %[1]d", id, got)
				}
				switch {
				case i == 100*caller:
					c.Clear()
				case i%50 == caller:
					l.Invalidate()
				case i%5 == 0:
					l.RecordAllowed()
				default:
					l.RecordDenial(&op, &algo.Result{Count: id, RetryAfter: hour})
				}
			}
		})
	}
	wg.Wait()
}
