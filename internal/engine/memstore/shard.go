package memstore

import (
	"slices"
	"sync"
	"sync/atomic"
)

// shard holds a subset of the entries, in an index by key and in a min-heap by due time.
type shard struct {
	index atomic.Pointer[index]

	mu   sync.Mutex // guards index writes and heap; lock it before entry.mu
	heap []expiryItem
	_    [24]byte
}

// expiryItem is the time at which to check an entry for expiry: its expiresAt, or earlier. A call that only extends
// the expiry does not update the heap.
type expiryItem struct {
	due   int64
	entry *entry
}

func (s *shard) contains(e *entry) bool {
	return int(e.heapIndex) < len(s.heap) && s.heap[e.heapIndex].entry == e
}

func (s *shard) add(hash uint32, e *entry) {
	s.heap = append(s.heap, expiryItem{})
	s.sift(len(s.heap)-1, expiryItem{e.expiresAt, e})
	if x := s.index.Load(); 4*len(s.heap) > 3*len(x.hashes) {
		s.index.Store(x.resized(2 * len(x.hashes)))
	}
	s.index.Load().add(hash, e)
}

// remove deletes e, and shrinks the heap and the index when they are mostly unused.
func (s *shard) remove(hash uint32, e *entry) {
	n := len(s.heap) - 1
	last := s.heap[n]
	s.heap[n], s.heap = expiryItem{}, s.heap[:n]
	if last.entry != e {
		s.sift(int(e.heapIndex), last)
	}
	x := s.index.Load()
	x.remove(hash, e)
	mostlyUnused := len(x.hashes) > minCells && 16*n < len(x.hashes)
	if mostlyUnused {
		s.heap = slices.Clone(s.heap)
		s.index.Store(x.resized(max(len(x.hashes)/4, minCells)))
	}
}

func (s *shard) clear() {
	s.heap = nil
	s.index.Store(newIndex(minCells))
}

// sift replaces the heap item at index i with item, and restores the heap order.
func (s *shard) sift(i int, item expiryItem) {
	move := func(from int) {
		s.heap[i] = s.heap[from]
		s.heap[i].entry.heapIndex, i = int32(i), from
	}
	for i > 0 && item.due < s.heap[(i-1)/2].due {
		move((i - 1) / 2)
	}
	for child := 2*i + 1; child < len(s.heap); child = 2*i + 1 {
		if child+1 < len(s.heap) && s.heap[child+1].due < s.heap[child].due {
			child++
		}
		if s.heap[child].due >= item.due {
			break
		}
		move(child)
	}
	s.heap[i], item.entry.heapIndex = item, int32(i)
}

func (s *shard) nextDue() int64 {
	if len(s.heap) == 0 {
		return never
	}
	return s.heap[0].due
}
