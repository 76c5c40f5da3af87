// Package mapstore is a minimal complete store: a map guarded by a mutex. It is the example in the docs, and lets
// tests share one store among several limiters.
package mapstore

import (
	"bytes"
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/store"
)

// Store keeps records in a map.
type Store struct {
	mu      sync.Mutex
	records map[string]store.Record
}

// New returns an empty store.
func New() *Store {
	return &Store{records: map[string]store.Record{}}
}

// Update implements [store.Store].
func (s *Store) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) []store.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	now := time.Now()
	values := make([][]byte, len(keys))
	for i, key := range keys {
		if record := s.records[key]; record.Expires.After(now) {
			values[i] = record.Value
		}
	}
	for _, record := range change(now, values) {
		if record.Value == nil {
			delete(s.records, record.Key)
			continue
		}
		record.Value = bytes.Clone(record.Value)
		s.records[record.Key] = record
	}
	s.sweep(now, 2*len(keys))
	return nil
}

// sweep examines n records and removes the expired ones. Map iteration order is random, so repeated calls cover all
// records.
func (s *Store) sweep(now time.Time, n int) {
	for key, record := range s.records {
		if n == 0 {
			return
		}
		n--
		if !record.Expires.After(now) {
			delete(s.records, key)
		}
	}
}

// Scan implements [store.Scanner].
func (s *Store) Scan(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := ctx.Err(); err != nil {
			yield("", err)
			return
		}
		s.mu.Lock()
		records := slices.Collect(maps.Values(s.records))
		s.mu.Unlock()
		for _, record := range records {
			matches := strings.HasPrefix(record.Key, prefix) && record.Expires.After(time.Now())
			if matches && !yield(record.Key, nil) {
				return
			}
		}
	}
}
