package model

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/internal/valkeystore"
)

// luaImplementation is the Implementation that runs the scripts on a real server.
type luaImplementation struct {
	*testserver.Clock
	t     *testing.T
	store *valkeystore.Store
	// Counts for the quota script. scriptCalls exceeds batches if a batch was resent for a stale calendar period.
	batches, scriptCalls int
}

func startLuaImplementation(t *testing.T) *luaImplementation {
	s := &luaImplementation{Clock: testserver.NewClock(testserver.Start(t).Client()), t: t}
	s.store = valkeystore.New(valkeystore.Options{
		Client:   func() valkey.Client { return s },
		MultiKey: func() bool { return true },
		Redial:   func() {},
		Timeout:  func() time.Duration { return time.Minute },
	})
	t.Cleanup(s.store.Close)
	return s
}

func (*luaImplementation) String() string { return "Lua" }

// Do counts script calls. With the fake clock, each is an EVAL.
func (s *luaImplementation) Do(ctx context.Context, cmd valkey.Completed) valkey.ValkeyResult {
	if cmd.Commands()[0] == "EVAL" {
		s.scriptCalls++
	}
	return s.Clock.Do(ctx, cmd)
}

func (s *luaImplementation) Exchange(clock int64, groups []batcher.MergedCalls) error {
	for s.Now() != clock { // one Duration spans only 292 years
		s.Advance(time.Duration(min(max(clock-s.Now(), -100*maxDuration), 100*maxDuration)) * time.Millisecond)
	}
	s.batches++
	return s.store.Exchange(s.t.Context(), groups)
}

// sendMerged sends op the given number of times, as merged calls.
func (s *luaImplementation) sendMerged(key string, op algo.Op, repeats int) (results []batcher.Reply) {
	group := call{[]keyOp{{key: &tracedKey{name: key}, op: op}}, repeats}.toMergedCalls(0)
	err := s.store.Exchange(s.t.Context(), []batcher.MergedCalls{group})
	if err != nil {
		s.t.Fatal(err)
	}
	for c := group.First; c != nil; c = c.Next {
		results = append(results, c.Items[0].Reply)
	}
	return results
}

func (s *luaImplementation) runCommand(args ...string) valkey.ValkeyResult {
	s.t.Helper()
	return s.requireNoError(s.Do(s.t.Context(), s.B().Arbitrary(args...).Build()))
}

func (s *luaImplementation) requireNoError(result valkey.ValkeyResult) valkey.ValkeyResult {
	s.t.Helper()
	if err := result.Error(); err != nil && !valkey.IsValkeyNil(err) {
		s.t.Fatal(err)
	}
	return result
}

func (s *luaImplementation) Evict(key string) { s.runCommand("DEL", key) }

// ReadStored returns an expiry of -1 for a key without a TTL. Redis 6.2 has no PEXPIRETIME, so it retries until PTTL
// runs between two TIME commands in the same millisecond.
func (s *luaImplementation) ReadStored(key string) (value string, expires int64) {
	for {
		results := s.DoMulti(s.t.Context(),
			s.B().Get().Key(key).Build(), s.B().Time().Build(), s.B().Pttl().Key(key).Build(), s.B().Time().Build())
		value, _ = s.requireNoError(results[0]).ToString()
		ttl, _ := s.requireNoError(results[2]).AsInt64()
		switch now := s.parseTimeMillis(results[1]); {
		case ttl == -2:
			return "", 0
		case ttl == -1:
			return value, -1
		case now == s.parseTimeMillis(results[3]):
			return value, now + ttl
		}
	}
}

func (s *luaImplementation) parseTimeMillis(reply valkey.ValkeyResult) int64 {
	fields, err := s.requireNoError(reply).AsStrSlice()
	if err != nil || len(fields) != 2 {
		s.t.Fatalf("TIME: got %q, %v, want 2 fields", fields, err)
	}
	seconds, _ := strconv.ParseInt(fields[0], 10, 64)
	micros, _ := strconv.ParseInt(fields[1], 10, 64)
	return seconds*1000 + micros/1000
}
