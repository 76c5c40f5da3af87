package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/engine/memstore"
)

const minute = 60_000

// counterStep is a delay followed by equal calls on a counter, with their expected results.
type counterStep struct {
	delay       int64
	op          algo.Op
	want        []algo.Result
	storedCount int64 // after the calls
}

// generateCounterTrace returns random steps, with delays in whole minutes. It is also the model that computes their
// expected results.
func generateCounterTrace(g generator) []counterStep {
	var count, ttl int64
	steps := make([]counterStep, 40)
	for i := range steps {
		s := &steps[i]
		s.delay = pickRandom[int64](g, 0, 0, 0, minute, 5*minute, ttl)
		if ttl -= s.delay; ttl <= 0 {
			count, ttl = 0, 0
		}
		s.op.Kind = pickRandom(g, algo.Consume, algo.Consume, algo.Consume, algo.Acquire, algo.Acquire, algo.Peek, algo.Reset)
		if s.op.Kind.IsAttempt() {
			s.op.N, s.op.Limit = 1, pickRandom[int64](g, 1, 3, 10, 10, math.MaxInt64)
			s.op.Window = pickRandom[int64](g, 5*minute, 10*minute, maxDuration)
		}
		for range pickRandom(g, 1, 1, 2+g.IntN(10)) {
			var result algo.Result
			switch s.op.Kind {
			case algo.Reset:
				count, ttl = 0, 0
			case algo.Consume, algo.Acquire:
				result.Allowed, ttl = count+1 <= s.op.Limit, cmp.Or(ttl, s.op.Window)
				if result.Allowed || s.op.Kind == algo.Consume {
					count++
				}
				result.Limit, result.Remaining = s.op.Limit, max(s.op.Limit-count, 0)
				if !result.Allowed {
					result.FirstDenial = s.op.Kind == algo.Consume && count-1 == s.op.Limit
					result.Reason, result.RetryAfter = algo.OverLimit, ttl
				}
			}
			result.Count, result.ResetIn = count, ttl
			s.want = append(s.want, result)
		}
		s.storedCount = count
	}
	return steps
}

func TestCounterTraces_MemoryMatchesModel(t *testing.T) {
	forEachSeed(20, func(seed uint64) {
		synctest.Test(t, func(t *testing.T) {
			table := memstore.New()
			for i, step := range generateCounterTrace(newGenerator(t, seed)) {
				time.Sleep(time.Duration(step.delay) * time.Millisecond)
				for _, want := range step.want {
					var got algo.Result
					table.Apply(algo.Key{Name: "k"}, &step.op, 1, &got, nil)
					if got != want {
						t.Fatalf("seed %d, step %d, %+v:\ngot  %+v\nwant %+v", seed, i, step.op, got, want)
					}
				}
			}
		})
	})
}

// The counter script's only clock is the key's TTL. So the test simulates a delay by shortening the TTL, and rounds
// away the real time that elapses.
func TestCounterTraces_LuaMatchesModel(t *testing.T) {
	s := startLuaImplementation(t)
	ceilToMinutes := func(ms int64) int64 { return (ms + minute - 1) / minute * minute }
	forEachSeed(20, func(seed uint64) {
		key := fmt.Sprint(seed)
		for i, step := range generateCounterTrace(newGenerator(t, seed)) {
			if ttl, _ := s.runCommand("PTTL", key).AsInt64(); ttl >= 0 && step.delay > 0 {
				s.runCommand("PEXPIRE", key, fmt.Sprint(ttl-step.delay))
			}
			for j, r := range s.sendMerged(key, step.op, len(step.want)) {
				r.Result.ResetIn, r.Result.RetryAfter = ceilToMinutes(r.Result.ResetIn), ceilToMinutes(r.Result.RetryAfter)
				if r.Err != nil || r.Result != step.want[j] {
					t.Fatalf("seed %d, step %d, %+v:\ngot %+v, %v\nwant %+v", seed, i, step.op, r.Result, r.Err, step.want[j])
				}
			}
			value, expires := s.ReadStored(key)
			if cmp.Or(value, "0") != strconv.FormatInt(step.storedCount, 10) || expires < 0 {
				t.Fatalf("seed %d, step %d: stored %q with expiry %d, want count %d and a TTL", seed, i, value, expires, step.storedCount)
			}
		}
	})
}

func TestLuaCounter_AllowsAfterRetryAfter(t *testing.T) {
	s := startLuaImplementation(t)
	for _, window := range []int64{1, 2, 20} {
		sendOnce := func() batcher.Reply {
			return s.sendMerged(fmt.Sprint(window), algo.Op{Limit: 1, Window: window, N: 1}, 1)[0]
		}
		for range 10 {
			r := sendOnce()
			if r.Err == nil && !r.Result.Allowed {
				time.Sleep(time.Duration(r.Result.RetryAfter) * time.Millisecond)
				r = sendOnce()
			}
			if r.Err != nil || !r.Result.Allowed {
				t.Fatalf("window %d ms: got %+v, %v, want Allowed", window, r.Result, r.Err)
			}
		}
	}
}

func TestLuaCounter_MissingTTLFailsOneMergedCall(t *testing.T) {
	s := startLuaImplementation(t)
	for _, kind := range []algo.Kind{algo.Consume, algo.Acquire} {
		for failOnMissingTTL, failures := range map[bool]int{false: 0, true: 1} {
			s.runCommand("SET", "k", "99")
			results := s.sendMerged("k", algo.Op{Kind: kind, FailOnMissingTTL: failOnMissingTTL, Limit: 30, Window: day, N: 1}, 30)
			var counts []int64
			for _, r := range results {
				if !errors.Is(r.Err, batcher.ErrMissingTTL) {
					counts = append(counts, r.Result.Count)
				}
			}
			slices.Sort(counts)
			want := len(results) - failures
			value, expires := s.ReadStored("k")
			if len(counts) != want || counts[0] != 1 || len(slices.Compact(counts)) != want || value != fmt.Sprint(want) || expires <= 0 {
				t.Errorf("kind %d, FailOnMissingTTL %t: got counts %v and value %q with expiry %d, want counts 1 to %d and a TTL",
					kind, failOnMissingTTL, counts, value, expires, want)
			}
		}
	}
}
