package recordstore

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/store"
)

// batchUpdate applies one batch to its keys. The store may call apply more than once.
type batchUpdate struct {
	groups  []batcher.MergedCalls
	keys    []string // sorted and distinct
	entries []entry  // entries[i] is the value of keys[i]

	applied        bool // the last call of apply set every result
	mayHaveWritten bool // some call of apply returned records to save
}

// entry is one key's value: a counter or a quota's state, depending on the operations on the key.
type entry struct {
	stored  string
	counter algo.Counter
	state   algo.State
	isQuota bool
	decoded bool
	err     error
	changed bool
}

func newBatchUpdate(groups []batcher.MergedCalls) *batchUpdate {
	u := &batchUpdate{groups: groups, keys: make([]string, 0, len(groups))}
	for i := range groups {
		for j := range groups[i].First.Items {
			u.keys = append(u.keys, groups[i].First.Items[j].Key)
		}
	}
	slices.Sort(u.keys)
	u.keys = slices.Compact(u.keys)
	return u
}

// apply is the change callback of Update.
func (u *batchUpdate) apply(now time.Time, values [][]byte) []store.Record {
	u.applied = len(values) == len(u.keys)
	if !u.applied {
		return nil
	}
	u.entries = make([]entry, len(u.keys))
	for i, value := range values {
		u.entries[i].stored = string(value)
	}
	for i := range u.groups {
		reading := algo.ClockReading{Clock: now.UnixMilli(), NewID: rand.Uint32()}
		if g := &u.groups[i]; g.IsTransaction() {
			u.runTransaction(g.First, reading)
		} else {
			u.runGroup(g, reading)
		}
	}

	var records []store.Record
	for i := range u.entries {
		if e := &u.entries[i]; e.changed {
			records = append(records, e.toRecord(u.keys[i], now.UnixMilli()))
		}
	}
	u.mayHaveWritten = u.mayHaveWritten || len(records) > 0
	return records
}

// loadEntry returns the decoded entry for item's key. A Reset clears a value that cannot be decoded.
func (u *batchUpdate) loadEntry(item *batcher.Item) *entry {
	i, _ := slices.BinarySearch(u.keys, item.Key)
	e := &u.entries[i]
	if !e.decoded {
		e.decoded, e.isQuota = true, item.Op.Rules != nil
		if e.isQuota {
			e.err = e.state.Decode(e.stored)
		} else {
			e.err = e.counter.Decode(e.stored)
		}
	}
	if e.err != nil && item.Op.Kind == algo.Reset {
		*e = entry{decoded: true, isQuota: e.isQuota, changed: true}
	}
	return e
}

func (u *batchUpdate) runGroup(g *batcher.MergedCalls, reading algo.ClockReading) {
	e := u.loadEntry(&g.First.Items[0])
	for call := g.First; call != nil; call = call.Next {
		item := &call.Items[0]
		item.Reply = batcher.Reply{Err: e.err}
		switch {
		case e.err != nil:
		case e.isQuota:
			e.changed = e.state.Apply(&item.Op, reading, &item.Result, &item.Detail) || e.changed
		default:
			before := e.counter
			e.counter.Apply(&item.Op, reading.Clock, &item.Result)
			e.changed = e.changed || e.counter != before
		}
	}
}

func (u *batchUpdate) runTransaction(call *batcher.Call, reading algo.ClockReading) {
	entries, states := make([]*entry, len(call.Items)), make([]*algo.State, len(call.Items))
	for i := range call.Items {
		entries[i] = u.loadEntry(&call.Items[i])
		if entries[i].err != nil {
			call.Fail(batcher.ErrTxUnsupported, false)
			return
		}
		states[i] = &entries[i].state
	}
	for i, txOp := range call.RunTransaction(states, reading) {
		entries[i].changed = entries[i].changed || txOp.Changed
	}
}

func (e *entry) toRecord(key string, now int64) store.Record {
	expires, encode := e.counter.Expires, e.counter.Encode
	if e.isQuota {
		expires, encode = e.state.Expires(), e.state.Encode
	}
	if expires <= now {
		return store.Record{Key: key}
	}
	return store.Record{Key: key, Value: encode(make([]byte, 0, 64)), Expires: time.UnixMilli(expires)}
}
