package batcher_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

const (
	timeout           = 512 * time.Millisecond
	baseInFlight      = 3
	maxInFlight       = baseInFlight + 32
	unresponsiveDelay = time.Hour
)

var errBackend = batcher.NewStoreError("backend failure")

// backend counts each key's operations as they arrive, and replies after a delay.
// A key is on the node that comes before its "/", if it has one.
type backend struct {
	mu           sync.Mutex
	delay        time.Duration
	failing      map[string]bool // by node
	removed      map[string]bool
	counts       map[string]int64
	batches      [][]int // each group's Count
	inFlight     int
	peakInFlight int
	reconnects   int
}

// fixture is a Batcher on a fake backend, under synctest.
type fixture struct {
	*backend
	batcher *batcher.Batcher
	t       *testing.T
}

func withFixture(t *testing.T, test func(*fixture)) {
	withWrappedBackend(t, func(b *backend) batcher.Backend { return b }, test)
}

// withWrappedBackend gives the Batcher a backend that wraps the fixture's.
func withWrappedBackend(t *testing.T, wrap func(*backend) batcher.Backend, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, backend: &backend{failing: map[string]bool{}, removed: map[string]bool{}, counts: map[string]int64{}}}
		f.batcher = batcher.New(batcher.Options{Backend: wrap(f.backend), Timeout: func() time.Duration { return timeout }, OnRoundTrip: func(time.Duration) {}})
		defer f.batcher.Close(context.Background())
		test(f)
	})
}

// locked reads or changes the backend.
func (b *backend) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *backend) setDelay(d time.Duration) { b.locked(func() { b.delay = d }) }

func (b *backend) setFailing(node string, on bool) { b.locked(func() { b.failing[node] = on }) }

func (b *backend) count(key string) (n int64) {
	b.locked(func() { n = b.counts[key] })
	return n
}

func (b *backend) sent() (batches [][]int) {
	b.locked(func() { batches = slices.Clone(b.batches) })
	return batches
}

func (b *backend) Exchange(ctx context.Context, groups []batcher.MergedCalls) error {
	var counts []int
	for _, g := range groups {
		counts = append(counts, g.Count)
	}
	b.locked(func() {
		b.batches, b.inFlight = append(b.batches, counts), b.inFlight+1
		b.peakInFlight = max(b.peakInFlight, b.inFlight)
	})
	defer b.locked(func() { b.inFlight-- })
	err := b.roundTrip(ctx, b.Node(groups[0].First.Items[0].Key), func() { b.apply(groups) })
	for i := 0; err != nil && i < len(groups); i++ {
		groups[i].Fail(err, false)
	}
	return err
}

func (b *backend) apply(groups []batcher.MergedCalls) {
	for _, g := range groups {
		for c := g.First; c != nil; c = c.Next {
			for i := range c.Items {
				item := &c.Items[i]
				b.counts[item.Key]++
				item.Reply = batcher.Reply{Result: algo.Result{Count: b.counts[item.Key]}}
			}
		}
	}
}

func (b *backend) roundTrip(ctx context.Context, node string, work func()) error {
	b.mu.Lock()
	delay, failing := b.delay, b.failing[node]
	if !failing {
		work()
	}
	b.mu.Unlock()
	if failing || !async.Sleep(ctx, delay) {
		return errBackend
	}
	return nil
}

func (b *backend) Probe(ctx context.Context, node string) error {
	return b.roundTrip(ctx, node, func() {})
}

func (b *backend) Reconnect() { b.locked(func() { b.reconnects++ }) }

// Weight is the operation's N, so that a test chooses it.
func (b *backend) Weight(op *algo.Op) int { return int(op.N) }

func (b *backend) Node(key string) string {
	if node, _, found := strings.Cut(key, "/"); found {
		return node
	}
	return ""
}

func (b *backend) Serves(node string) (serves bool) {
	b.locked(func() { serves = !b.removed[node] })
	return serves
}

// outcome is the reply to a call's first item.
type outcome struct {
	batcher.Reply
	pending *batcher.PendingReply
	elapsed time.Duration
}

// startCall starts a call, and returns once it blocks.
func (f *fixture) startCall(ctx context.Context, weight int64, keys ...string) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		var items []batcher.Item
		for _, key := range keys {
			items = append(items, batcher.Item{Key: key, Op: algo.Op{N: weight}})
		}
		start := time.Now()
		pending := f.batcher.Do(ctx, items)
		done <- outcome{items[0].Reply, pending, time.Since(start)}
	}()
	synctest.Wait()
	return done
}

func (f *fixture) start(key string) <-chan outcome { return f.startCall(context.Background(), 1, key) }

// startFull starts a call that fills a batch by itself.
func (f *fixture) startFull(key string) <-chan outcome {
	return f.startCall(context.Background(), batcher.MaxWeight, key)
}

// fillInFlight fills the in-flight list, so that the next calls are queued.
func (f *fixture) fillInFlight() {
	for range baseInFlight {
		f.start("filler")
	}
}
