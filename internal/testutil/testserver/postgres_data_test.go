package testserver

import (
	"os"
	"path/filepath"
	"testing"
)

func TestStartPostgres_ServersHaveSeparateDataDirectories(t *testing.T) {
	t.Parallel()
	first := StartPostgres(t)
	requireNoError(t, os.WriteFile(filepath.Join(first.dir, dataDirectory, "marker"), nil, 0o600))
	second := StartPostgres(t) // starts from the cached archive
	if _, err := os.Stat(filepath.Join(second.dir, dataDirectory, "marker")); !os.IsNotExist(err) {
		t.Errorf("stat of the first server's file in the second data directory: error = %v, want not exist", err)
	}
	second.Restart()
}
