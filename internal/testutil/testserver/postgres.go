package testserver

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// postgresWatchdog runs its arguments as a command, and stops that command when stdin closes, which happens on any
// exit of the test binary. SIGQUIT is PostgreSQL's immediate shutdown: like a crash, it writes no checkpoint.
const postgresWatchdog = `"$@" & trap '' INT TERM HUP; read -r _; kill -CONT $! $(pgrep -P $!); kill -QUIT $!; wait`

// nobodyID is the user and group ID of the server when the tests run as root. PostgreSQL does not run as root.
const nobodyID = 65534

// Postgres is a private PostgreSQL server with trust authentication for every role. Its data persists across a
// restart. Call its methods only on the test's goroutine.
type Postgres struct {
	tb       testing.TB
	bin, dir string
	port     int
	args     []string

	watchdog      *exec.Cmd // nil while killed
	watchdogStdin io.Closer
}

// StartPostgres starts a server and waits until it accepts connections. Each setting has the form "max_connections=5".
// fsync is off unless a setting enables it. The executable is $RATELIMITER_TEST_POSTGRES, else postgres on PATH, else
// Debian's.
func StartPostgres(tb testing.TB, settings ...string) *Postgres {
	tb.Helper()
	p := &Postgres{tb: tb, bin: findPostgres(tb), port: reservePort(tb)}
	dir, err := os.MkdirTemp("", "postgres") // the user "nobody" has no access to tb.TempDir
	requireNoError(tb, err)
	p.dir = dir
	tb.Cleanup(func() {
		p.Kill()
		requireNoError(tb, os.RemoveAll(dir))
	})
	requireNoError(tb, chownToServerUser(dir))
	requireNoError(tb, p.createDataDirectory())
	p.args = []string{"-D", dataDirectory, "-h", loopback, "-p", strconv.Itoa(p.port), "-k", "", "-c", "fsync=off"}
	for _, setting := range settings {
		p.args = append(p.args, "-c", setting)
	}
	p.Restart()
	return p
}

// findPostgres returns the directory of the PostgreSQL executables.
func findPostgres(tb testing.TB) string {
	tb.Helper()
	if testing.Short() {
		tb.Skip("this test needs PostgreSQL")
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	for _, name := range append([]string{os.Getenv("RATELIMITER_TEST_POSTGRES"), "postgres"}, debian...) {
		if path, err := exec.LookPath(name); err == nil {
			path, err = filepath.EvalSymlinks(path)
			requireNoError(tb, err)
			return filepath.Dir(path)
		}
	}
	skipOrFail(tb, "this test needs PostgreSQL's postgres on PATH; `make test` installs it")
	return ""
}

func (p *Postgres) command(executable string, args ...string) *exec.Cmd {
	cmd := exec.Command(executable, args...)
	cmd.Dir = p.dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
	}
	return cmd
}

// Addr returns the server's host:port.
func (p *Postgres) Addr() string { return formatAddress(p.port) }

// URL returns the superuser's URL, to which "&name=value" may be appended.
func (p *Postgres) URL() string { return p.URLFor("postgres") }

// URLFor returns the URL for a role that the test has created.
func (p *Postgres) URLFor(role string) string {
	return "postgres://" + role + "@" + p.Addr() + "/postgres?sslmode=disable"
}

// Restart kills the server if it is running, starts it with the same port and data directory, and waits until it
// accepts connections.
func (p *Postgres) Restart() {
	p.tb.Helper()
	p.Kill()
	log, err := os.Create(filepath.Join(p.dir, "server.log"))
	requireNoError(p.tb, err)
	defer func() { _ = log.Close() }()
	watchdog := p.command("/bin/sh", append([]string{"-c", postgresWatchdog, "sh", filepath.Join(p.bin, "postgres")}, p.args...)...)
	watchdog.Stdout, watchdog.Stderr = log, log
	p.watchdogStdin, err = watchdog.StdinPipe()
	requireNoError(p.tb, err)
	forkMutex.Lock()
	err = watchdog.Start()
	forkMutex.Unlock()
	requireNoError(p.tb, err)
	p.watchdog = watchdog
	waitForState(p.tb, "PostgreSQL to start", func() bool {
		text, err := os.ReadFile(log.Name())
		requireNoError(p.tb, err)
		if bytes.Contains(text, []byte("database system is shut down")) {
			p.tb.Fatalf("PostgreSQL did not start:\n%s", text)
		}
		return bytes.Contains(text, []byte("ready to accept"))
	})
}

// Kill terminates the server and its connections immediately, with no checkpoint.
func (p *Postgres) Kill() {
	if p.watchdog != nil {
		_ = p.watchdogStdin.Close()
		_ = p.watchdog.Wait()
		p.watchdog = nil
	}
}

// Pause suspends all of the server's processes: connections stay open and receive no reply.
func (p *Postgres) Pause() { p.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Postgres) Resume() { p.signal(syscall.SIGCONT) }

// signal sends signal to the server and then to its children, each of which has its own process group.
func (p *Postgres) signal(signal syscall.Signal) {
	p.tb.Helper()
	for _, server := range p.listChildren(p.watchdog.Process.Pid) {
		requireNoError(p.tb, syscall.Kill(server, signal))
		for _, child := range p.listChildren(server) {
			_ = syscall.Kill(child, signal) // the child may have exited
		}
	}
}

func (p *Postgres) listChildren(parent int) (pids []int) {
	p.tb.Helper()
	forkMutex.Lock()
	defer forkMutex.Unlock()
	output, err := exec.Command("pgrep", "-P", strconv.Itoa(parent)).Output()
	requireNoError(p.tb, err)
	for field := range strings.FieldsSeq(string(output)) {
		pid, err := strconv.Atoi(field)
		requireNoError(p.tb, err)
		pids = append(pids, pid)
	}
	return pids
}
