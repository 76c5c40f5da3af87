package storetest_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/store"
	"github.com/ratelimiter/ratelimiter/store/storetest"
)

func TestRun_PassesOptimisticStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Store { return newDefectiveStore(noDefect) })
}

// A test failure cannot be undone, so each defective store is tested in a child process.
func TestRun_FailsDefectiveStore(t *testing.T) {
	for injected, check := range map[defect]string{
		losesUpdates:          "NoLostUpdates",
		checksFirstKeyOnly:    "IsolatesEachKey",
		checksWrittenOnly:     "IsolatesReadOnlyKeys",
		checksWrittenOrAbsent: "IsolatesReadOnlyKeys",
		foldsCase:             "DistinctKeys",
		ignoresExpiry:         "ExpiresRecords",
		skipsExpiredRecords:   "ExpiresRecords",
		sharesOneExpiry:       "IndependentExpiries",
		renewsUnwrittenKeys:   "IndependentExpiries",
		scansExpiredKeys:      "ScansLiveKeysByPrefix",
	} {
		t.Run(string(injected), func(t *testing.T) {
			if os.Getenv("STORETEST_CHILD") != "" {
				storetest.Run(t, func(*testing.T) store.Store { return newDefectiveStore(injected) })
				return
			}
			name := t.Name() + "/" + check
			child := exec.Command(os.Args[0], "-test.run", name)
			child.Env = append(os.Environ(), "STORETEST_CHILD=1", "GORACE=atexit_sleep_ms=0")
			output, err := child.CombinedOutput()
			if err == nil || !strings.Contains(string(output), "--- FAIL: "+name) {
				t.Errorf("subtest %s did not fail: %v\n%s", name, err, output)
			}
		})
	}
}
