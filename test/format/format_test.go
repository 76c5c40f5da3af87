package format

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/store"
)

// replay calls run with each operation of the sample's history. run returns the receipt, if there is one.
func (s *sample) replay(run func(now int64, op algo.Op) algo.Receipt) {
	var last algo.Receipt
	for _, e := range s.history {
		op := algo.Op{Kind: e.kind, Rules: s.rules, N: e.n, Args: e.args, WriteTombstone: true}
		if e.kind == algo.Refund {
			op.Args = &algo.OpArgs{Receipt: last}
		}
		receipt := run(base+e.at, op)
		if receipt.N > 0 {
			last = receipt
		}
	}
}

func TestGoDecode_Samples(t *testing.T) {
	for _, sample := range samples {
		got := decodeState(t, sample.value)
		if !reflect.DeepEqual(*got, sample.state) {
			t.Errorf("%s:\ngot  %+v\nwant %+v", sample.name, *got, sample.state)
		}
		assert.Equal(t, sample.name+": expiry", got.Expires(), sample.expires)
	}
}

func TestGoEncode_Samples(t *testing.T) {
	for _, sample := range samples {
		var state algo.State
		sample.replay(func(now int64, op algo.Op) algo.Receipt {
			var detail algo.ResultDetail
			state.Apply(&op, algo.ClockReading{Clock: now, NewID: sampleID}, new(algo.Result), &detail)
			return detail.Receipt
		})
		if got := string(state.Encode(nil)); got != sample.value {
			t.Errorf("%s:\ngot  %x\nwant %x", sample.name, got, sample.value)
		}
	}
}

func TestLuaEncode_Samples(t *testing.T) {
	f := newFixture(t)
	for _, sample := range samples {
		sample.replay(func(now int64, op algo.Op) algo.Receipt {
			f.setClock(now)
			reply := f.send(op, sample.name)[0]
			assert.ErrorIs(t, reply.Err, nil)
			return reply.Detail.Receipt
		})
		got, expires := f.readStored(sample.name)
		assertQuotaValue(t, sample.name, got, sample.value)
		assert.Equal(t, sample.name+": expiry", expires, sample.expires)
	}
}

// Go computes the results, so the test checks how Lua decoded a value by the value that it stores next.
func TestLuaDecode_Samples(t *testing.T) {
	newSingleRuleOp := func(i, n int64) algo.Op { return algo.Op{Rules: newRuleSet(version1.rules.Rules[i]), N: n} }
	higherLimitOp := algo.Op{Rules: newRuleSet(algo.Rule{Limit: 9, Capacity: 9, Window: 65_536, Lockout: 1}), N: 1}
	noLockout := newRuleSet(algo.Rule{Algorithm: algo.TokenBucket, Limit: 1, Capacity: 7, Window: 10_000})
	newRefundOp := func(n int64, receipt algo.Receipt) algo.Op {
		receipt.ID = sampleID
		return algo.Op{Kind: algo.Refund, N: n, Args: &algo.OpArgs{Receipt: receipt}}
	}
	// newBan returns a ban that a replica saw at seenAt, and that ends at 20 s.
	newBan := func(seenAt int64) algo.Ban { return algo.Ban{Left: 10_000, Seen: base + seenAt, Until: base + 20_000} }
	newCachedBlockOp := func(seenAt int64) algo.Op {
		return algo.Op{Kind: algo.Peek, Rules: noLockout, N: 1, Args: &algo.OpArgs{CachedBans: algo.Bans{Block: newBan(seenAt)}}}
	}
	newCachedLockoutOp := func(seenAt int64) algo.Op {
		lockout := algo.Lockout{Ban: newBan(seenAt), Algorithm: algo.TokenBucket, Window: 10_000}
		return algo.Op{Kind: algo.Peek, N: 1, Args: &algo.OpArgs{CachedBans: algo.Bans{Lockout: lockout}}}
	}
	acquirePermitOp := algo.Op{N: 1, Args: &algo.OpArgs{Holder: 1}}
	const unchanged, changed = true, false

	f := newFixture(t)
	for name, c := range map[string]struct {
		sample    *sample
		at        int64
		op        algo.Op // uses the sample's rules if Rules is nil
		want      string
		unchanged bool
	}{
		"block":                  {&version1, 19_999, newSingleRuleOp(1, 1), "false, count 1, reason 3, retry 1", unchanged},
		"lockout":                {&version1, 29_999, higherLimitOp, "false, count 5, reason 2, retry 1", unchanged},
		"lockout expired":        {&version1, 30_000, higherLimitOp, "true, count 6, reason 0, retry 0", changed},
		"fixed window":           {&version1, 30_000, newSingleRuleOp(0, 1), "false, count 5, reason 1, retry 35536", unchanged},
		"sliding window":         {&version1, 20_000, newSingleRuleOp(1, 9), "true, count 10, reason 0, retry 0", changed},
		"log, full":              {&version1, 65_535, newSingleRuleOp(2, 4), "false, count 5, reason 1, retry 1", unchanged},
		"log":                    {&version1, 65_536, newSingleRuleOp(2, 4), "true, count 5, reason 0, retry 0", changed},
		"bucket, too few tokens": {&version1, 29_999, newSingleRuleOp(3, 3), "false, count 3, reason 1, retry 1", unchanged},
		"bucket":                 {&version1, 30_000, newSingleRuleOp(3, 3), "true, count 5, reason 0, retry 0", changed},
		"refund":                 {&version1, 12_000, newRefundOp(3, algo.Receipt{At: base, N: 4}), "false, count 2, reason 0, retry 0", changed},

		"block before the tombstone":   {&withMetadata, 10_000, newCachedBlockOp(1_000), "true, count 4, reason 0, retry 0", unchanged},
		"block after the tombstone":    {&withMetadata, 10_000, newCachedBlockOp(1_001), "false, count 4, reason 3, retry 10000", changed},
		"lockout before the tombstone": {&withMetadata, 10_000, newCachedLockoutOp(0), "false, count 4, reason 2, retry 7192", unchanged},
		"lockout after the tombstone":  {&withMetadata, 10_000, newCachedLockoutOp(1), "false, count 4, reason 2, retry 10000", changed},
		"waiter priority":              {&withMetadata, 11_499, algo.Op{Kind: algo.Acquire, Rules: noLockout, N: 1}, "false, count 4, reason 1, retry 10", unchanged},
		"waiter priority expired":      {&withMetadata, 11_500, algo.Op{Kind: algo.Acquire, Rules: noLockout, N: 1}, "true, count 5, reason 0, retry 0", changed},
		"repeated denial":              {&withMetadata, 18_000, algo.Op{N: 3}, "false, count 3, reason 1, retry 4000", unchanged},
		"refunds": { // at 22 s two tokens have refilled, and the refund total is two
			&withMetadata, 22_000, newRefundOp(2, algo.Receipt{At: base + 2_000, N: 2, Levels: [algo.MaxRules]int64{5}}),
			"false, count 1, reason 0, retry 0", changed,
		},

		"period":       {&withCalendar, midnight - base - 1, algo.Op{N: 3}, "true, count 10, reason 0, retry 0", changed},
		"period, full": {&withCalendar, midnight - base - 1, algo.Op{Kind: algo.Acquire, N: 4}, "false, count 7, reason 1, retry 1", unchanged},
		"next period":  {&withCalendar, midnight - base, algo.Op{N: 4}, "true, count 4, reason 0, retry 0", changed},

		"permits, full":    {&withPermits, 30_999, acquirePermitOp, "false, count 3, reason 1, retry 1", changed},
		"expired permit":   {&withPermits, 31_000, acquirePermitOp, "true, count 3, reason 0, retry 0", changed},
		"released permits": {&withPermits, 3_000, algo.Op{Kind: algo.Refund, Args: &algo.OpArgs{Holder: holderA}}, "false, count 1, reason 0, retry 0", changed},
		"another rule":     {&withPermits, 3_000, higherLimitOp, "true, count 1, reason 0, retry 0", changed},
	} {
		if c.op.Rules == nil {
			c.op.Rules = c.sample.rules
		}
		f.storeSample(c.sample)
		f.setClock(base + c.at)
		reply := f.send(c.op, "k")[0]
		result := reply.Result
		assert.ErrorIs(t, reply.Err, nil)
		assert.Equal(t, name, fmt.Sprintf("%t, count %d, reason %d, retry %d", result.Allowed, result.Count, result.Reason, result.RetryAfter), c.want)

		goState := decodeState(t, c.sample.value)
		goState.Apply(&c.op, algo.ClockReading{Clock: base + c.at}, new(algo.Result), nil)
		luaValue, _ := f.readStored("k")
		assertQuotaValue(t, name, luaValue, string(goState.Encode(nil)))
		assert.Equal(t, name+": value unchanged", luaValue == c.sample.value, c.unchanged)
	}
}

func TestLuaLockout_DoublesFromStoredBackoff(t *testing.T) {
	f := newFixture(t)
	f.storeSample(&withMetadata)
	f.setClock(base + 18_000)
	f.send(algo.Op{Rules: withMetadata.rules, N: 2}, "k")
	f.send(algo.Op{Rules: withMetadata.rules, N: 1}, "k")
	value, _ := f.readStored("k")
	assert.Equal(t, "lockout end", decodeFirstUsage(t, value).Locked, base+18_000+2*8_192)
}

func TestLuaQuota_RestoresMissingTTLOnDenial(t *testing.T) {
	f := newFixture(t)
	f.setClock(version1.state.Written)
	for _, kind := range []algo.Kind{algo.Consume, algo.Acquire} {
		f.runCommand("SET", "k", version1.value)
		f.send(algo.Op{Kind: kind, Rules: version1.rules, N: 1}, "k")
		if value, expires := f.readStored("k"); value != version1.value || expires != version1.expires {
			t.Errorf("kind %d: got %x with expiry %d, want %x with expiry %d", kind, value, expires, version1.value, version1.expires)
		}
	}
}

// fixedClockStore is a Store whose clock is fixed at base. It is not safe for concurrent use.
type fixedClockStore map[string]store.Record

func (s fixedClockStore) Update(_ context.Context, keys []string, update func(time.Time, [][]byte) []store.Record) error {
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i] = s[key].Value
	}
	for _, record := range update(time.UnixMilli(base), values) {
		s[record.Key] = record
	}
	return nil
}

func TestStoreCounter_ReadsAndWritesSample(t *testing.T) {
	records := fixedClockStore{"rl:old": {Value: []byte(storeCounter)}}
	rl := limitertest.Open(t, "", ratelimiter.WithStore(records))
	old := assert.For(t).Must(rl.Peek(t.Context(), "old"))
	assert.Equal(t, "count", old.Count, 3)
	assert.Equal(t, "ResetIn", old.ResetIn, time.Minute)

	for range 3 {
		assert.For(t).Must(rl.Allow(t.Context(), "new", 2, time.Minute))
	}
	assert.Equal(t, "value", string(records["rl:new"].Value), storeCounter)
	assert.Equal(t, "expiry", records["rl:new"].Expires.UnixMilli(), base+60_000)
}
