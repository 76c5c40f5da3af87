package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ratelimiter/ratelimiter/store"
)

func testSavesReplacesAndDeletes(s fixture) {
	s.assertValue("a", nil)
	s.put("a", []byte("first"), time.Hour)
	s.assertValue("a", []byte("first"))
	s.putDefaultValues([]string{"a", "b", "c"})
	s.update([]string{"a", "b", "c", "d", "e"}, func(now time.Time, _ [][]byte) []store.Record {
		return []store.Record{newRecord(now, "a", []byte("2")), {Key: "b"}, newRecord(now, "d", nil)}
	})
	s.assertValue("a", []byte("2"))
	s.assertValue("b", nil)
	s.assertValue("c", defaultValue("c"))
	s.assertValue("d", nil)
	s.assertValue("e", nil)
	s.put("b", []byte("back"), time.Hour)
	s.assertValue("b", []byte("back"))
}

// randomBytes returns n incompressible bytes.
func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// edgeCaseKeys returns distinct keys, some of which would be equal under a collation, pattern matching, an encoding
// conversion or truncation.
func edgeCaseKeys() []string {
	long := string(randomBytes(70_000))
	return []string{
		"", "k", "K", "k ", "k\x00", "k\x00a", "k\x00b", "\x00", "\xfe", "\xff", "\xff\xff", "\u00e9", "e\u0301", "e",
		"1", "01", "1.0", "%", "%a", "_", "_a", "*", "[k]", `\`, `\x6b`, `it's`, `"{a,b}"`, "NULL", "$1", "?", "a\nb",
		long, long + "a", long + "b",
	}
}

func testDistinctKeys(s fixture) {
	for _, key := range edgeCaseKeys() {
		s.assertValue(key, nil)
		s.put(key, defaultValue(key), time.Hour)
	}
	for _, key := range edgeCaseKeys() {
		s.assertValue(key, defaultValue(key))
	}
}

func testArbitraryValues(s fixture) {
	for _, value := range [][]byte{{0}, {0xff, 0, ' '}, []byte("007"), randomBytes(1 << 20)} {
		reused := bytes.Clone(value)
		s.put("k", reused, time.Hour)
		reused[0]++
		s.assertValue("k", value)
	}
}

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("key%04d", i)
	}
	return keys
}

func testMaxKeys(s fixture) {
	keys := numberedKeys(store.MaxKeys)
	s.putDefaultValues(keys)
	s.update(keys, func(_ time.Time, values [][]byte) []store.Record {
		for i, key := range keys {
			if !bytes.Equal(values[i], defaultValue(key)) {
				s.t.Errorf("values[%d] = %q, want %q", i, values[i], defaultValue(key))
			}
		}
		return nil
	})
}

func testContextCancellation(s fixture) {
	canceled, cancel := context.WithCancel(s.t.Context())
	cancel()
	expired, cancel := context.WithTimeout(s.t.Context(), -time.Second)
	defer cancel()
	for _, ctx := range []context.Context{canceled, expired} {
		err := s.store.Update(ctx, []string{"k"}, func(now time.Time, _ [][]byte) []store.Record {
			return []store.Record{newRecord(now, "k", []byte("v"))}
		})
		if !errors.Is(err, ctx.Err()) {
			s.t.Errorf("Update returned %v, want %v", err, ctx.Err())
		}
		s.assertValue("k", nil)
	}

	// If the context is canceled during change, Update saves all records or none, and leaves no key locked.
	canceledInChange, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	err := s.store.Update(canceledInChange, []string{"a", "b"}, func(now time.Time, _ [][]byte) []store.Record {
		cancel()
		return []store.Record{newRecord(now, "a", []byte("v")), newRecord(now, "b", []byte("v"))}
	})
	s.update([]string{"a", "b"}, func(_ time.Time, values [][]byte) []store.Record {
		lost := err == nil && values[0] == nil
		if lost || !bytes.Equal(values[0], values[1]) {
			s.t.Errorf("Update returned %v and left the values %q; want both saved, or neither with an error", err, values)
		}
		return nil
	})
}

func testPanicInChange(s fixture) {
	s.put("k", []byte("before"), time.Hour)
	func() {
		defer func() { _ = recover() }()
		_ = s.store.Update(s.t.Context(), []string{"k"}, func(time.Time, [][]byte) []store.Record { panic("storetest") })
	}()
	s.assertValue("k", []byte("before"))
}
