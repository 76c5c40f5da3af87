package algo

import (
	"fmt"
	"testing"
)

func TestCounter_CountsDeniedConsumeButNotDeniedAcquire(t *testing.T) {
	var counter Counter
	for i, entry := range []timelineEntry{
		{at: 0, kind: Consume, want: "allowed, 0 remaining; count 1"},
		{at: 400, kind: Consume, want: "over limit, retry after 600; count 2"},
		{at: 999, kind: Acquire, want: "over limit, retry after 1; count 2"},
		{at: 1000, kind: Acquire, want: "allowed, 0 remaining; count 1"},
		{at: 1000, kind: Reset, want: "used 0; count 0"},
	} {
		var result Result
		counter.Apply(&Op{Kind: entry.kind, Limit: 1, Window: second, N: 1}, epoch+entry.at, &result)
		if got := fmt.Sprintf("%s; count %d", formatResult(entry.kind, &result), result.Count); got != entry.want {
			t.Fatalf("entry %d: got %q, want %q", i+1, got, entry.want)
		}
	}
}
