package limitertest

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
)

// LogRecorder records log output in slog's text format. It is safe for concurrent use, and the zero value is ready.
type LogRecorder struct {
	mu   sync.Mutex
	text strings.Builder
}

// Logger returns a logger that writes records of every level to r.
func (r *LogRecorder) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (r *LogRecorder) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(line)
}

func (r *LogRecorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

// Count returns the number of occurrences of text in the output.
//
// A count of 0 also results if the message is reworded. To assert that something was not logged, use
// [LogRecorder.CountLevel], or assert a positive count of the same constant in the same test.
func (r *LogRecorder) Count(text string) int { return strings.Count(r.String(), text) }

// CountLevel returns the number of records that have exactly this level.
func (r *LogRecorder) CountLevel(level slog.Level) int {
	return r.CountLines(" level=" + level.String() + " msg=")
}

// CountLines returns the number of records that contain every substring.
func (r *LogRecorder) CountLines(substrings ...string) (count int) {
	for line := range strings.Lines(r.String()) {
		if !slices.ContainsFunc(substrings, func(s string) bool { return !strings.Contains(line, s) }) {
			count++
		}
	}
	return count
}
