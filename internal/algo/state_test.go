package algo

import (
	"cmp"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// runTimeline applies the entries to one key, encoding and decoding its state after each.
func runTimeline(t *testing.T, rules []Rule, timeline []timelineEntry) {
	t.Helper()
	var state State
	receipts := make([]Receipt, 1+len(timeline))
	for i, entry := range timeline {
		number := i + 1
		op := Op{Kind: entry.kind, Rules: &RuleSet{rules}, N: entry.n}
		if entry.ref > 0 || op.Rules.LimitsConcurrency() {
			op.Args = &OpArgs{Receipt: receipts[entry.ref], Holder: int64(cmp.Or(entry.ref, number))}
		}
		var result Result
		var detail ResultDetail
		state.Apply(&op, ClockReading{Clock: epoch + entry.at, NewID: uint32(number)}, &result, &detail)
		receipts[number] = detail.Receipt
		if got := formatResult(entry.kind, &result); got != entry.want {
			t.Fatalf("entry %d: got %q, want %q", number, got, entry.want)
		}
		if err := state.Decode(string(state.Encode(nil))); err != nil {
			t.Fatalf("entry %d: %v", number, err)
		}
	}
}

func newRule(algorithm Algorithm, limit, window int64) Rule {
	return Rule{Algorithm: algorithm, Limit: limit, Capacity: limit, Window: window}
}

func TestFixedWindow_StartsAtFirstCall(t *testing.T) {
	runTimeline(t, []Rule{newRule(FixedWindow, 3, second)}, []timelineEntry{
		{at: 400, kind: Consume, n: 2, want: "allowed, 1 remaining"},
		{at: 900, kind: Consume, n: 2, want: "over limit, retry after 500"},
		{at: 900, kind: ConsumeUpTo, n: 2, want: "allowed, 0 remaining"},
		{at: 1399, kind: Consume, n: 1, want: "over limit, retry after 1"},
		{at: 1400, kind: Consume, n: 1, want: "allowed, 2 remaining"},
		{at: 1400, kind: Refund, n: 2, ref: 1, want: "used 1"}, // the charged window has ended
	})
}

func TestSlidingWindow_WeightsPreviousWindow(t *testing.T) {
	runTimeline(t, []Rule{newRule(SlidingWindow, 10, second)}, []timelineEntry{
		{at: 900, kind: Consume, n: 10, want: "allowed, 0 remaining"},
		{at: 1000, kind: Consume, n: 1, want: "over limit, retry after 100"},
		{at: 1100, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 1500, kind: Peek, n: 1, want: "allowed, 4 remaining"},
		{at: 1500, kind: Refund, n: 4, ref: 1, want: "used 4"}, // 6 in the previous window, weighted by half, plus 1
		{at: 3000, kind: Peek, n: 1, want: "allowed, 10 remaining"},
	})
}

func TestSlidingLog_ExpiresEachUnitAfterWindow(t *testing.T) {
	runTimeline(t, []Rule{newRule(SlidingLog, 3, second)}, []timelineEntry{
		{at: 0, kind: Consume, n: 1, want: "allowed, 2 remaining"},
		{at: 300, kind: Consume, n: 2, want: "allowed, 0 remaining"},
		{at: 500, kind: Consume, n: 1, want: "over limit, retry after 500"},
		{at: 500, kind: Consume, n: 2, want: "over limit, retry after 800"},
		{at: 1000, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 1000, kind: Credit, n: 2, want: "used 1"}, // removes the newest units first
		{at: 1300, kind: Peek, n: 1, want: "allowed, 3 remaining"},
	})
}

func TestTokenBucket_CarriesFractionsAndRepaysDebt(t *testing.T) {
	runTimeline(t, []Rule{newRule(TokenBucket, 3, second)}, []timelineEntry{
		{at: 0, kind: Consume, n: 3, want: "allowed, 0 remaining"},
		{at: 333, kind: Consume, n: 1, want: "over limit, retry after 1"},
		{at: 334, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 667, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 1000, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 1000, kind: Charge, n: 5, want: "used 8"},
		{at: 1000, kind: Consume, n: 1, want: "over limit, retry after 2000"},
		{at: hour, kind: Peek, n: 1, want: "allowed, 3 remaining"},
	})
}

func TestTokenBucket_RefundExcludesRefilledTokens(t *testing.T) {
	runTimeline(t, []Rule{newRule(TokenBucket, 10, 10*second)}, []timelineEntry{
		{at: 0, kind: Consume, n: 8, want: "allowed, 2 remaining"},
		{at: 0, kind: Consume, n: 2, want: "allowed, 0 remaining"},
		{at: 0, kind: Refund, n: 8, ref: 1, want: "used 2"}, // the tokens of entry 2 now refill first
		{at: 0, kind: Consume, n: 1, want: "allowed, 7 remaining"},
		{at: 2000, kind: Consume, n: 9, want: "allowed, 0 remaining"},
		{at: 2000, kind: Refund, n: 2, ref: 2, want: "used 10"},
		{at: 5000, kind: Refund, n: 9, ref: 5, want: "used 0"},
	})
}

func TestPrefetch_ConsumesAtMostTenthOfRemaining(t *testing.T) {
	runTimeline(t, []Rule{newRule(FixedWindow, 100, second)}, []timelineEntry{
		{kind: Prefetch, n: 50, want: "allowed, 90 remaining"},
		{kind: Prefetch, n: 4, want: "allowed, 86 remaining"},
		{kind: Refund, n: 7, ref: 1, want: "used 7"},
	})
}

func TestCalendar_DayEndsAtMidnight(t *testing.T) {
	schedule, err := calendar.New(calendar.Day, "", time.Time{})
	if err != nil {
		t.Fatal(err)
	}
	daily := newRule(Calendar, 2, int64(calendar.Day))
	daily.Schedule = schedule
	runTimeline(t, []Rule{daily}, []timelineEntry{
		{at: 23 * hour, kind: Consume, n: 2, want: "allowed, 0 remaining"},
		{at: 23 * hour, kind: Consume, n: 1, want: "over limit, retry after 3600000"},
		{at: 24 * hour, kind: Consume, n: 1, want: "allowed, 1 remaining"},
		{at: 24 * hour, kind: Refund, n: 2, ref: 1, want: "used 1"},
	})
}

func TestConcurrency_PermitsLastUntilReleaseOrExpiry(t *testing.T) {
	runTimeline(t, []Rule{{Algorithm: Concurrency, Limit: 3, Capacity: 3, Lease: 10 * second}}, []timelineEntry{
		{at: 0, kind: Consume, n: 2, want: "allowed, 1 remaining"},
		{at: 1000, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 1000, kind: Consume, n: 1, want: "over limit, retry after 1000"},
		{at: 5000, kind: Renew, n: 2, ref: 1, want: "used 3"},
		{at: 11_000, kind: Consume, n: 1, want: "allowed, 0 remaining"}, // the permit of entry 2 has expired
		{at: 11_000, kind: Renew, n: 1, ref: 2, want: "used 4"},         // renewal restores it, beyond the limit
		{at: 12_000, kind: Refund, n: 2, ref: 1, want: "used 2"},
	})
}

func TestApply_MultipleRulesReportLongestRetryAfter(t *testing.T) {
	runTimeline(t, []Rule{newRule(FixedWindow, 2, second), newRule(FixedWindow, 3, 10*second)}, []timelineEntry{
		{at: 0, kind: Consume, n: 2, want: "allowed, 0 remaining"},
		{at: 0, kind: Consume, n: 1, want: "over limit, retry after 1000"},
		{at: 0, kind: Consume, n: 2, want: "over limit, retry after 10000"},
		{at: 1000, kind: Consume, n: 1, want: "allowed, 0 remaining"},
	})
}

func TestLockout_DoublesUpToMaxAndIsLiftedByRefund(t *testing.T) {
	rule := newRule(FixedWindow, 1, 100)
	rule.Lockout, rule.MaxLockout = second, 3*second
	runTimeline(t, []Rule{rule}, []timelineEntry{
		{at: 0, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 0, kind: Acquire, n: 1, want: "over limit, retry after 100"}, // Acquire never triggers a lockout
		{at: 0, kind: Consume, n: 1, want: "locked out, retry after 1000"},
		{at: 999, kind: Consume, n: 1, want: "locked out, retry after 1"},
		{at: 1000, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 1000, kind: Consume, n: 1, want: "locked out, retry after 2000"},
		{at: 3000, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 3000, kind: Consume, n: 1, want: "locked out, retry after 3000"},
		{at: 3000, kind: Refund, n: 1, ref: 7, want: "used 0"},
		{at: 3000, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 3000, kind: Reset, want: "used 0"},
		{at: 3000, kind: Consume, n: 1, want: "allowed, 0 remaining"},
		{at: 3000, kind: Consume, n: 1, want: "locked out, retry after 1000"},
	})
}

func TestBlock_SurvivesResetAndShorterPause(t *testing.T) {
	runTimeline(t, []Rule{newRule(FixedWindow, 1, second)}, []timelineEntry{
		{kind: Block, n: 5000, want: "used 0"},
		{kind: Pause, n: 2000, want: "used 0"},
		{kind: Reset, want: "used 0"},
		{kind: Consume, n: 1, want: "blocked, retry after 5000"},
		{kind: Block, n: 0, want: "used 0"},
		{kind: Consume, n: 1, want: "allowed, 0 remaining"},
	})
}

func TestApply_BackwardClockJumpCountsAsZeroTime(t *testing.T) {
	runTimeline(t, []Rule{newRule(TokenBucket, 10, second)}, []timelineEntry{
		{at: hour, kind: Consume, n: 10, want: "allowed, 0 remaining"},
		{at: 0, kind: Consume, n: 1, want: "over limit, retry after 100"},
		{at: 100, kind: Consume, n: 1, want: "allowed, 0 remaining"},
	})
}
