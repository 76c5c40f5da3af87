package model

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/recordstore"
	"github.com/ratelimiter/ratelimiter/store"
)

// Implementation stores and evaluates quotas, on a clock that the trace sets. Times are Unix milliseconds, centuries
// in the future, so that no key expires by the real clock.
type Implementation interface {
	fmt.Stringer
	// Exchange runs one batch at time clock, and fills in its results.
	Exchange(clock int64, groups []batcher.MergedCalls) error
	// ReadStored returns the value and expiry of key, or "" and 0 if it does not exist.
	ReadStored(key string) (value string, expires int64)
	// Evict deletes key, to simulate an eviction.
	Evict(key string)
}

// goImplementation calls package algo directly. It runs every call with and without a ResultDetail, since calls
// without one may take the fast path.
type goImplementation struct {
	withDetail, withoutDetail stateMap
	lastID                    uint32
}

type stateMap map[string]*algo.State

func (s stateMap) getOrCreate(key string) *algo.State {
	if s[key] == nil {
		s[key] = new(algo.State)
	}
	return s[key]
}

func (*goImplementation) String() string { return "Go" }

func (g *goImplementation) Exchange(clock int64, groups []batcher.MergedCalls) error {
	for _, group := range groups {
		for call := group.First; call != nil; call = call.Next {
			g.lastID++
			err := g.applyCall(call.Items, algo.ClockReading{Clock: clock, NewID: g.lastID})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *goImplementation) applyCall(items []batcher.Item, at algo.ClockReading) error {
	var withDetail, withoutDetail []algo.TxOp
	var before []string
	for i := range items {
		item := &items[i]
		withDetail = append(withDetail, algo.TxOp{Op: &item.Op, State: g.withDetail.getOrCreate(item.Key), Result: &item.Result, Detail: &item.Detail})
		withoutDetail = append(withoutDetail, algo.TxOp{Op: &item.Op, State: g.withoutDetail.getOrCreate(item.Key), Result: new(algo.Result)})
		before = append(before, encodeState(withDetail[i].State))
	}
	applyTxOps(withDetail, at)
	applyTxOps(withoutDetail, at)
	for i, with := range withDetail {
		without, after := withoutDetail[i], encodeState(with.State)
		if *with.Result != *without.Result || with.Changed != without.Changed || after != encodeState(without.State) {
			return fmt.Errorf("fast and slow paths differ\nwith a ResultDetail: %+v, %+v\nwithout: %+v, %+v", with.Result, with.State, without.Result, without.State)
		}
		if !with.Changed && after != before[i] {
			return fmt.Errorf("state of key %s changed, but Changed is false: %+v", items[i].Key, with.State)
		}
	}
	return nil
}

func applyTxOps(txOps []algo.TxOp, at algo.ClockReading) {
	if len(txOps) > 1 {
		algo.Transact(txOps, at)
		return
	}
	p := &txOps[0]
	p.Changed = p.State.Apply(p.Op, at, p.Result, p.Detail)
}

func encodeState(s *algo.State) string {
	if s.Expires() == 0 {
		return ""
	}
	return string(s.Encode(nil))
}

func (g *goImplementation) ReadStored(key string) (string, int64) {
	return encodeState(g.withDetail.getOrCreate(key)), g.withDetail.getOrCreate(key).Expires()
}

func (g *goImplementation) Evict(key string) {
	delete(g.withDetail, key)
	delete(g.withoutDetail, key)
}

// NewStoreImplementation returns the Implementation that a limiter uses for s: package recordstore.
func NewStoreImplementation(tb testing.TB, s store.Store) Implementation {
	impl := &storeImplementation{tb: tb, store: s, expiries: map[string]int64{}}
	impl.backend = recordstore.New(recordstore.Options{Store: impl, Timeout: func() time.Duration { return time.Minute }})
	return impl
}

type storeImplementation struct {
	tb       testing.TB
	store    store.Store
	backend  *recordstore.Store
	clock    int64
	expiries map[string]int64 // as last written; a store does not return them
}

func (s *storeImplementation) String() string { return fmt.Sprintf("%T", s.store) }

// Update calls the store's Update, and passes the trace's time to the callback instead of the store's.
func (s *storeImplementation) Update(ctx context.Context, keys []string, update func(time.Time, [][]byte) []store.Record) error {
	return s.store.Update(ctx, keys, func(_ time.Time, values [][]byte) []store.Record {
		records := update(time.UnixMilli(s.clock), values)
		for _, r := range records {
			s.expiries[r.Key] = r.Expires.UnixMilli()
		}
		return records
	})
}

func (s *storeImplementation) Exchange(clock int64, groups []batcher.MergedCalls) error {
	s.clock = clock
	return s.backend.Exchange(s.tb.Context(), groups)
}

func (s *storeImplementation) ReadStored(key string) (value string, expires int64) {
	value = s.readAndWrite(key)
	if value == "" {
		return "", 0
	}
	return value, s.expiries[key]
}

func (s *storeImplementation) Evict(key string) { s.readAndWrite(key, store.Record{Key: key}) }

// readAndWrite returns the value of key, and writes records in the same update.
func (s *storeImplementation) readAndWrite(key string, records ...store.Record) (value string) {
	err := s.store.Update(s.tb.Context(), []string{key}, func(_ time.Time, values [][]byte) []store.Record {
		value = string(values[0])
		return records
	})
	if err != nil {
		s.tb.Fatal(err)
	}
	return value
}
