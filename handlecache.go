package ratelimiter

import (
	"math/rand/v2"
	"sync/atomic"
)

const (
	cacheBuckets     = 1 << 14
	handlesPerBucket = 4
)

// handleCache is a lock-free, set-associative cache of the handles that [Quota.With] has created:
// at most 65,536 for all of a limiter's quotas. An eviction costs only the time to compile the rules again.
type handleCache[Handle any] struct {
	table atomic.Pointer[[cacheBuckets]handleBucket[Handle]] // allocated by the first add, because it takes 512 KiB
}

// handleBucket holds the handles whose hashes map to one index. A nil entry is unused.
type handleBucket[Handle any] [handlesPerBucket]atomic.Pointer[Handle]

// bucket returns the bucket for hash, or nil if the cache is empty.
func (c *handleCache[Handle]) bucket(hash uint64) *handleBucket[Handle] {
	table := c.table.Load()
	if table == nil {
		return nil
	}
	return &table[hash%cacheBuckets]
}

// add stores handle in an unused entry of the bucket for hash, or else evicts a random entry.
func (c *handleCache[Handle]) add(hash uint64, handle *Handle) {
	if c.table.Load() == nil {
		c.table.CompareAndSwap(nil, new([cacheBuckets]handleBucket[Handle]))
	}
	bucket := c.bucket(hash)
	for i := range bucket {
		stored := bucket[i].CompareAndSwap(nil, handle)
		if stored {
			return
		}
	}
	bucket[rand.N(handlesPerBucket)].Store(handle)
}
