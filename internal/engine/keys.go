package engine

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// pageSize is the number of keys that a scan holds at a time.
const pageSize = 512

// KeyPages yields the keys of a namespace, one page at a time. A page is valid until the next. An error ends the
// sequence.
func (e *Engine) KeyPages(ctx context.Context, s *Settings, namespace *Namespace) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		page := make([]string, 0, pageSize)
		var scanErr error
		for key, err := range e.keys(ctx, s, namespace) {
			scanErr = cmp.Or(e.checkRunning(ctx), err)
			if scanErr != nil {
				break
			}
			page = append(page, key)
			if len(page) < pageSize {
				continue
			}
			if !yield(page, nil) {
				return
			}
			page = page[:0]
		}
		if len(page) > 0 && !yield(page, nil) {
			return
		}
		// Close empties the memory table, which must not be mistaken for the end of the scan.
		if err := cmp.Or(scanErr, e.checkRunning(ctx)); err != nil {
			yield(nil, err)
		}
	}
}

func (e *Engine) checkRunning(ctx context.Context) error {
	if e.closed.Load() {
		return batcher.ErrClosed
	}
	return ctx.Err()
}

func (e *Engine) keys(ctx context.Context, s *Settings, namespace *Namespace) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if s.MemoryPrimary {
			for name := range e.memory.Scan(namespace.ID) {
				if !yield(name, nil) {
					return
				}
			}
			return
		}
		prefix := e.opts.StoreKey(s, namespace, "")
		for stored, err := range e.opts.Shared.Keys(ctx, prefix) {
			key := strings.TrimPrefix(stored, prefix)
			isEmpty := key == "" && err == nil
			if !isEmpty && !yield(key, err) {
				return
			}
		}
	}
}

// InspectResult is the stored state of one key.
type InspectResult = batcher.Reply

// InspectKeys inspects each key under its own rules. Unlike Decide, it does not update the decision counters or the
// caches, so a scan evicts nothing that calls rely on.
func (e *Engine) InspectKeys(ctx context.Context, s *Settings, namespace *Namespace, keys []string, rules []*algo.RuleSet) []InspectResult {
	// After one store error the remaining keys fail immediately, instead of each waiting for a timeout.
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	results := make([]InspectResult, len(keys))
	read := func(i int) {
		req := Request{Settings: s, Namespace: namespace, Key: keys[i], Op: algo.Op{Kind: algo.Inspect, Rules: rules[i], N: 1}}
		r := &results[i]
		r.Err = e.checkRunning(ctx)
		switch {
		case r.Err != nil:
		case s.MemoryPrimary:
			e.memory.Apply(req.key(), &req.Op, req.maxEntries(), &r.Result, &r.Detail)
		default:
			items := []batcher.Item{{Key: e.opts.StoreKey(s, namespace, req.Key), Op: req.Op}}
			e.batcher.Do(ctx, items)
			*r = items[0].Reply
		}
		if r.Err != nil && !errors.Is(r.Err, algo.ErrFormat) {
			fail(r.Err)
			r.Err = context.Cause(ctx)
		}
	}
	runParallel(len(keys), read)
	return results
}
