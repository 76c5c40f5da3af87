package batcher

import (
	"sync"
	"time"
)

// maxCalls limits the size of a batch of equal calls, which together have the weight of one.
const maxCalls = 1024

// batch is a set of calls that share one round trip.
type batch struct {
	calls      []*Call
	weight     int
	createdAt  time.Time
	sentAt     time.Time
	syncClient SyncClient // nil if it is sent with Backend.Exchange
	failed     bool       // its callers have received an error; guarded by the queue's mutex

	// Only the sender uses these fields.
	groups []MergedCalls
	latest map[string]int // the index of each key's last group
}

// noGroup ends the chain of a key's groups.
const noGroup = -1

var batches = sync.Pool{New: func() any { return &batch{latest: map[string]int{}} }}

func newBatch() *batch {
	b := batches.Get().(*batch)
	b.createdAt = time.Now()
	return b
}

func (b *batch) recycle() {
	clear(b.calls)
	clear(b.groups)
	clear(b.latest)
	*b = batch{calls: b.calls[:0], groups: b.groups[:0], latest: b.latest}
	batches.Put(b)
}

// add appends c, or reports false if the batch is full. An empty batch accepts any call.
func (b *batch) add(c *Call, weight int) bool {
	n := len(b.calls)
	if n > 0 && mergeable(b.calls[n-1], c) {
		weight = 0
	}
	tooHeavy := n > 0 && weight > 0 && b.weight+weight > MaxWeight
	if n == maxCalls || tooHeavy {
		return false
	}
	b.calls, b.weight = append(b.calls, c), b.weight+weight
	return true
}

func mergeable(a, b *Call) bool {
	return len(a.Items) == 1 && len(b.Items) == 1 && a.Items[0].Key == b.Items[0].Key && a.Items[0].Op.Equal(&b.Items[0].Op)
}

// merge partitions the calls that were not canceled into groups of equal calls. All the calls are concurrent, so any
// order is a valid linearization.
func (b *batch) merge() {
next:
	for _, c := range b.calls {
		if !c.markSent() {
			continue
		}
		if last := len(b.groups) - 1; last >= 0 && mergeable(b.groups[last].First, c) {
			b.groups[last].join(c) // a hot key needs no lookup
			continue
		}
		previous := noGroup
		if len(b.calls) > 1 {
			key := c.Items[0].Key
			if latest, seen := b.latest[key]; seen {
				previous = latest
			}
			for i := previous; i != noGroup; i = b.groups[i].previous {
				if g := &b.groups[i]; mergeable(g.First, c) {
					g.join(c)
					continue next
				}
			}
			b.latest[key] = len(b.groups)
		}
		b.groups = append(b.groups, MergedCalls{First: c, last: c, Count: 1, previous: previous})
	}
}

// deliver passes the replies to the calls that were sent.
func (b *batch) deliver() {
	for i := range b.groups {
		for c := b.groups[i].First; c != nil; {
			next := c.Next
			c.deliver()
			c = next
		}
	}
}

// fail completes every call with err. The queue's mutex is held.
func (b *batch) fail(err error) {
	if b.failed {
		return
	}
	b.failed = true
	for _, c := range b.calls {
		c.finish(err)
	}
	if b.syncClient != nil {
		b.syncClient.Abort()
	}
}
