// Package store defines the interface to the storage that a limiter's replicas share: one method, which reads
// a set of keys and writes a subset of them in one atomic transaction. The limiter does all the arithmetic, so
// values are opaque to a store.
//
// Package sqlstore has stores for PostgreSQL and SQLite. To write another, implement [Store], pass it to
// ratelimiter.WithStore, and test it against this contract with storetest.Run. The simplest Update does this:
//
//  1. If the context is done, return its error.
//  2. Lock the keys, present or not. They are sorted, so locking them in order cannot deadlock.
//  3. Read the clock, and then each key's value. A value whose expiry is not after that time counts as absent.
//  4. Call change, and save either all of the records that it returns or none.
//  5. Unlock, even if change panicked.
//
// A store may instead use optimistic concurrency: read without locks, save only if none of the keys has changed
// since the read, and otherwise retry. That check must cover the keys that were absent, and those that were read
// but not written.
//
// A store must also remove expired records on its own, in small batches: most keys are never accessed again.
package store

import (
	"context"
	"iter"
	"time"
)

// MaxKeys is the maximum number of keys in one call of [Store.Update].
const MaxKeys = 128

// Record is a value to save under a key, replacing the key's value and expiry.
type Record struct {
	// Key is one of the keys passed to Update. No two records of one result have the same key.
	Key string
	// Value is arbitrary bytes, and never empty. A nil Value deletes the key, which may already be absent.
	Value []byte
	// Expires is the time, on the store's clock, from which the key counts as absent. It may be in the past, or
	// centuries in the future. A store may round it up, by at most a millisecond. It is ignored for a deletion.
	Expires time.Time
}

// Store holds the limiter's records. It must be safe for concurrent use.
type Store interface {
	// Update reads keys, calls change with the store's time and their values (nil if absent or expired), and saves the
	// records that it returns, all in one atomic transaction. values[i] is the value of keys[i]. A key with no record
	// keeps its value and expiry. change often returns no records.
	//
	// Keys are sorted, distinct and arbitrary bytes. There are at most 128, and a key may exceed 64 KiB. Two keys are
	// equal only if their bytes are equal.
	//
	// A store may call change again after a conflict, if nothing was committed: it saves the last result. It never
	// calls change concurrently, or after Update returns.
	//
	// The store's time comes from one clock for all replicas, and is no earlier than the time of the Update that wrote
	// any of the values, unless that clock was set back.
	//
	// change does not modify values, and the store does not modify keys or records. The caller may reuse a record's
	// bytes after Update returns, so a store that retains them in memory must copy them.
	//
	// Update returns promptly after ctx is done, with an error that wraps the context's error. If ctx is already done,
	// it saves nothing. After any other error, either all of the records were saved or none.
	Update(ctx context.Context, keys []string, change func(now time.Time, values [][]byte) []Record) error
}

// Scanner is a [Store] that can list its keys. It is optional: only listing a quota's keys needs it.
type Scanner interface {
	// Scan yields each unexpired key that starts with prefix, exactly once and in any order. prefix is arbitrary
	// bytes, not a pattern. A key that is written or removed during the scan may be omitted. An error, such as the
	// error of a context that is done, ends the sequence.
	//
	// The consumer may be slow, stop early, or call Update, so Scan holds no lock while it yields.
	Scan(ctx context.Context, prefix string) iter.Seq2[string, error]
}
