package algo

import (
	"errors"
	"reflect"
	"slices"
	"testing"
)

// The golden bytes of each layout are in test/format.

// allRecordsState has a record of each layout, and the maximum value of a field.
var allRecordsState = State{
	ID: 1<<32 - 1, Denying: true, Written: epoch, Blocked: MaxID,
	Usages: []Usage{
		{Algorithm: TokenBucket, Window: MaxDuration, Until: 1, Locked: 2, Start: 3, Refilled: 4, Used: MaxUsed, Extra: 5},
		{Algorithm: SlidingLog, Window: second, Until: 6, Used: 3, Log: []LogEntry{{At: 7, N: 1}, {At: 8, N: 2}}},
		{Algorithm: Concurrency, Until: 9, Used: 2, Log: []LogEntry{{At: 9, N: 2, Holder: MaxID}}},
		{Algorithm: 100, Window: 10, Until: 11}, // an algorithm from a future release
	},
	Metadata: []MetadataRecord{{TombstoneKind, 0, 12, [3]int64{13, 14, 15}}, {255, 16, 17, [3]int64{18, 19, MaxID}}},
}

func TestDecode_RoundTrip(t *testing.T) {
	got := State{Usages: make([]Usage, 9), Metadata: make([]MetadataRecord, 9)} // Decode must overwrite these
	if err := got.Decode(string(allRecordsState.Encode(nil))); err != nil || !reflect.DeepEqual(got, allRecordsState) {
		t.Errorf("got  %+v, %v\nwant %+v", got, err, allRecordsState)
	}
	if err := got.Decode(""); err != nil || got.Expires() != 0 {
		t.Errorf(`Decode("") = %+v, %v; want an expired state and no error`, got, err)
	}

	var counter Counter
	want := Counter{Count: 1 << 52, Expires: MaxID}
	if err := counter.Decode(string(want.Encode(nil))); err != nil || counter != want {
		t.Errorf("got %+v, %v; want %+v", counter, err, want)
	}
}

func TestEncode_Version2OnlyForConcurrency(t *testing.T) {
	for algorithm, want := range map[Algorithm]byte{FixedWindow: 1, SlidingWindow: 1, SlidingLog: 1, TokenBucket: 1, Calendar: 1, Concurrency: 2} {
		state := State{Usages: []Usage{{Algorithm: algorithm}}, Metadata: allRecordsState.Metadata}
		if got := state.Encode(nil)[0]; got != want {
			t.Errorf("algorithm %d: got version %d, want %d", algorithm, got, want)
		}
	}
}

func TestDecode_RejectsCorruptValues(t *testing.T) {
	valid, counter := string(allRecordsState.Encode(nil)), string((&Counter{Count: 1, Expires: epoch}).Encode(nil))
	wrongSum := State{Usages: []Usage{{Algorithm: SlidingLog, Used: 2, Log: []LogEntry{{At: 1, N: 1}}}}}
	oversizedLog := append48(append([]byte(valid[:headerSize]), byte(SlidingLog)), 1, 1, 0, 0, 0, 0, MaxID)
	for name, value := range map[string]string{
		"text":                  "42",
		"counter":               counter,
		"version 0":             "\x00" + valid[1:],
		"version 3":             "\x03" + valid[1:],
		"permits in version 1":  "\x01" + valid[1:],
		"trailing byte":         valid + "\x00",
		"wrong log sum":         string(wrongSum.Encode(nil)),
		"wrong log entry count": string(oversizedLog),
	} {
		if err := new(State).Decode(value); !errors.Is(err, ErrFormat) {
			t.Errorf("State.Decode, %s: got %v, want ErrFormat", name, err)
		}
	}
	for name, value := range map[string]string{
		"text":              "42",
		"state":             valid,
		"wrong tag":         "d" + counter[1:],
		"negative count":    "c\xff" + counter[2:],
		"missing last byte": counter[:len(counter)-1],
		"trailing byte":     counter + "\x00",
	} {
		if err := new(Counter).Decode(value); !errors.Is(err, ErrFormat) {
			t.Errorf("Counter.Decode, %s: got %v, want ErrFormat", name, err)
		}
	}
}

func TestDecode_TruncatedValueIsValidOnlyAtRecordBoundary(t *testing.T) {
	value := string(allRecordsState.Encode(nil))
	var validSizes []int
	for size := 1; size <= len(value); size++ {
		if new(State).Decode(value[:size]) == nil {
			validSizes = append(validSizes, size)
		}
	}
	if want := []int{18, 61, 128, 189, 232, 275, 318}; !slices.Equal(validSizes, want) {
		t.Errorf("valid prefix sizes: got %v, want %v", validSizes, want)
	}
}
