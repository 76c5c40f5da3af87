package recipetest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

var serverFlags = []string{"--server.address=127.0.0.1:0", "--ops-address=127.0.0.1:0", "--logs.format=json"}

// Server is a running recipe that serves HTTP.
type Server struct {
	URL, OpsURL string

	t       *testing.T
	cmd     *exec.Cmd
	logPath string
	wait    func() error
}

// Start starts a recipe that uses app.Main, with args as for Run, and waits until it is serving. At cleanup the
// process must exit cleanly on SIGTERM.
func Start(t *testing.T, args ...string) *Server {
	t.Helper()
	s := startProcess(context.Background(), t, slices.Concat(serverFlags, args))
	s.wait = sync.OnceValue(func() error {
		client.CloseIdleConnections() // Shutdown waits five seconds for a connection that has sent no request.
		_ = s.cmd.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(WaitTimeout, func() { _ = s.cmd.Process.Kill() }).Stop()
		return s.cmd.Wait()
	})
	t.Cleanup(func() {
		if err := s.Stop(); err != nil {
			t.Errorf("the process exited with: %v", err)
		}
	})
	s.URL = s.WaitForOutput(`"msg":"serving".*"url":"(.*?)"`)
	s.OpsURL = "http://" + s.WaitForOutput(`"msg":"serving health and metrics".*"address":"(.*?)"`)
	return s
}

// StartWithoutHost is like Start, for a recipe that has no host, accepts -listen and logs its URL. The process is
// killed at cleanup.
func StartWithoutHost(t *testing.T, args ...string) *Server {
	t.Helper()
	s := startProcess(t.Context(), t, slices.Concat(args, []string{"-listen=127.0.0.1:0"}))
	t.Cleanup(func() { _ = s.cmd.Wait() }) // Canceling the test's context has killed the process.
	s.URL = s.WaitForOutput(`listening url=(\S+)\n`)
	return s
}

// startProcess starts the recipe, with its output redirected to a file.
func startProcess(ctx context.Context, t *testing.T, args []string) *Server {
	t.Helper()
	s := &Server{t: t, cmd: newCommand(ctx, t, args), logPath: filepath.Join(t.TempDir(), "log")}
	output, err := os.Create(s.logPath)
	mustSucceed(t, err)
	defer output.Close()
	s.cmd.Stdout, s.cmd.Stderr = output, output
	mustSucceed(t, s.cmd.Start())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("output of %s:\n%s", s.URL, s.Output())
		}
	})
	return s
}

// AssertStartFails checks that the recipe, started as by Start, exits with an error and prints want. It returns the
// output.
func AssertStartFails(t *testing.T, want string, args ...string) string {
	t.Helper()
	out, err := Run(t, slices.Concat(serverFlags, args)...)
	if err == nil || !strings.Contains(out, want) {
		t.Errorf("want a failure with output containing %q; got %v:\n%s", want, err, out)
	}
	return out
}

// Stop sends SIGTERM to a process from Start, and waits for it to exit.
func (s *Server) Stop() error { return s.wait() }

// Output returns the process's combined output so far.
func (s *Server) Output() string {
	content, _ := os.ReadFile(s.logPath) // startProcess created the file.
	return string(content)
}

// WaitForOutput waits for output that matches pattern, and returns the last capture group.
func (s *Server) WaitForOutput(pattern string) string {
	s.t.Helper()
	var match []string
	re := regexp.MustCompile(pattern)
	testserver.WaitUntil(s.t, WaitTimeout, "output matching "+pattern, func() bool {
		match = re.FindStringSubmatch(s.Output())
		return match != nil
	})
	return match[len(match)-1]
}

// Reload sends SIGHUP and waits until it has been handled. The server's source is the last to reload, and has no file,
// so a reload by the file watcher cannot be mistaken for the signal's.
func (s *Server) Reload() {
	s.t.Helper()
	countReloads := func() int { return strings.Count(s.Output(), `"source":"server"`) }
	before := countReloads()
	mustSucceed(s.t, s.cmd.Process.Signal(syscall.SIGHUP))
	testserver.WaitUntil(s.t, WaitTimeout, "a reload", func() bool { return countReloads() > before })
}
