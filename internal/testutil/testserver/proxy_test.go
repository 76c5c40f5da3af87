package testserver

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"
)

func TestProxy_ReplyDelaysOverlap(t *testing.T) {
	t.Parallel()
	p := StartProxy(t, Start(t).Addr())
	client := dial(t, p.Addr())
	const delay, calls = 300 * time.Millisecond, 20
	p.DelayReplies(delay)
	start := time.Now()
	var callers sync.WaitGroup
	for range calls {
		callers.Go(func() {
			sent := time.Now()
			if _, err := incr(t.Context(), client); err != nil || time.Since(sent) < delay {
				t.Errorf("INCR took %v: %v", time.Since(sent), err)
			}
		})
		time.Sleep(5 * time.Millisecond)
	}
	callers.Wait()
	if elapsed := time.Since(start); elapsed > delay*calls/2 {
		t.Fatalf("%d pipelined calls took %v", calls, elapsed)
	}
}

func TestProxy_CutRepliesRetargetAndDropConnections(t *testing.T) {
	t.Parallel()
	first, second := Start(t), Start(t)
	p := StartProxy(t, first.Addr())
	p.CutReplies("INCR")
	if _, err := incr(t.Context(), dial(t, p.Addr())); err == nil || first.doString("GET", "k") != "1" {
		t.Fatalf("INCR under CutReplies: error = %v, stored value = %q; want an error and 1", err, first.doString("GET", "k"))
	}
	p.CutReplies("")

	old := dial(t, p.Addr())
	second.mustDo("SET", "k", "100")
	p.Retarget(second.Addr())
	for client, want := range map[valkey.Client]int64{old: 2, dial(t, p.Addr()): 101} {
		if n, err := incr(t.Context(), client); n != want {
			t.Fatalf("INCR = %d, %v; want %d", n, err, want)
		}
	}
	p.DropConnections()
	waitForState(t, "the old client reaches the new target", func() bool {
		n, _ := incr(t.Context(), old)
		return strconv.FormatInt(n, 10) == second.doString("GET", "k")
	})
}
