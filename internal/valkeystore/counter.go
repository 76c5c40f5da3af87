package valkeystore

import (
	"encoding/binary"
	"math"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

var counterScript = (&script{encode: encodeCounter, decode: decodeCounters}).load("counter.lua")

// The error codes that the counter script returns instead of a count.
const (
	counterMissingTTL  = -1
	counterUnreadable  = -2
	counterOutOfMemory = -3
)

func encodeCounter(buf []byte, _ *scriptCall, item *batcher.Item, _ int) []byte {
	return appendNumbers(append(buf, boolByte(item.Op.FailOnMissingTTL)), item.Op.Limit, counterTTL(&item.Op))
}

// counterTTL is the TTL of a new key. A key still exists during the millisecond in which its PTTL is 0, so the TTL is
// the window less 1 ms. A TTL of 0 would delete the key.
func counterTTL(op *algo.Op) int64 { return max(op.Window-1, 1) }

// usesCounterFastPath reports whether the script call is a single Consume on one counter.
func (sc *scriptCall) usesCounterFastPath() bool {
	return sc.script == counterScript && len(sc.groups) == 1 && sc.groups[0].Count == 1 && firstItem(sc.groups[0]).Op.Kind == algo.Consume
}

func decodeCounters(_ *batchRequest, r *scriptCall, reply valkey.ValkeyMessage) {
	packed := stringOf(&reply)
	if len(packed) != 16*len(r.groups) {
		r.fail(invalidReply("got %d bytes, expected %d", len(packed), 16*len(r.groups)), true)
		return
	}
	number := func(i int) int64 {
		return int64(min(math.Float64frombits(binary.LittleEndian.Uint64([]byte(packed[8*i:8*i+8]))), 1<<62))
	}
	for i, g := range r.groups {
		switch found := number(i); found {
		case counterUnreadable:
			g.Fail(algo.ErrFormat, false)
		case counterOutOfMemory:
			g.Fail(errOutOfMemory, false)
		default:
			replayCounter(g, found, number(len(r.groups)+i))
		}
	}
}

// replayCounter computes each call's result from the count and PTTL that the script read.
func replayCounter(g *batcher.MergedCalls, found, pttl int64) {
	var counter algo.Counter
	if found > 0 {
		counter = algo.Counter{Count: found, Expires: pttl + 1}
	}
	missingTTL := found == counterMissingTTL
	for c := g.First; c != nil; c = c.Next {
		// The first call deletes a key that has no TTL, unless it is a Peek.
		item := &c.Items[0]
		item.Result.MissingTTL, missingTTL = missingTTL, missingTTL && item.Op.Kind == algo.Peek
		if item.Result.MissingTTL && item.Op.FailOnMissingTTL {
			item.Err = batcher.ErrMissingTTL
		} else {
			counter.Apply(&item.Op, 0, &item.Result)
		}
	}
}
