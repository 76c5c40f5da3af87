package format

import (
	"encoding/hex"
	"errors"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// The bytes in this file were derived field by field from docs/storage.md. Stores keep such values for years, so every
// release must read them: never change them.

const (
	base     = 0x080000000000 // the time at which each history starts
	sampleID = 0x0a0b0c0d
	day      = 86_400_000
	midnight = base + 31_777_792 // the first after base, in UTC

	waiter           = 0x111213141516
	holderA, holderB = 0xa1a2a3a4a5a6, 0xb1b2b3b4b5b6
)

// sample is a quota's stored value, with its decoded state and the operations that produce it.
type sample struct {
	name    string
	value   string
	expires int64
	state   algo.State
	rules   *algo.RuleSet
	history []event
}

// event is an operation under the sample's rules, at milliseconds after base. A Refund applies to the last allowed
// charge.
type event struct {
	at   int64
	kind algo.Kind
	n    int64
	args *algo.OpArgs
}

var samples = []*sample{&version1, &withMetadata, &withCalendar, &withPermits}

var version1 = sample{
	name: "version 1",
	value: decodeHex(`
	01 01 0a0b0c0d 080000002ee0 080000004e20
	00 000000010000 080000010000 080000007530 080000000000 000000000000 000000000005 000000000000
	01 000000002000 080000006000 000000000000 080000002000 000000000000 000000000001 000000000004
	02 000000010000 080000012328 000000000000 000000000000 000000000000 000000000005 000000000002
	   080000000000 000000000004
	   080000002328 000000000001
	03 000000002710 08000000c350 000000000000 080000000000 080000002ee0 000000000004 0000000007d0`),
	expires: base + 9_000 + 65_536,
	state: algo.State{ID: sampleID, Denying: true, Written: base + 12_000, Blocked: base + 20_000, Usages: []algo.Usage{
		{Algorithm: algo.FixedWindow, Window: 65_536, Until: base + 65_536, Locked: base + 30_000, Start: base, Used: 5},
		{Algorithm: algo.SlidingWindow, Window: 8_192, Until: base + 3*8_192, Start: base + 8_192, Used: 1, Extra: 4},
		{Algorithm: algo.SlidingLog, Window: 65_536, Until: base + 9_000 + 65_536, Used: 5, Log: []algo.LogEntry{
			{At: base, N: 4}, {At: base + 9_000, N: 1},
		}},
		{Algorithm: algo.TokenBucket, Window: 10_000, Until: base + 50_000, Start: base, Refilled: base + 12_000, Used: 4, Extra: 2_000},
	}},
	rules: newRuleSet(
		algo.Rule{Algorithm: algo.FixedWindow, Limit: 5, Capacity: 5, Window: 65_536, Lockout: 18_000},
		algo.Rule{Algorithm: algo.SlidingWindow, Limit: 10, Capacity: 10, Window: 8_192},
		algo.Rule{Algorithm: algo.SlidingLog, Limit: 5, Capacity: 5, Window: 65_536},
		algo.Rule{Algorithm: algo.TokenBucket, Limit: 1, Capacity: 5, Window: 10_000},
	),
	history: []event{
		{at: 0, kind: algo.Consume, n: 4},
		{at: 9_000, kind: algo.Consume, n: 1},
		{at: 12_000, kind: algo.Consume, n: 1},   // locked out until 30 s
		{at: 12_000, kind: algo.Pause, n: 8_000}, // a block that writes no tombstone
	},
}

var withMetadata = sample{
	name: "metadata",
	value: decodeHex(`
	01 01 0a0b0c0d 080000002710 0800000007d0
	03 000000002710 08000000a410 080000004328 0800000007d0 080000002710 000000000004 000000001f40
	80 000000000000 0800000043e8 000000000000 080000000000 0800000003e8 000000000000 000000000000
	82 000000002710 08000000a410 000000000000 000000000002 000000000000 000000000000 000000000000
	93 000000002710 080000008328 000000000000 000000002000 000000001000 000000003890 000000000000
	81 000000000000 080000002cec 000000000000 111213141516 08000000251c 000000000003 000000000000`),
	expires: base + 42_000,
	state: algo.State{
		ID: sampleID, Denying: true, Written: base + 10_000, Blocked: base + 2_000,
		Usages: []algo.Usage{{
			Algorithm: algo.TokenBucket, Window: 10_000, Until: base + 42_000, Locked: base + 17_192,
			Start: base + 2_000, Refilled: base + 10_000, Used: 4, Extra: 8_000,
		}},
		Metadata: []algo.MetadataRecord{
			{Kind: algo.TombstoneKind, Until: base + 17_384, Values: [3]int64{base, base + 1_000}},
			{Kind: algo.RefundTotalKind, Window: 10_000, Until: base + 42_000, Values: [3]int64{2}},
			{Kind: algo.LockoutBackoffKind + algo.MetadataKind(algo.TokenBucket), Window: 10_000, Until: base + 33_576, Values: [3]int64{8_192, 4_096, 14_480}},
			{Kind: algo.PriorityKind, Until: base + 11_500, Values: [3]int64{waiter, base + 9_500, 3}},
		},
	},
	rules: newRuleSet(algo.Rule{Algorithm: algo.TokenBucket, Limit: 1, Capacity: 5, Window: 10_000, Lockout: 4_096, MaxLockout: 16_384}),
	history: []event{
		{at: 0, kind: algo.Reset},
		{at: 1_000, kind: algo.Block, n: 1_000},
		{at: 2_000, kind: algo.Consume, n: 5},
		{at: 2_000, kind: algo.Refund, n: 2},
		{at: 3_000, kind: algo.Consume, n: 3}, // locked out for 4,096 ms
		{at: 8_000, kind: algo.Consume, n: 1},
		{at: 9_000, kind: algo.Consume, n: 3}, // locked out for 8,192 ms
		{at: 10_000, kind: algo.Acquire, n: 3, args: &algo.OpArgs{Priority: algo.WaiterPriority{Waiter: waiter, Waited: 500}}},
	},
}

var withCalendar = sample{
	name: "calendar",
	value: decodeHex(`
	01 00 0a0b0c0d 0800000003e8 000000000000
	04 000000000002 080001e4e400 000000000000 080000000000 000000000000 000000000007 000000000000`),
	expires: midnight,
	state: algo.State{ID: sampleID, Written: base + 1_000, Usages: []algo.Usage{
		{Algorithm: algo.Calendar, Window: int64(calendar.Day), Until: midnight, Start: base, Used: 7},
	}},
	rules: newRuleSet(algo.Rule{
		Algorithm: algo.Calendar, Limit: 10, Capacity: 10, Window: int64(calendar.Day),
		Schedule: recordSampleError(calendar.New(calendar.Day, "", time.Time{})),
	}),
	history: []event{{at: 0, kind: algo.Consume, n: 3}, {at: 1_000, kind: algo.Consume, n: 4}},
}

var withPermits = sample{
	name: "version 2",
	value: decodeHex(`
	02 00 0a0b0c0d 0800000007d0 000000000000
	05 000000000000 080000007d00 000000000000 000000000000 000000000000 000000000003 000000000002
	   080000007918 000000000001 b1b2b3b4b5b6
	   080000007d00 000000000002 a1a2a3a4a5a6`),
	expires: base + 32_000,
	state: algo.State{ID: sampleID, Written: base + 2_000, Usages: []algo.Usage{
		{Algorithm: algo.Concurrency, Until: base + 32_000, Used: 3, Log: []algo.LogEntry{
			{At: base + 31_000, N: 1, Holder: holderB}, {At: base + 32_000, N: 2, Holder: holderA},
		}},
	}},
	rules: newRuleSet(algo.Rule{Algorithm: algo.Concurrency, Limit: 3, Capacity: 3, Lease: 30_000}),
	history: []event{
		{at: 0, kind: algo.Consume, n: 2, args: &algo.OpArgs{Holder: holderA}},
		{at: 1_000, kind: algo.Consume, n: 1, args: &algo.OpArgs{Holder: holderB}},
		{at: 2_000, kind: algo.Renew, n: 2, args: &algo.OpArgs{Holder: holderA}},
	},
}

// storeCounter is a counter in a Store: 3 calls, in a one-minute window that started at base.
var storeCounter = decodeHex(`63 0000000000000003 08000000ea60`)

func newRuleSet(rules ...algo.Rule) *algo.RuleSet { return &algo.RuleSet{Rules: rules} }

// decodeHex decodes a sample. TestMain fails the package if one is malformed.
func decodeHex(text string) string {
	return string(recordSampleError(hex.DecodeString(strings.Join(strings.Fields(text), ""))))
}

var sampleErrors []error

func recordSampleError[T any](value T, err error) T {
	sampleErrors = append(sampleErrors, err)
	return value
}

func TestMain(m *testing.M) {
	if err := errors.Join(sampleErrors...); err != nil {
		log.Fatal("invalid sample: ", err)
	}
	m.Run()
}
