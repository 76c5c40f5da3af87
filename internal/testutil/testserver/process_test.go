package testserver

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func TestLaunch_InvalidSettingReportsServerLog(t *testing.T) {
	t.Parallel()
	_, err := launch(t.TempDir(), []string{findExecutable(t), "--port", "0", "--no-such-setting", "1"})
	if err == nil || !strings.Contains(err.Error(), ">>> 'no-such-setting") {
		t.Fatalf("launch error = %v, want one that quotes the invalid setting", err)
	}
}

func TestServer_ExitsWithTestBinary(t *testing.T) {
	if os.Getenv("TESTSERVER_CHILD") != "" {
		fmt.Println(Start(t).Addr())
		time.Sleep(waitTimeout)
		return
	}
	findExecutable(t)
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "TESTSERVER_CHILD=1", "TMPDIR="+t.TempDir())
	output, err := child.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, child.Start())
	addr, err := bufio.NewReader(output).ReadString('\n')
	requireNoError(t, err)
	conn, err := net.Dial("tcp", strings.TrimSpace(addr))
	requireNoError(t, child.Process.Kill())
	_ = child.Wait()
	requireNoError(t, err)
	defer func() { _ = conn.Close() }()
	requireNoError(t, conn.SetDeadline(time.Now().Add(waitTimeout)))
	if _, err := conn.Read(make([]byte, 1)); os.IsTimeout(err) {
		t.Fatal("the server is still running after the test binary exited")
	}
}
