package testserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// watchdogScript kills process $0 when stdin closes, which happens on any exit of the test binary.
const watchdogScript = `trap '' INT TERM HUP QUIT; read -r _; kill -KILL "$0"`

// readyLogPattern matches the line that a server or a sentinel logs after it binds its port.
var readyLogPattern = regexp.MustCompile(`Ready to accept connections|Sentinel ID is`)

// process is a running server and its watchdog. It uses no goroutine, so it does not affect goroutine leak checks.
type process struct {
	server   *os.Process
	watchdog *exec.Cmd
}

func findExecutable(tb testing.TB) string {
	tb.Helper()
	if testing.Short() {
		tb.Skip("this test needs a server, and -short starts none")
	}
	if name := os.Getenv("RATELIMITER_TEST_SERVER"); name != "" {
		path, err := exec.LookPath(name)
		if err != nil {
			tb.Fatalf("RATELIMITER_TEST_SERVER: %v", err)
		}
		path, err = filepath.Abs(path)
		requireNoError(tb, err)
		return path
	}
	for _, name := range []string{"valkey-server", "redis-server"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	skipOrFail(tb, "this test needs valkey-server or redis-server on PATH; `make test` installs one")
	return ""
}

// skipOrFail skips a test whose server is not installed, or fails it if RATELIMITER_REQUIRE_SERVER is 1.
func skipOrFail(tb testing.TB, reason string) {
	tb.Helper()
	if os.Getenv("RATELIMITER_REQUIRE_SERVER") == "1" {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
}

// versions caches the output of --version by executable path. forkMutex guards it.
var versions = map[string]string{}

// isRedis6 reports whether the executable is Redis 6, which lacks some of the settings and commands used here.
func isRedis6(tb testing.TB) bool {
	tb.Helper()
	executable := findExecutable(tb)
	forkMutex.Lock()
	defer forkMutex.Unlock()
	if _, cached := versions[executable]; !cached {
		output, err := exec.Command(executable, "--version").Output()
		requireNoError(tb, err)
		versions[executable] = string(output)
	}
	return strings.Contains(versions[executable], " v=6.")
}

// launch runs command in dir and waits until it listens. The error includes the server's log.
func launch(dir string, command []string) (*process, error) {
	logFile := filepath.Join(dir, "server.log")
	p, err := spawn(dir, logFile, command)
	if err != nil {
		return nil, err
	}
	var log []byte
	ready := false
	poll(waitTimeout, minStatePollInterval, maxStatePollInterval, func() bool {
		exitedPID, _ := syscall.Wait4(p.server.Pid, nil, syscall.WNOHANG, nil)
		log, err = os.ReadFile(logFile)
		failed := exitedPID > 0 || err != nil
		ready = !failed && readyLogPattern.Match(log)
		return failed || ready
	})
	if !ready {
		p.kill()
		return nil, errors.Join(fmt.Errorf("%v did not start:\n%s", command, log), err)
	}
	return p, nil
}

func spawn(dir, logFile string, command []string) (*process, error) {
	log, err := os.Create(logFile)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()

	forkMutex.Lock()
	defer forkMutex.Unlock()
	server := exec.Command(command[0], command[1:]...)
	server.Dir, server.Stdout, server.Stderr = dir, log, log
	if err := server.Start(); err != nil {
		return nil, err
	}
	p := &process{
		server:   server.Process,
		watchdog: exec.Command("/bin/sh", "-c", watchdogScript, strconv.Itoa(server.Process.Pid)),
	}
	// The Cmd keeps the pipe open until Wait.
	_, err = p.watchdog.StdinPipe()
	if err == nil {
		err = p.watchdog.Start()
	}
	if err != nil {
		p.kill()
		return nil, err
	}
	return p, nil
}

// pause returns only after the server has stopped, so the server replies to no later request.
func (p *process) pause() error {
	if err := p.server.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	_, err := syscall.Wait4(p.server.Pid, nil, syscall.WUNTRACED, nil)
	return err
}

// kill terminates the watchdog first, so that the watchdog never signals a reused process ID.
func (p *process) kill() {
	if p.watchdog.Process != nil {
		_ = p.watchdog.Process.Kill()
		_ = p.watchdog.Wait()
	}
	_ = p.server.Kill()
	_, _ = p.server.Wait()
}
