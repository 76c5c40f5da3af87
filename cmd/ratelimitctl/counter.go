package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

// inlineLimit identifies the counters of an inline middleware, such as LimitByIP.
type inlineLimit struct {
	limit  int64
	window time.Duration
}

func (cmd *keyCommand) parseInlineFlag(value string) error {
	limitText, windowText, _ := strings.Cut(value, "/")
	const hint = "expected the middleware's limit and window, such as 100/1m"
	limit, err := strconv.ParseInt(limitText, 10, 64)
	if err != nil || limit < 1 {
		return errors.New(hint)
	}
	window, err := duration.Parse(windowText)
	if err != nil {
		return fmt.Errorf("%s: %w", hint, err)
	}
	cmd.counter, cmd.inline = true, append(cmd.inline, inlineLimit{limit, window})
	return nil
}

type counterReport struct {
	keyReport
	Prefix    string `json:"prefix"`
	Count     int64  `json:"count"`
	ResetInMS int64  `json:"reset_in_ms"`
}

func (cmd *keyCommand) runOnCounter(ctx context.Context, rl *ratelimiter.RateLimiter, c console) error {
	for _, inline := range cmd.inline {
		if err := hooks.Get(rl).RegisterInline(inline.limit, inline.window); err != nil {
			return usageError("--inline: %w", err)
		}
	}

	// reset must succeed even if the stored value cannot be decoded.
	state, err := rl.Peek(ctx, cmd.key)
	unused := err == nil && state.Count == 0
	if cmd.name == "reset" {
		state, err = ratelimiter.Result{}, rl.Reset(ctx, cmd.key)
	}
	if err != nil {
		return wrapStoreError(err)
	}

	if unused {
		printNoUsageNote(c)
		c.printNote("to select a middleware's counter, specify its exact limit and window, as in --inline 100/1m")
	}
	if cmd.json {
		return writeJSON(c.stdout, counterReport{newKeyReport(cmd.key), keyPrefix(rl), state.Count, state.ResetIn.Milliseconds()}, indented)
	}
	text := fmt.Sprintf("key     %q\nprefix  %q\ncount   %d\n", cmd.key, keyPrefix(rl), state.Count)
	if state.ResetIn > 0 {
		text += fmt.Sprintf("resets  in %v, at %s\n", state.ResetIn, formatTimeAfter(state.ResetIn))
	}
	_, err = fmt.Fprint(c.stdout, text)
	return err
}
