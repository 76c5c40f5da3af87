// Ratelimitctl validates a rate limiter's config file, diagnoses its deployment, and lists, inspects and modifies its
// keys in Valkey, PostgreSQL or SQLite. Run "ratelimitctl help" for usage.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
)

const mainHelp = `Usage: ratelimitctl COMMAND [FLAGS] ARGUMENTS

  check FILE                   validate a config file and print the effective settings
  doctor                       check the store, and report problems and how to fix them
  list QUOTA                   list the keys with the highest usage, or the locked-out and blocked keys
  inspect QUOTA KEY            show a key's usage, lockout and block, and when it is next allowed
  reset QUOTA KEY              clear a key's usage and lockout, but not a block
  adjust --by -50 QUOTA KEY    charge or refund units
  block --for 1h QUOTA KEY     deny a key on every replica
  unblock QUOTA KEY            remove a block, but not a lockout
  hash IDENTITY                print an identity's HMAC, for a key that contains it among other parts
  help COMMAND                 list a command's flags

Examples:
  ratelimitctl check limiter.json
  export VALKEY_URL=valkey://valkey.internal:6379
  ratelimitctl doctor --config limiter.json
  ratelimitctl list --config limiter.json --top 10 api
  ratelimitctl inspect --config limiter.json api customer-42
  ratelimitctl reset --config limiter.json --hash login ada@example.com
  ratelimitctl block --config limiter.json --for 1h --ip budgets.per_address 203.0.113.9
  ratelimitctl reset --inline 100/1m --ip 203.0.113.9
  ratelimitctl list --config limiter.json --url sqlite:limits.db --locked login

Exit status:
  0  success; for inspect, whether or not the key would be allowed
  1  the config or the store's settings are invalid, or the quota or table does not exist
  2  the command line is invalid, or a required environment variable is not set
  3  the store is unreachable or returned an error; a change may still have been applied
  4  doctor reported warnings, but no failure
`

// Exit statuses. An error that is not an exitError exits with exitConfig.
const (
	exitConfig = iota + 1
	exitUsage
	exitStore
	exitWarnings
)

type exitError struct {
	status int
	error
}

func usageError(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

func main() {
	c := console{stdout: os.Stdout, stderr: os.Stderr, stderrIsTerminal: term.IsTerminal(int(os.Stderr.Fd()))}
	c.stdoutIsTerminal = c.stderrIsTerminal && term.IsTerminal(int(os.Stdout.Fd()))
	os.Exit(run(context.Background(), os.Args[1:], c))
}

func run(ctx context.Context, args []string, c console) int {
	if len(args) == 0 {
		fmt.Fprint(c.stderr, mainHelp)
		return exitUsage
	}
	if args[0] == "help" && len(args) > 1 {
		args = []string{args[1], "--help"}
	}
	err := dispatch(ctx, args[0], args[1:], c)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	fmt.Fprintln(c.stderr, "ratelimitctl:", formatError(err))
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.status
	}
	return exitConfig
}

func dispatch(ctx context.Context, command string, args []string, c console) error {
	switch command {
	case "check":
		return runCheck(ctx, args, c)
	case "doctor":
		return runDoctor(ctx, args, c)
	case "list":
		return runList(ctx, args, c)
	case "inspect", "reset", "adjust", "block", "unblock":
		return runKeyCommand(ctx, command, args, c)
	case "hash":
		return runHash(args, c)
	case "help", "-h", "-help", "--help":
		_, err := io.WriteString(c.stdout, mainHelp)
		return err
	}
	// The error omits command, because it may be a URL that contains a password.
	return usageError("the first argument must be check, doctor, list, inspect, reset, adjust, block, unblock, hash or help")
}
