package sqlstore

import "context"

// semaphore limits the number of connections in use. Waiters acquire it in FIFO order.
type semaphore chan struct{}

func (s semaphore) run(ctx context.Context, fn func() error) error {
	select {
	case s <- struct{}{}:
		defer func() { <-s }()
		return fn()
	case <-ctx.Done():
		return ctx.Err()
	}
}
