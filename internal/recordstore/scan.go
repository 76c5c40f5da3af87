package recordstore

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
	"github.com/ratelimiter/ratelimiter/store"
)

// Keys yields the stored keys that start with prefix. An error ends the sequence.
func (s *Store) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		scanner, ok := s.opts.Store.(store.Scanner)
		if !ok {
			yield("", errcontext.Errorf("ratelimiter", "%w: cannot list keys: the store does not implement store.Scanner", errors.ErrUnsupported))
			return
		}
		for key, err := range scanner.Scan(ctx, prefix) {
			if err != nil {
				yield("", cmp.Or(ctx.Err(), batcher.NewStoreError(err.Error())))
				return
			}
			if !yield(key, nil) {
				return
			}
		}
	}
}
