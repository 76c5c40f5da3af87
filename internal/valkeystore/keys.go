package valkeystore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

const (
	// scanCount is the COUNT of each SCAN, which takes the server a fraction of a millisecond.
	scanCount = 500
	// minScanTimeout is the minimum timeout of each command of a scan.
	minScanTimeout = 3 * time.Second
)

var (
	errProxyScan = errcontext.Errorf("ratelimiter", "%w: keys can't be listed through a proxy, which may show only one shard's: "+
		"connect to each server itself, or if there is only one, set multi_key_scripts to true", errors.ErrUnsupported)
	errSlotsMoved = batcher.NewStoreError("the cluster moved slots during the scan, so keys may be missing: list them again")

	globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)
)

// Keys yields the stored keys that begin with prefix, one primary at a time. As with any SCAN, a key may be repeated
// if the server's hash table shrinks meanwhile. An error ends the sequence.
func (s *Store) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := s.list(ctx, globEscaper.Replace(prefix)+"*", yield); err != nil {
			yield("", cmp.Or(ctx.Err(), err))
		}
	}
}

func (s *Store) list(ctx context.Context, pattern string, yield func(string, error) bool) error {
	client := s.opts.Client()
	if client == nil {
		return errNoConnection
	}
	if client.Mode() != valkey.ClientModeCluster && !s.multiKey(client) {
		return errProxyScan
	}
	timeout := max(s.opts.Timeout(), minScanTimeout)
	before, err := FindPrimaries(ctx, client, timeout)
	if err != nil {
		return err
	}
	for _, node := range before.Nodes {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			page, err := scan(ctx, node, cursor, pattern, timeout)
			if err != nil {
				return err
			}
			for _, key := range page.Elements {
				if !yield(key, nil) {
					return nil
				}
			}
			cursor = page.Cursor
		}
	}
	after, err := FindPrimaries(ctx, client, timeout)
	if err == nil && !slices.Equal(before.slots, after.slots) {
		return errSlotsMoved
	}
	return err
}

func scan(ctx context.Context, node valkey.Client, cursor uint64, pattern string, timeout time.Duration) (valkey.ScanEntry, error) {
	reply, err := DoWithTimeout(ctx, node, node.B().Scan().Cursor(cursor).Match(pattern).Count(scanCount).Build(), timeout)
	switch {
	case err == nil:
		return reply.AsScanEntry()
	case aclErrorPattern.MatchString(err.Error()):
		return valkey.ScanEntry{}, errcontext.Errorf("ratelimiter", "%w: the ACL forbids SCAN: give this user +scan to list keys", errors.ErrUnsupported)
	case unknownCommandPattern.MatchString(err.Error()):
		return valkey.ScanEntry{}, errcontext.Errorf("ratelimiter", "%w: the server has no SCAN, so keys can't be listed", errors.ErrUnsupported)
	}
	return valkey.ScanEntry{}, batcher.NewStoreError("SCAN: " + err.Error())
}

// DoWithTimeout sends one command without the batcher. Cancellation of ctx is not passed to the client, since
// canceling a dial would fail the calls that share it.
func DoWithTimeout(ctx context.Context, node valkey.Client, command valkey.Completed, timeout time.Duration) (valkey.ValkeyMessage, error) {
	result, replied := async.RunWithTimeout(ctx, timeout, func(ctx context.Context) valkey.ValkeyResult {
		deadline, _ := ctx.Deadline()
		uncancelable, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
		defer cancel()
		return node.Do(uncancelable, command)
	})
	if !replied {
		return valkey.ValkeyMessage{}, fmt.Errorf("no reply within %v", timeout)
	}
	return result.ToMessage()
}
