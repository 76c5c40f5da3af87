package memstore

import (
	"hash/maphash"
	"math/rand/v2"
	"strings"
	"sync"
	"unsafe"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// removed is the expiresAt value of an entry that has been removed from the table.
const removed = -1

// entry is the counter or the quota state of one key. It fills one cache line, which is all that a call on a counter
// with a short key accesses.
type entry struct {
	namespace   uint32
	heapIndex   int32 // index in shard.heap; guarded by shard.mu
	shortKey    [23]byte
	shortKeyLen uint8
	ext         *entryExtension // nil for a counter with a short key

	mu        sync.Mutex
	expiresAt int64
	count     int64
}

// entryExtension holds the fields that do not fit in the cache line of an entry.
type entryExtension struct {
	longKey string // the key, if it does not fit in shortKey
	quota   *algo.State
}

// hashedKey is a buffer for the hex digits of a KeyHasher and a short prefix.
type hashedKey [72]byte

// newEntry uses a single allocation where possible, so that a call incurs only one cache miss.
func newEntry(namespace uint32, key string, isQuota bool) *entry {
	var e *entry
	isShort := len(key) <= len(e.shortKey)
	switch {
	case isQuota:
		block := &struct {
			entry  entry
			ext    entryExtension
			state  algo.State
			usages [1]algo.Usage
		}{}
		e, block.entry.ext = &block.entry, &block.ext
		block.ext.quota, block.state.Usages = &block.state, block.usages[:0]
	case isShort:
		e = &entry{}
	case len(key) <= len(hashedKey{}):
		block := &struct {
			entry entry
			ext   entryExtension
			key   hashedKey
		}{}
		e, block.entry.ext = &block.entry, &block.ext
		block.ext.longKey = unsafe.String(&block.key[0], copy(block.key[:], key))
	default:
		e = &entry{ext: &entryExtension{}}
	}
	e.namespace = namespace
	if isShort {
		e.shortKeyLen = uint8(copy(e.shortKey[:], key))
	} else if e.ext.longKey == "" {
		e.ext.longKey = strings.Clone(key)
	}
	return e
}

func (e *entry) hasKey(namespace uint32, key string) bool {
	if len(key) <= len(e.shortKey) {
		return e.namespace == namespace && string(e.shortKey[:e.shortKeyLen]) == key
	}
	return e.namespace == namespace && e.ext != nil && e.ext.longKey == key
}

func (e *entry) nameHash(seed maphash.Seed) uint64 {
	if e.ext != nil && e.ext.longKey != "" {
		return maphash.String(seed, e.ext.longKey)
	}
	return maphash.Bytes(seed, e.shortKey[:e.shortKeyLen])
}

func (e *entry) apply(op *algo.Op, at algo.ClockReading, result *algo.Result, detail *algo.ResultDetail) {
	if op.Rules == nil {
		c := algo.Counter{Count: e.count, Expires: e.expiresAt}
		c.Apply(op, at.Clock, result)
		e.count, e.expiresAt = c.Count, c.Expires
		return
	}
	state := e.ext.quota
	if at.Clock >= e.expiresAt || state.Written == 0 || op.Kind == algo.Reset {
		at.NewID = rand.Uint32()
	}
	state.Apply(op, at, result, detail)
	e.expiresAt = state.Expires()
}
