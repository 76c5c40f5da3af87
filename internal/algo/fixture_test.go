package algo

import "fmt"

const (
	second = 1000
	hour   = 3600 * second
	// epoch is the time origin of every test: a midnight in UTC.
	epoch = 20_000 * 24 * hour
)

// timelineEntry is an Op to apply at a time relative to epoch, and its expected formatted result.
type timelineEntry struct {
	at   int64
	kind Kind
	n    int64
	// ref is the 1-based index of the entry whose charge or permits a Refund or Renew refers to.
	ref  int
	want string
}

func formatResult(kind Kind, result *Result) string {
	switch {
	case !kind.ChecksLimit():
		return fmt.Sprintf("used %d", result.Count)
	case result.Allowed:
		return fmt.Sprintf("allowed, %d remaining", result.Remaining)
	}
	reasons := map[Reason]string{OverLimit: "over limit", LockedOut: "locked out", Blocked: "blocked"}
	return fmt.Sprintf("%s, retry after %d", reasons[result.Reason], result.RetryAfter)
}
