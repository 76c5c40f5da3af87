package storetest_test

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

// defect is a bug that a store implementation could have.
type defect string

const (
	noDefect              defect = "noDefect"
	losesUpdates          defect = "losesUpdates"
	checksFirstKeyOnly    defect = "checksFirstKeyOnly"
	checksWrittenOnly     defect = "checksWrittenOnly"
	checksWrittenOrAbsent defect = "checksWrittenOrAbsent"
	foldsCase             defect = "foldsCase"
	ignoresExpiry         defect = "ignoresExpiry"
	sharesOneExpiry       defect = "sharesOneExpiry"
	renewsUnwrittenKeys   defect = "renewsUnwrittenKeys"
	skipsExpiredRecords   defect = "skipsExpiredRecords"
	scansExpiredKeys      defect = "scansExpiredKeys"
)

// defectiveStore reads without locks, and retries after a conflict. It has at most one defect.
type defectiveStore struct {
	defect defect

	mu       sync.Mutex
	records  map[string]store.Record
	versions map[string]int
}

func newDefectiveStore(f defect) *defectiveStore {
	return &defectiveStore{defect: f, records: map[string]store.Record{}, versions: map[string]int{}}
}

// snapshot is the state that one attempt has read.
type snapshot struct {
	keys     []string
	now      time.Time
	values   [][]byte
	versions []int
}

func (s *defectiveStore) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) []store.Record) error {
	for ctx.Err() == nil {
		snap := s.read(keys)
		saved := s.save(snap, change(snap.now, snap.values))
		if saved {
			return nil
		}
	}
	return ctx.Err()
}

func (s *defectiveStore) normalizeKey(key string) string {
	if s.defect == foldsCase {
		return strings.ToLower(key)
	}
	return key
}

func (s *defectiveStore) read(keys []string) snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snap := snapshot{keys: keys, now: time.Now(), values: make([][]byte, len(keys))}
	for i, key := range keys {
		record := s.records[s.normalizeKey(key)]
		if record.Expires.After(snap.now) || s.defect == ignoresExpiry {
			snap.values[i] = record.Value
		}
		snap.versions = append(snap.versions, s.versions[s.normalizeKey(key)])
	}
	return snap
}

// detectsChange reports whether save checks the version of snap.keys[i].
func (s *defectiveStore) detectsChange(snap snapshot, i int, records []store.Record) bool {
	written := slices.ContainsFunc(records, func(r store.Record) bool { return r.Key == snap.keys[i] })
	switch s.defect {
	case losesUpdates:
		return false
	case checksFirstKeyOnly:
		return i == 0
	case checksWrittenOnly:
		return written
	case checksWrittenOrAbsent:
		return written || snap.values[i] == nil
	default:
		return true
	}
}

func (s *defectiveStore) save(snap snapshot, records []store.Record) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, key := range snap.keys {
		if s.detectsChange(snap, i, records) && s.versions[s.normalizeKey(key)] != snap.versions[i] {
			return false
		}
	}
	if s.defect == renewsUnwrittenKeys && len(records) > 0 {
		for i, key := range snap.keys {
			s.records[key] = store.Record{Key: key, Value: snap.values[i], Expires: snap.now.Add(time.Hour)}
		}
	}
	for _, record := range records {
		if s.defect == sharesOneExpiry {
			record.Expires = records[0].Expires
		}
		s.put(record, snap.now)
	}
	return true
}

func (s *defectiveStore) put(record store.Record, now time.Time) {
	name := s.normalizeKey(record.Key)
	s.versions[name]++
	switch {
	case record.Value == nil:
		delete(s.records, name)
	case record.Expires.After(now):
		record.Value = bytes.Clone(record.Value)
		s.records[name] = record
	case s.defect != skipsExpiredRecords:
		delete(s.records, name)
	}
}

func (s *defectiveStore) Scan(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if ctx.Err() != nil {
			yield("", ctx.Err())
			return
		}
		s.mu.Lock()
		records := maps.Clone(s.records)
		s.mu.Unlock()
		for key, record := range records {
			live := record.Value != nil && (record.Expires.After(time.Now()) || s.defect == scansExpiredKeys)
			if live && strings.HasPrefix(key, prefix) && !yield(key, nil) {
				return
			}
		}
	}
}
