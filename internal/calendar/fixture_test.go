package calendar

import (
	"testing"
	"time"
)

// parseTime parses a time such as "2024-03-10T00:00-05:00". It returns the zero time for "".
func parseTime(tb testing.TB, text string) time.Time {
	tb.Helper()
	if text == "" {
		return time.Time{}
	}
	parsed, err := time.Parse("2006-01-02T15:04Z07:00", text)
	if err != nil {
		tb.Fatal(err)
	}
	return parsed
}

func mustNew(tb testing.TB, period Period, zone string, anchor time.Time) *Schedule {
	tb.Helper()
	s, err := New(period, zone, anchor)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}
