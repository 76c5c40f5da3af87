package memstore

import (
	"iter"
	"math/bits"
)

const (
	// scanBatchSize is the number of cells that a scan visits each time it holds the shard's lock.
	scanBatchSize = 256
	endCursor     = 1 << 32
)

// Scan yields exactly once each key name that is in namespace for the whole scan. It may also yield other names,
// including expired ones. No lock is held during a yield.
func (t *Table) Scan(namespace uint32) iter.Seq[string] {
	return func(yield func(string) bool) {
		var entries []*entry
		for n := range t.shards {
			for cursor := uint64(0); cursor < endCursor; {
				entries, cursor = t.shards[n].scanBatch(entries[:0], cursor)
				for _, e := range entries {
					if e.namespace == namespace && !yield(e.keyName()) {
						return
					}
				}
			}
		}
	}
}

// scanBatch appends the next batch of entries, starting at cursor, and returns the next cursor.
//
// Entries are ordered by their bit-reversed hash. The low bits of a hash select its home cell, so each home cell is
// one contiguous range of that order for any index size, and a cursor stays valid when the index is resized.
func (s *shard) scanBatch(entries []*entry, cursor uint64) ([]*entry, uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	x := s.index.Load()
	mask, rangeSize := uint32(len(x.hashes)-1), endCursor/uint64(len(x.hashes))
	for step := 0; step < scanBatchSize && cursor < endCursor; step++ {
		home := bits.Reverse32(uint32(cursor)) & mask
		for c := home; x.hashes[c].Load() != 0; c = (c + 1) & mask {
			hash := x.hashes[c].Load()
			if hash&mask == home && uint64(bits.Reverse32(hash)) >= cursor {
				entries = append(entries, x.entries[c].Load())
			}
		}
		cursor += rangeSize - cursor%rangeSize
	}
	return entries, cursor
}

func (e *entry) keyName() string {
	if e.ext != nil && e.ext.longKey != "" {
		return e.ext.longKey
	}
	return string(e.shortKey[:e.shortKeyLen])
}
