// Package storetest is the conformance test suite for implementations of [store.Store].
package storetest

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/store"
)

// callTimeout is the timeout of each call, so that a deadlock fails its test.
const callTimeout = 30 * time.Second

// Run tests a store against the contract, in a few seconds, with a subtest for each requirement. Each subtest calls
// open once, which must return an empty store. If the store is a [store.Scanner], Scan is tested too.
//
// The store's clock may differ from this machine's, but must advance at the same rate. Run does not test whether
// expired records are removed, or how the store behaves when its server is unresponsive.
func Run(t *testing.T, open func(t *testing.T) store.Store) {
	for _, check := range []struct {
		name string
		run  func(fixture)
	}{
		{"SavesReplacesAndDeletes", testSavesReplacesAndDeletes},
		{"DistinctKeys", testDistinctKeys},
		{"ArbitraryValues", testArbitraryValues},
		{"MaxKeys", testMaxKeys},
		{"ExpiresRecords", testExpiresRecords},
		{"IndependentExpiries", testIndependentExpiries},
		{"ContextCancellation", testContextCancellation},
		{"PanicInChange", testPanicInChange},
		{"NoLostUpdates", testNoLostUpdates},
		{"IsolatesEachKey", testIsolatesEachKey},
		{"NoPartialUpdates", testNoPartialUpdates},
		{"IsolatesReadOnlyKeys", testIsolatesReadOnlyKeys},
		{"ScansLiveKeysByPrefix", testScansLiveKeysByPrefix},
		{"ScansWhileUpdating", testScansWhileUpdating},
	} {
		t.Run(check.name, func(t *testing.T) { check.run(fixture{t, open(t)}) })
	}
}

type changeFunc = func(now time.Time, values [][]byte) []store.Record

// fixture wraps the store under test. Its methods are safe for concurrent use.
type fixture struct {
	t     *testing.T
	store store.Store
}

// update calls Update, and fails the test if it returns an error or calls change in violation of the contract.
func (s fixture) update(keys []string, change changeFunc) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), callTimeout)
	defer cancel()
	var called, running, returned atomic.Bool
	err := s.store.Update(ctx, keys, func(now time.Time, values [][]byte) []store.Record {
		called.Store(true)
		overlaps := running.Swap(true)
		defer running.Store(false)
		if overlaps || returned.Load() {
			s.t.Error("change was called concurrently, or after Update returned")
			return nil
		}
		if len(values) != len(keys) {
			s.t.Errorf("change got %d values for %d keys", len(values), len(keys))
			return nil
		}
		return change(now, values)
	})
	returned.Store(true)
	switch {
	case err != nil:
		s.t.Errorf("Update: %v", err)
	case !called.Load() || running.Load():
		s.t.Error("Update returned before change did")
	}
}

// put saves a value that expires ttl after the store's time.
func (s fixture) put(key string, value []byte, ttl time.Duration) {
	s.t.Helper()
	s.update([]string{key}, func(now time.Time, _ [][]byte) []store.Record {
		return []store.Record{{Key: key, Value: value, Expires: now.Add(ttl)}}
	})
}

// putDefaultValues saves defaultValue(key) under each key, in updates of up to store.MaxKeys keys.
func (s fixture) putDefaultValues(keys []string) {
	s.t.Helper()
	for chunk := range slices.Chunk(slices.Sorted(slices.Values(keys)), store.MaxKeys) {
		s.update(chunk, func(now time.Time, _ [][]byte) (records []store.Record) {
			for _, key := range slices.Backward(chunk) {
				records = append(records, newRecord(now, key, defaultValue(key)))
			}
			return records
		})
	}
}

func defaultValue(key string) []byte { return []byte("value of " + key) }

// newRecord returns a record that expires after the test ends.
func newRecord(now time.Time, key string, value []byte) store.Record {
	return store.Record{Key: key, Value: value, Expires: now.Add(time.Hour)}
}

func (s fixture) get(key string) (value []byte, at time.Time) {
	s.t.Helper()
	s.update([]string{key}, func(now time.Time, values [][]byte) []store.Record {
		value, at = bytes.Clone(values[0]), now
		return nil
	})
	return value, at
}

// assertValue checks a key's value. A nil want means absent.
func (s fixture) assertValue(key string, want []byte) {
	s.t.Helper()
	got, _ := s.get(key)
	if !bytes.Equal(got, want) || (got == nil) != (want == nil) {
		s.t.Errorf("value of key %.40q = %.40q (nil: %t), want %.40q", key, got, got == nil, want)
	}
}
