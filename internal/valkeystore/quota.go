package valkeystore

import (
	"encoding/binary"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

var quotaScript = (&script{encode: encodeQuota, decode: decodeQuotas}).load("usage.lua", "fastpath.lua", "value.lua", "mutations.lua", "quota.lua")

// quotaOutOfMemory is an error code that the quota script returns instead of a value.
const quotaOutOfMemory = 1

func encodeQuota(buf []byte, r *scriptCall, item *batcher.Item, txSize int) []byte {
	op, rules := &item.Op, item.Op.Rules.Rules
	buf = append(buf, byte(txSize), boolByte(op.Shadow), boolByte(op.WriteTombstone), byte(len(rules)))
	buf = appendNumbers(binary.BigEndian.AppendUint32(buf, r.newID), op.N)
	for i := range rules {
		rule := &rules[i]
		buf = appendNumbers(append(buf, byte(rule.Algorithm)), rule.Window, rule.Limit, rule.Capacity, rule.Lockout, rule.MaxLockout)
		switch rule.Algorithm {
		case algo.Calendar:
			// A key's time may be up to MaxLag ahead of the clock, and so in the next period.
			start, end := rule.Schedule.Bounds(r.expectedTime)
			_, lastEnd := rule.Schedule.Bounds(r.expectedTime + algo.MaxLag)
			buf = appendNumbers(buf, start, end, lastEnd)
		case algo.Concurrency:
			buf = appendNumbers(buf, rule.Lease)
		}
	}
	if op.Args == nil {
		return buf
	}
	args, lockout, block := op.Args, &op.Args.CachedBans.Lockout, &op.Args.CachedBans.Block
	buf = appendNumbers(buf,
		int64(args.Receipt.ID), args.Receipt.At, args.Receipt.N, args.Holder, args.Priority.Waiter, args.Priority.Waited,
		int64(op.Rules.LockoutRuleIndex(lockout)+1), lockout.Length,
		lockout.Age, lockout.Left, lockout.Seen, lockout.Until, block.Age, block.Left, block.Seen, block.Until)
	return appendNumbers(buf, args.Receipt.Levels[:len(rules)]...)
}

func decodeQuotas(x *batchRequest, r *scriptCall, reply valkey.ValkeyMessage) {
	var found []valkey.ValkeyMessage
	if reply.IsArray() {
		found, _ = reply.ToArray()
	}
	if len(found) != 1+r.keyCount() || found[0].IsString() {
		r.fail(invalidReply("got %d values, expected the time and %d values", len(found), r.keyCount()), true)
		return
	}
	clock := integerOf(&found[0])
	x.store.clockAhead.Store(clock - time.Now().UnixMilli())
	at := algo.ClockReading{Clock: clock, NewID: r.newID}

	found = found[1:]
	var stale scriptCall
	for _, g := range r.groups {
		values := found[:len(g.First.Items)]
		found = found[len(values):]
		now, isStale := staleAt(values)
		switch {
		case isStale:
			stale.groups, stale.expectedTime = append(stale.groups, g), now
		case g.IsTransaction():
			replayTransaction(g, values, at)
		default:
			x.replay(g, &values[0], at)
		}
	}
	if stale.groups != nil {
		stale.script, stale.newID = r.script, r.newID
		x.scriptCalls = append(x.scriptCalls, stale)
	}
}

// staleAt reports whether the calendar periods that were sent did not contain the server's time. The script then
// returns that time, negated, instead of a value.
func staleAt(found []valkey.ValkeyMessage) (now int64, stale bool) {
	for i := range found {
		if n := integerOf(&found[i]); n < 0 {
			return -n, true
		}
	}
	return 0, false
}

// decode decodes the value that the script read for a key. A Reset has deleted an unreadable value.
func decode(found *valkey.ValkeyMessage, op *algo.Op, into *algo.State) error {
	if integerOf(found) == quotaOutOfMemory {
		return errOutOfMemory
	}
	if !found.IsString() {
		return algo.ErrFormat
	}
	err := into.Decode(stringOf(found))
	if err != nil && op.Kind == algo.Reset {
		return into.Decode("")
	}
	return err
}

// replay computes each call's result from the value that the script read.
func (req *batchRequest) replay(g *batcher.MergedCalls, found *valkey.ValkeyMessage, at algo.ClockReading) {
	if err := decode(found, &firstItem(g).Op, &req.state); err != nil {
		g.Fail(err, false)
		return
	}
	for c := g.First; c != nil; c = c.Next {
		item := &c.Items[0]
		req.state.Apply(&item.Op, at, &item.Result, &item.Detail)
	}
}

// replayTransaction is replay for a transaction. If the script did not apply it, its items are retried separately, so
// that an error on one key affects only that key.
func replayTransaction(g *batcher.MergedCalls, found []valkey.ValkeyMessage, at algo.ClockReading) {
	states, statePtrs := make([]algo.State, len(found)), make([]*algo.State, len(found))
	for i := range found {
		statePtrs[i] = &states[i]
		if !found[i].IsString() {
			g.Fail(batcher.ErrTxUnsupported, false)
			return
		}
		if err := decode(&found[i], &g.First.Items[i].Op, statePtrs[i]); err != nil {
			g.Fail(err, true)
			return
		}
	}
	g.First.RunTransaction(statePtrs, at)
}
