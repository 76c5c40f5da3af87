package testserver

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

// Clock is a client whose scripts run on the real server but read TIME from a fake clock. The clock starts one day
// ahead, so that the server expires no key by its own clock.
type Clock struct {
	valkey.Client
	millis atomic.Int64
}

// NewClock returns a fake clock, set to a whole hour.
func NewClock(client valkey.Client) *Clock {
	c := &Clock{Client: client}
	c.millis.Store(time.Now().Add(25 * time.Hour).Truncate(time.Hour).UnixMilli())
	return c
}

// Now returns the time that scripts read, in Unix milliseconds.
func (c *Clock) Now() int64 { return c.millis.Load() }

// Advance adds d, which may be negative, to the clock.
func (c *Clock) Advance(d time.Duration) { c.millis.Add(d.Milliseconds()) }

// Do calls the client's Do, and injects the fake time if cmd is a script.
func (c *Clock) Do(ctx context.Context, cmd valkey.Completed) valkey.ValkeyResult {
	return c.Client.Do(ctx, c.rewrite(cmd))
}

// DoMulti calls the client's DoMulti, and injects the fake time into each script.
func (c *Clock) DoMulti(ctx context.Context, cmds ...valkey.Completed) []valkey.ValkeyResult {
	for i := range cmds {
		cmds[i] = c.rewrite(cmds[i])
	}
	return c.Client.DoMulti(ctx, cmds...)
}

// rewrite injects the fake time into EVAL commands only. The server therefore never caches the original digest of a
// script that reads TIME, and the caller retries each EVALSHA of that script as an EVAL.
func (c *Clock) rewrite(cmd valkey.Completed) valkey.Completed {
	const timeCall = "call('TIME')"
	args := cmd.Commands()
	if args[0] != "EVAL" || !strings.Contains(args[1], timeCall) {
		return cmd
	}
	source := strings.Replace(args[1], timeCall, "{ table.remove(ARGV), table.remove(ARGV) }", 1)
	now := c.Now()
	return c.B().Arbitrary("EVAL", source, args[2]).Keys(args[3]).Args(args[4:]...).
		Args(fmt.Sprint(now%1000*1000), fmt.Sprint(now/1000)).Build()
}
