package model

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// A key that was written just after midnight stays in the new day while the clock is slightly behind.
func TestLuaTransaction_KeysInDifferentCalendarPeriods(t *testing.T) {
	days, err := calendar.New(calendar.Day, "", time.Time{})
	if err != nil {
		t.Fatal(err)
	}
	rule := algo.Rule{Algorithm: algo.Calendar, Window: int64(calendar.Day), Limit: 5, Capacity: 5, Schedule: days}
	consumeOp := algo.Op{Kind: algo.Consume, Rules: newRuleSet(rule), N: 1}
	tr, newDayKey, oldDayKey := newTrace(t, startLuaImplementation(t)), &tracedKey{name: "new day"}, &tracedKey{name: "old day"}
	tr.runBatch(newSingleCall(keyOp{key: newDayKey, op: consumeOp}))
	tr.clock -= second
	result := tr.runBatch(newSingleCall(keyOp{key: newDayKey, op: consumeOp}, keyOp{key: oldDayKey, op: consumeOp}))
	if !result.Allowed || result.ResetIn != second {
		t.Errorf("result: got %+v, want Allowed with ResetIn %d", result, second)
	}
}

func TestLuaTombstone_VoidsOnlyEarlierBansAfterBackwardClockJump(t *testing.T) {
	tr, k := newTrace(t, startLuaImplementation(t)), &tracedKey{name: "k"}
	plan := newRuleSet(algo.Rule{Window: day, Limit: 5, Capacity: 5})
	consumeWithCachedBlock := func(age int64) algo.Result {
		cachedBans := algo.Bans{Block: algo.Ban{Age: age, Left: day, Seen: algo.NotStored, Until: algo.NotStored}}
		return tr.runBatch(newSingleCall(keyOp{key: k, op: algo.Op{Kind: algo.Consume, Rules: plan, N: 1, Args: &algo.OpArgs{CachedBans: cachedBans}}}))
	}
	tr.runBatch(newSingleCall(keyOp{key: k, op: algo.Op{Kind: algo.Block, Rules: plan, WriteTombstone: true}}))
	tr.clock -= day
	earlier := consumeWithCachedBlock(minute)
	tr.advanceClock(2 * minute)
	later := consumeWithCachedBlock(minute)
	if !earlier.Allowed || later.Reason != algo.Blocked {
		t.Errorf("block cached before the unblock: got %+v, want Allowed\ncached after it: got %+v, want reason Blocked", earlier, later)
	}
}
