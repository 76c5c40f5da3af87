package format

import (
	_ "embed"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// releasedScript is the quota script of commit 50420db, which supports no metadata records, calendar rules or
// permits. It shares a server with the current script during an upgrade. Never change it.
//
//go:embed testdata/quota-50420db.lua
var releasedScript string

// sendReleased runs the released script once on the key "k", and reports whether it could read the value.
func (f *fixture) sendReleased(kind algo.Kind, n int64, rules *algo.RuleSet) (readable bool) {
	f.t.Helper()
	arg := assert.For(f.t).Must(binary.Append(nil, binary.BigEndian, struct {
		Keys, Repeats uint16
		Kind          algo.Kind
		NewID         uint32
		N             float64
		ChargedID     uint32
		ChargedAt     float64
	}{Keys: 1, Repeats: 1, Kind: kind, NewID: sampleID, N: float64(n)}))
	for _, r := range rules.Rules {
		numbers := []float64{float64(r.Window), float64(r.Limit), float64(r.Capacity), float64(r.Lockout)}
		arg = assert.For(f.t).Must(binary.Append(append(arg, byte(r.Algorithm)), binary.BigEndian, numbers))
	}
	reply := assert.For(f.t).Must(f.runCommand("EVAL", releasedScript, "1", "k", string(arg)).ToArray())
	if len(reply) < 2 {
		f.t.Fatalf("released script reply: got %d values, want at least 2", len(reply))
	}
	return reply[1].IsString()
}

func TestReleasedScript_WritesVersion1(t *testing.T) {
	f := newFixture(t)
	version1.replay(func(now int64, op algo.Op) algo.Receipt {
		f.setClock(now)
		f.sendReleased(op.Kind, op.N, op.Rules)
		return algo.Receipt{}
	})
	value, expires := f.readStored("k")
	assert.Equal(t, "value", value, version1.value)
	assert.Equal(t, "expiry", expires, version1.expires)
}

func TestReleasedScript_CountsAndPreservesMetadata(t *testing.T) {
	bucket := newRuleSet(algo.Rule{Algorithm: algo.TokenBucket, Limit: 1, Capacity: 5, Window: 10_000})
	f := newFixture(t)
	f.setClock(base + 11_000)
	for kind, wantUsed := range map[algo.Kind]int64{algo.Consume: 5, algo.Acquire: 5, algo.Charge: 5, algo.Block: 4, algo.Pause: 4} {
		f.storeSample(&withMetadata)
		assert.Equal(t, "readable", f.sendReleased(kind, 1, bucket), true)
		value, _ := f.readStored("k")
		got := decodeState(t, value)
		if got.Written != base+11_000 || decodeFirstUsage(t, value).Used != wantUsed || !slices.Equal(got.Metadata, withMetadata.state.Metadata) {
			t.Errorf("kind %d: released script stored %+v, want Used %d and unchanged metadata", kind, got, wantUsed)
		}

		// The released script writes the metadata before the usage, and the current script must find both.
		f.send(algo.Op{Kind: algo.Charge, Rules: bucket, N: 1}, "k")
		value, _ = f.readStored("k")
		got = decodeState(t, value)
		if decodeFirstUsage(t, value).Used != wantUsed+1 || len(got.Metadata) != len(withMetadata.state.Metadata) {
			t.Errorf("after kind %d: current script stored %+v, want Used %d and all metadata records", kind, got, wantUsed+1)
		}
	}
}

func TestReleasedScript_PreservesTombstoneAndCalendarExpiry(t *testing.T) {
	perSecond := newRuleSet(algo.Rule{Limit: 5, Capacity: 5, Window: 1_000})
	f := newFixture(t)
	f.setClock(base + 2_000)

	f.send(algo.Op{Kind: algo.Block, Rules: perSecond, WriteTombstone: true}, "k") // an unblock
	f.sendReleased(algo.Consume, 1, perSecond)
	value, expires := f.readStored("k")
	metadata := decodeState(t, value).Metadata
	if len(metadata) == 0 {
		t.Fatalf("value %x: got no metadata records, want a tombstone", value)
	}
	assert.Equal(t, "tombstone", metadata[0], algo.MetadataRecord{Kind: algo.TombstoneKind, Until: expires, Values: [3]int64{0, base + 2_000}})
	assert.Equal(t, "expiry with a tombstone", expires, base+2_000+366*day)

	f.storeSample(&withCalendar)
	f.sendReleased(algo.Consume, 1, perSecond)
	_, expires = f.readStored("k")
	assert.Equal(t, "expiry with a calendar", expires, midnight)
	assert.Equal(t, "used today", f.send(algo.Op{Kind: algo.Peek, Rules: withCalendar.rules, N: 1}, "k")[0].Result.Count, 7)
	assert.Equal(t, "used this second", f.send(algo.Op{Kind: algo.Peek, Rules: perSecond, N: 1}, "k")[0].Result.Count, 1)
}

func TestReleasedScript_RejectsAndPreservesPermits(t *testing.T) {
	f := newFixture(t)
	f.setClock(withPermits.state.Written)
	f.storeSample(&withPermits)
	assert.Equal(t, "readable", f.sendReleased(algo.Consume, 1, version1.rules), false)
	value, _ := f.readStored("k")
	assert.Equal(t, "value", value, withPermits.value)
}
