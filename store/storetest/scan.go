package storetest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/store"
)

// scan calls visit with each key as Scan yields it, and returns the keys, sorted.
func (s fixture) scan(scanner store.Scanner, prefix string, visit func(key string)) (keys []string) {
	for key, err := range scanner.Scan(s.t.Context(), prefix) {
		if err != nil {
			s.t.Errorf("Scan(%.40q): %v", prefix, err)
			break
		}
		visit(key)
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

func testScansLiveKeysByPrefix(s fixture) {
	scanner, ok := s.store.(store.Scanner)
	if !ok {
		s.t.Log("the store does not implement store.Scanner")
		return
	}
	live := slices.Sorted(slices.Values(edgeCaseKeys()))
	s.putDefaultValues(append(edgeCaseKeys(), "k deleted"))
	s.put("k deleted", nil, time.Hour)
	s.put("k expired", []byte("v"), -time.Second)
	s.put("k expires later", []byte("v"), shortTTL) // never read, because a read might remove it
	s.waitForExpiry("k timer")
	for _, prefix := range append(edgeCaseKeys(), "nothing") {
		want := slices.DeleteFunc(slices.Clone(live), func(key string) bool { return !strings.HasPrefix(key, prefix) })
		got := s.scan(scanner, prefix, func(string) {})
		if !slices.Equal(got, want) {
			s.t.Errorf("Scan(%.40q) = %.20q, want %.20q", prefix, got, want)
		}
	}

	ctx, cancel := context.WithCancel(s.t.Context())
	cancel()
	var last error
	for _, err := range scanner.Scan(ctx, "") {
		last = err
	}
	if !errors.Is(last, context.Canceled) {
		s.t.Errorf("last error of a canceled Scan = %v, want context.Canceled", last)
	}
}

func testScansWhileUpdating(s fixture) {
	scanner, ok := s.store.(store.Scanner)
	if !ok {
		s.t.Log("the store does not implement store.Scanner")
		return
	}
	keys := numberedKeys(1100)
	s.putDefaultValues(keys)
	for _, err := range scanner.Scan(s.t.Context(), "") {
		if err != nil {
			s.t.Errorf("Scan: %v", err)
		}
		break // stopping early must release all locks and connections
	}
	got := s.scan(scanner, "key", func(key string) {
		if strings.HasSuffix(key, "00") {
			s.put("other "+key, []byte("v"), time.Hour)
		}
	})
	if !slices.Equal(got, keys) {
		s.t.Errorf("Scan yielded %d keys, want each of %d exactly once", len(got), len(keys))
	}
}
