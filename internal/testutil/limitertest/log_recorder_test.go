package limitertest

import (
	"log/slog"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestLogRecorder_CountsByLevelAndByLine(t *testing.T) {
	var logs LogRecorder
	logs.Logger().Warn("first", "quota", "a")
	logs.Logger().Warn("second", "quota", "b")
	logs.Logger().Info("first", "quota", "b")

	assert.Equal(t, "warnings", logs.CountLevel(slog.LevelWarn), 2)
	assert.Equal(t, "errors", logs.CountLevel(slog.LevelError), 0)
	assert.Equal(t, "lines with both substrings", logs.CountLines("msg=first", "quota=b"), 1)
}
