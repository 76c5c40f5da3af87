package sqlstore

import (
	"context"
	"sync"
)

// keyQueue serializes this process's updates of each key, which would otherwise conflict in the database. It is only
// an optimization: the database guarantees atomicity.
type keyQueue struct {
	mu   sync.Mutex
	last map[string]chan struct{} // closed when the key's latest update ends
}

// run calls fn after the earlier updates of these keys have ended.
func (q *keyQueue) run(ctx context.Context, keys []string, fn func() error) error {
	done := make(chan struct{})
	defer q.dequeue(keys, done)
	for _, predecessor := range q.enqueue(keys, done) {
		select {
		case <-predecessor:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return fn()
}

func (q *keyQueue) enqueue(keys []string, done chan struct{}) (predecessors []chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		if last := q.last[key]; last != nil && last != done {
			predecessors = append(predecessors, last)
		}
		q.last[key] = done
	}
	return predecessors
}

func (q *keyQueue) dequeue(keys []string, done chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		if q.last[key] == done {
			delete(q.last, key)
		}
	}
	close(done)
}
