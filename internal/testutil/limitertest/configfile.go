package limitertest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ratelimiter/ratelimiter"
)

// ConfigFile is the path of a JSON file that a test edits.
type ConfigFile string

// NewConfigFile writes text to a file that is removed at cleanup.
func NewConfigFile(t *testing.T, text string) ConfigFile {
	f := ConfigFile(filepath.Join(t.TempDir(), "limits.json"))
	f.Write(t, text)
	return f
}

// Write replaces the file atomically, so that a watcher never reads partial contents.
func (f ConfigFile) Write(t *testing.T, text string) {
	t.Helper()
	tempPath := string(f) + ".new"
	if err := os.WriteFile(tempPath, []byte(text), 0o600); err != nil {
		t.Fatalf("write config file: %v", err)
	}
	if err := os.Rename(tempPath, string(f)); err != nil {
		t.Fatalf("replace config file: %v", err)
	}
}

// Source returns the option that makes a limiter load the file.
func (f ConfigFile) Source() ratelimiter.Option {
	return ratelimiter.WithConfigSource("limits", string(f))
}
