package decode

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadFile_AcceptsRegularFilesUpTo4MiB(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "a.json")
	for size, want := range map[int]string{4 << 20: "<nil>", 4<<20 + 1: path + ": the file is over 4 MiB"} {
		if err := os.WriteFile(path, make([]byte, size), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadFile(path); fmt.Sprint(err) != want {
			t.Errorf("%d bytes: got %v", size, err)
		}
	}
	if _, err := ReadFile(dir); !strings.Contains(fmt.Sprint(err), "not a regular file") {
		t.Errorf("directory: got %v", err)
	}
}
