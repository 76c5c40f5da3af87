package engine

import (
	"context"
	"fmt"
)

const maxQueuedEvents = 1024

// Exceeded is the first of a key's consecutive denials.
type Exceeded struct {
	Key     string
	Quota   *Quota // nil for a counter
	Outcome Outcome
}

// eventQueue runs a callback on its own goroutine, so that it cannot delay calls.
type eventQueue struct {
	events chan Exceeded
	done   chan struct{}
}

func newEventQueue(callback func(Exceeded), stopped <-chan struct{}) *eventQueue {
	q := &eventQueue{events: make(chan Exceeded, maxQueuedEvents), done: make(chan struct{})}
	go func() {
		defer close(q.done)
		for {
			select {
			case e := <-q.events:
				callback(e)
			case <-stopped:
				for len(q.events) > 0 {
					callback(<-q.events)
				}
				return
			}
		}
	}()
	return q
}

func (q *eventQueue) send(e Exceeded) {
	select {
	case q.events <- e:
	default:
	}
}

// drain waits until the callback has processed the queued events.
func (q *eventQueue) drain(ctx context.Context) error {
	select {
	case <-q.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("ratelimiter: waiting for OnExceeded: %w", ctx.Err())
	}
}
