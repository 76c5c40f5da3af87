package storetest

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/store"
)

const (
	callerCount = 6
	roundCount  = 15
	// changeDelay is a sleep inside change, so that updates overlap if the store does not isolate them.
	changeDelay = 200 * time.Microsecond
)

// runParallel calls fn on callerCount goroutines, and waits for them.
func runParallel(fn func(caller int)) {
	var group sync.WaitGroup
	for caller := range callerCount {
		group.Go(func() { fn(caller) })
	}
	group.Wait()
}

// increment returns the decimal value plus one. An absent value counts as 0.
func increment(value []byte) []byte {
	count, _ := strconv.Atoi(string(value))
	return []byte(strconv.Itoa(count + 1))
}

// testNoLostUpdates makes every caller increment a new key and an existing key. Half of the callers return the records
// in reverse order.
func testNoLostUpdates(s fixture) {
	for _, newKey := range numberedKeys(roundCount) {
		keys := []string{newKey, "old"}
		runParallel(func(caller int) {
			s.update(keys, func(now time.Time, values [][]byte) []store.Record {
				time.Sleep(changeDelay)
				records := []store.Record{newRecord(now, newKey, increment(values[0])), newRecord(now, "old", increment(values[1]))}
				if caller%2 == 1 {
					slices.Reverse(records)
				}
				return records
			})
		})
		s.assertValue(newKey, fmt.Append(nil, callerCount))
	}
	s.assertValue("old", fmt.Append(nil, callerCount*roundCount))
}

// testIsolatesEachKey makes every caller increment one shared key, which sorts between two keys that only that caller
// uses. It fails a store that isolates only an update's first key, its last key, or its key set as a whole.
func testIsolatesEachKey(s fixture) {
	runParallel(func(caller int) {
		keys := []string{fmt.Sprint("a", caller), "shared", fmt.Sprint("z", caller)}
		for range roundCount {
			s.update(keys, func(now time.Time, values [][]byte) (records []store.Record) {
				time.Sleep(changeDelay)
				for i, key := range keys {
					records = append(records, newRecord(now, key, increment(values[i])))
				}
				return records
			})
		}
	})
	s.assertValue("shared", fmt.Append(nil, callerCount*roundCount))
}

// testNoPartialUpdates writes the store's time to three keys, so it also detects a store that reads its clock too
// early.
func testNoPartialUpdates(s fixture) {
	keys := []string{"a", "b", "c"}
	runParallel(func(caller int) {
		for range roundCount {
			s.update(keys, func(now time.Time, values [][]byte) (records []store.Record) {
				if !bytes.Equal(values[0], values[1]) || !bytes.Equal(values[1], values[2]) {
					s.t.Errorf("values = %q, want equal values for keys that are always written in one Update", values)
				}
				written, _ := strconv.ParseInt(string(values[0]), 10, 64)
				if now.UnixNano() < written {
					s.t.Errorf("the store's time is %v earlier than the time of the Update that wrote the value", time.Unix(0, written).Sub(now))
				}
				if caller%3 == 0 {
					return nil
				}
				time.Sleep(changeDelay)
				for _, key := range keys {
					records = append(records, newRecord(now, key, fmt.Append(nil, now.UnixNano())))
				}
				return records
			})
		}
	})
}

// testIsolatesReadOnlyKeys checks for write skew: each caller writes its own key if no caller has written any, so
// exactly one must write. The keys are initially absent in half of the rounds, and present in the other half.
func testIsolatesReadOnlyKeys(s fixture) {
	isFirst := func(value []byte) bool { return string(value) == "first" }
	all := numberedKeys(2 * roundCount * callerCount)
	s.putDefaultValues(all[:len(all)/2])
	for keys := range slices.Chunk(all, callerCount) {
		runParallel(func(caller int) {
			s.update(keys, func(now time.Time, values [][]byte) []store.Record {
				if slices.ContainsFunc(values, isFirst) {
					return nil
				}
				time.Sleep(changeDelay)
				return []store.Record{newRecord(now, keys[caller], []byte("first"))}
			})
		})
		s.update(keys, func(_ time.Time, values [][]byte) []store.Record {
			if bytes.Count(bytes.Join(values, nil), []byte("first")) != 1 {
				s.t.Errorf("values = %q, want exactly one that is \"first\"", values)
			}
			return nil
		})
	}
}
