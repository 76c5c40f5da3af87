package memstore

import "sync/atomic"

const minCells = 8

// index is an open-addressing hash table. Writes hold the shard's lock, and reads are lock-free. A Go map would need
// the lock for every call, and never shrinks.
type index struct {
	// Both slices have the same power-of-two length, and a load factor of at most 3/4.
	hashes  []atomic.Uint32 // 0 marks an empty cell
	entries []atomic.Pointer[entry]
}

func newIndex(cellCount int) *index {
	return &index{make([]atomic.Uint32, cellCount), make([]atomic.Pointer[entry], cellCount)}
}

// find returns the entry for a key, or nil. Without the shard's lock it may miss an entry, or return a removed one.
func (x *index) find(hash, namespace uint32, key string) *entry {
	mask := uint32(len(x.hashes) - 1)
	for c := hash & mask; ; c = (c + 1) & mask {
		switch x.hashes[c].Load() {
		case hash:
			if e := x.entries[c].Load(); e != nil && e.hasKey(namespace, key) {
				return e
			}
		case 0:
			return nil
		}
	}
}

func (x *index) add(hash uint32, e *entry) {
	mask := uint32(len(x.hashes) - 1)
	c := hash & mask
	for x.hashes[c].Load() != 0 {
		c = (c + 1) & mask
	}
	x.set(c, hash, e)
}

func (x *index) set(cell, hash uint32, e *entry) {
	x.entries[cell].Store(e)
	x.hashes[cell].Store(hash)
}

// remove deletes e by backward shifting, so that no probe sequence ends early.
func (x *index) remove(hash uint32, e *entry) {
	mask := uint32(len(x.hashes) - 1)
	hole := hash & mask
	for x.entries[hole].Load() != e {
		hole = (hole + 1) & mask
	}
	for c := (hole + 1) & mask; x.hashes[c].Load() != 0; c = (c + 1) & mask {
		if hash := x.hashes[c].Load(); (c-hash)&mask >= (c-hole)&mask {
			x.set(hole, hash, x.entries[c].Load())
			hole = c
		}
	}
	x.set(hole, 0, nil)
}

func (x *index) resized(cellCount int) *index {
	resized := newIndex(cellCount)
	for c := range x.hashes {
		if hash := x.hashes[c].Load(); hash != 0 {
			resized.add(hash, x.entries[c].Load())
		}
	}
	return resized
}
