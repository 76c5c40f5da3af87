package testserver

import (
	"context"
	"testing"
	"time"
)

func TestServer_KillRestartAndPause(t *testing.T) {
	t.Parallel()
	s := Start(t, "--requirepass", "secret")
	s.mustDo("SET", "k", "41")
	s.Kill()
	if s.Do("PING").Error() == nil || s.PID() != 0 {
		t.Fatal("the server replies or has a PID after Kill")
	}
	s.Restart()
	if n, err := incr(t.Context(), s.Client()); n != 1 {
		t.Fatalf("INCR after a restart = %d, %v; want 1", n, err)
	}
	s.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := incr(ctx, s.Client()); err == nil {
		t.Fatal("INCR succeeded after Pause, want a timeout")
	}
	s.Resume()
	s.mustDo("PING")
}

func TestStartWithoutTime_RejectsTimeInScripts(t *testing.T) {
	t.Parallel()
	s := StartWithoutTime(t)
	s.mustDo("EVAL", "return redis.call('PING')", "0")
	if s.Do("EVAL", "return redis.call('TIME')", "0").Error() == nil {
		t.Fatal("TIME succeeded in a script, want an error")
	}
}
