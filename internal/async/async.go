// Package async bounds how long a caller waits for blocking work.
package async

import (
	"context"
	"time"
)

// Run calls f on a new goroutine and returns its result, or ctx.Err() if ctx ends first. It does not rely on f
// to return, since a client library may ignore its context.
func Run[T any](ctx context.Context, f func() (T, error)) (T, error) {
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		result, err := f()
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		return o.result, o.err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

// Wait is [Run] for a function with no result, such as the Wait method of a sync.WaitGroup.
func Wait(ctx context.Context, f func()) error {
	_, err := Run(ctx, func() (struct{}, error) {
		f()
		return struct{}{}, nil
	})
	return err
}

// dialAllowance is how long the context of RunWithTimeout's function outlasts the timeout.
const dialAllowance = 3 * time.Second

// RunWithTimeout is [Run] with a timeout. ok is false if the timeout passed or ctx ended first. The context of f
// has a later deadline, so that a dial that is slower than the timeout still completes.
func RunWithTimeout[T any](ctx context.Context, timeout time.Duration, f func(context.Context) T) (result T, ok bool) {
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := Run(waitCtx, func() (T, error) {
		workCtx, cancel := context.WithTimeout(ctx, timeout+dialAllowance)
		defer cancel()
		return f(workCtx), nil
	})
	return result, err == nil
}

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
