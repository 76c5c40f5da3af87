package faultinjection_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// TestMain sets a parallelism above the core count of a small machine, because the tests mostly sleep. The -parallel
// flag overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "5"); err != nil {
		panic(err)
	}
	m.Run()
}

// childTestEnv is set in the child process of runInChildProcess.
const childTestEnv = "FAULTINJECTION_CHILD"

// runInChildProcess runs test, as a parallel test, in a child process that runs no other test. It is for tests that
// count the goroutines of their process.
func runInChildProcess(t *testing.T, test func(*testing.T)) {
	if os.Getenv(childTestEnv) != "" {
		test(t)
		return
	}
	t.Parallel()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run="+pattern, "-test.timeout=5m", fmt.Sprint("-test.short=", testing.Short()))
	child.Env = append(os.Environ(), childTestEnv+"=1", "GORACE="+os.Getenv("GORACE")+" atexit_sleep_ms=0")
	output, err := child.CombinedOutput()
	hasResult := func(result string) bool { return bytes.Contains(output, []byte("--- "+result+": "+t.Name()+" ")) }
	switch {
	case err == nil && hasResult("SKIP"):
		t.Skipf("skipped in the child process:\n%s", output)
	case err != nil || !hasResult("PASS"):
		t.Fatalf("the child process did not pass the test: %v\n%s", err, output)
	}
}
