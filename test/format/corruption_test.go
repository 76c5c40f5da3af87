package format

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

var (
	counterKinds = []algo.Kind{algo.Consume, algo.Acquire, algo.Peek}
	quotaKinds   = []algo.Kind{
		algo.Consume, algo.Acquire, algo.Peek, algo.Block, algo.Pause, algo.Refund, algo.Charge,
		algo.Credit, algo.ConsumeUpTo, algo.Prefetch, algo.Inspect,
	}
	permitKinds = []algo.Kind{algo.Consume, algo.Acquire, algo.Peek, algo.Block, algo.Pause, algo.Refund, algo.Renew, algo.Inspect}
)

// validKinds returns every operation kind that a limiter sends for the sample's rules, except Reset.
func (s *sample) validKinds() []algo.Kind {
	if s.rules.LimitsConcurrency() {
		return permitKinds
	}
	return quotaKinds
}

// newOp returns an operation with cost 1 and the arguments that any kind needs.
func (s *sample) newOp() algo.Op {
	return algo.Op{Rules: s.rules, N: 1, Args: &algo.OpArgs{Receipt: algo.Receipt{ID: sampleID, At: base, N: 1}, Holder: holderA}}
}

// sendWithValidKeys runs op on the key "corrupt" and on valid keys in one batch, and returns the error of the corrupt
// key. The valid keys must be unaffected.
func (f *fixture) sendWithValidKeys(op algo.Op) error {
	f.t.Helper()
	const corruptIndex = 4
	valid := []string{"a", "b", "c", "d", "e", "f"}
	f.runCommand(append([]string{"DEL"}, valid...)...)
	results := f.send(op, slices.Insert(valid, corruptIndex, "corrupt")...)
	corrupt := results[corruptIndex]
	mustAllow := op.Kind.IsAttempt() && op.Kind != algo.Prefetch // a prefetch takes a tenth of the limit, which rounds to 0 for a small one
	for _, r := range slices.Delete(results, corruptIndex, corruptIndex+1) {
		allowed := r.Result.Allowed && r.Result.Count == op.N
		if r.Err != nil || mustAllow && !allowed {
			f.t.Fatalf("kind %d on a valid key: got %+v, %v, want no error and, for an attempt, Allowed with count %d", op.Kind, r.Result, r.Err, op.N)
		}
	}
	if corrupt.Err != nil && corrupt.Result.Allowed {
		f.t.Fatalf("kind %d on the corrupt key: got Allowed with error %v, want a denial", op.Kind, corrupt.Err)
	}
	return corrupt.Err
}

// requireErrFormat checks that each of kinds fails with ErrFormat on the value that command stores, and that Reset
// deletes the value.
func (f *fixture) requireErrFormat(op algo.Op, kinds []algo.Kind, command ...string) {
	f.t.Helper()
	for _, op.Kind = range kinds {
		f.runCommand("DEL", "corrupt")
		f.runCommand(command...)
		f.runCommand("PEXPIRE", "corrupt", fmt.Sprint(day))
		before, _ := f.runCommand("DUMP", "corrupt").ToString()
		if err := f.sendWithValidKeys(op); !errors.Is(err, algo.ErrFormat) {
			f.t.Fatalf("kind %d after %q: got %v, want ErrFormat", op.Kind, command, err)
		}
		// INCR has already incremented a negative number when the script detects it.
		mayChange := op.Rules == nil && op.Kind == algo.Consume
		if after, _ := f.runCommand("DUMP", "corrupt").ToString(); after != before && !mayChange {
			f.t.Fatalf("kind %d after %q changed the value", op.Kind, command)
		}
	}
	op.Kind = algo.Reset
	if err := f.sendWithValidKeys(op); err != nil {
		f.t.Fatalf("Reset after %q: %v", command, err)
	}
	if _, expires := f.readStored("corrupt"); expires != 0 {
		f.t.Fatalf("Reset after %q did not delete the key", command)
	}
}

func TestLuaCounter_CorruptValueFailsOnlyItsKey(t *testing.T) {
	f := newFixture(t)
	op := algo.Op{Limit: 1 << 62, Window: day, N: 1}
	for _, value := range []string{
		"", "abc", "1.5", "1e3", "0x10", " 1", "+1", "-5", "-1", "00", "007", "9223372036854775807", "99999999999999999999",
		version1.value, storeCounter,
	} {
		f.requireErrFormat(op, counterKinds, "SET", "corrupt", value)
	}
	f.requireErrFormat(op, counterKinds, "RPUSH", "corrupt", "1")
}

func TestLuaQuota_CorruptValueFailsOnlyItsKey(t *testing.T) {
	f := newFixture(t)
	f.setClock(version1.state.Written)
	afterVersion := version1.value[1:]
	permitsInVersion1 := "\x01" + withPermits.value[1:]
	for _, op := range []algo.Op{version1.newOp(), {Rules: newRuleSet(version1.rules.Rules[0]), N: 1}} {
		kinds := quotaKinds
		if op.Args == nil {
			kinds = counterKinds // the script's fast path
		}
		for _, value := range []string{
			"7", "\x00" + afterVersion, "\x03" + afterVersion, "\x03" + afterVersion[:60], version1.value + "\x00", permitsInVersion1, storeCounter,
		} {
			f.requireErrFormat(op, kinds, "SET", "corrupt", value)
		}
		f.requireErrFormat(op, kinds, "HSET", "corrupt", "a", "1")
	}
}

func TestLuaQuota_RejectsTruncatedValue(t *testing.T) {
	f := newFixture(t)
	// Truncation at a record boundary leaves a valid value with fewer records.
	for sample, recordEnds := range map[*sample][]int{&version1: {18, 61, 104, 171}, &withPermits: {18}} {
		f.setClock(sample.state.Written)
		for size := 1; size < len(sample.value); size++ {
			if !slices.Contains(recordEnds, size) {
				kind := sample.validKinds()[size%len(sample.validKinds())]
				f.requireErrFormat(sample.newOp(), []algo.Kind{kind}, "SET", "corrupt", sample.value[:size])
			}
		}
	}
}

func pickRandom[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// corruptValue overwrites a few bytes or whole fields, but not the version.
func corruptValue(rng *rand.Rand, valid string) string {
	value := []byte(valid)
	for range 1 + rng.IntN(6) {
		first, fill := 1+rng.IntN(len(value)-1), pickRandom(rng, 0, 0xff, byte(rng.Uint32()))
		for i := range value[first:min(first+pickRandom(rng, 1, 1, 6), len(value))] {
			value[first+i] = fill
		}
	}
	return string(value)
}

// A corrupt field may look valid, so any result is accepted, but no error other than ErrFormat.
func TestLuaQuota_CorruptFieldsCauseOnlyErrFormat(t *testing.T) {
	f := newFixture(t)
	for seed := range uint64(500) {
		rng := rand.New(rand.NewPCG(seed, 0))
		stored := pickRandom(rng, samples...)
		value := corruptValue(rng, stored.value)
		f.runCommand("SET", "corrupt", value)
		f.setClock(stored.state.Written + rng.Int64N(40_000))
		caller := pickRandom(rng, stored, stored, pickRandom(rng, samples...))
		op := caller.newOp()
		for range 2 {
			op.Kind = pickRandom(rng, caller.validKinds()...)
			if err := f.sendWithValidKeys(op); err != nil && !errors.Is(err, algo.ErrFormat) {
				t.Fatalf("seed %d, kind %d, rules of %q, on %x: %v", seed, op.Kind, caller.name, value, err)
			}
		}
	}
}

func FuzzDecodeAndApply(f *testing.F) {
	for i, sample := range samples {
		for kind := range sample.validKinds() {
			f.Add(sample.value, uint8(i), uint8(kind), uint16(0))
		}
	}
	f.Fuzz(func(t *testing.T, value string, rules, kind uint8, delay uint16) {
		var state algo.State
		if state.Decode(value) != nil {
			return
		}
		caller := samples[int(rules)%len(samples)]
		op := caller.newOp()
		op.Kind = caller.validKinds()[int(kind)%len(caller.validKinds())]
		var result algo.Result
		state.Apply(&op, algo.ClockReading{Clock: caller.state.Written + int64(delay)}, &result, new(algo.ResultDetail))
		if result.Remaining < 0 {
			t.Errorf("result: got %+v, want Remaining >= 0", result)
		}
	})
}
