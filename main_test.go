package ratelimiter_test

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// TestMain raises the default of -parallel to at least 8, because the slowest tests mostly sleep.
// It stops the shared server after the last test.
//
// A test that reads or changes process-wide state (environment, working directory, allocations, goroutines) must not
// call t.Parallel. It then runs while every parallel test is paused.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", strconv.Itoa(max(8, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	m.Run()
	for _, cleanup := range slices.Backward(sharedServer.cleanups) {
		cleanup()
	}
}

// sharedDatabaseCount is the number of logical databases on the shared server.
const sharedDatabaseCount = 256

// sharedServer is the state of newSharedDatabase.
var sharedServer struct {
	mu           sync.Mutex
	server       *testserver.Server // nil until first use
	nextDatabase int
	cleanups     []func()
}

// newSharedDatabase returns the URL of an empty logical database on a Valkey server that the package's tests share.
// A test that stops, reconfigures or inspects its server must use testserver.Start instead.
func newSharedDatabase(t *testing.T) string {
	t.Helper()
	s := &sharedServer
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server == nil || s.nextDatabase == sharedDatabaseCount {
		s.server, s.nextDatabase = testserver.Start(packageScope{t}, "--databases", strconv.Itoa(sharedDatabaseCount)), 0
	}
	url := fmt.Sprintf("%s/%d", s.server.URL(), s.nextDatabase)
	s.nextDatabase++
	return url
}

// packageScope is a testing.TB whose cleanups run at the end of TestMain, so that a server outlives the test that
// starts it. The caller of its methods must hold sharedServer.mu.
type packageScope struct{ testing.TB }

func (packageScope) Cleanup(cleanup func()) {
	sharedServer.cleanups = append(sharedServer.cleanups, cleanup)
}

func (p packageScope) TempDir() string {
	dir, err := os.MkdirTemp("", "ratelimiter-test")
	if err != nil {
		p.Fatalf("create the shared server's directory: %v", err)
	}
	p.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
