package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/duration"
)

// flagSet holds one command's flags, which may precede or follow its positional arguments.
type flagSet struct {
	*flag.FlagSet
	help string
}

func newFlagSet(command, help string) flagSet {
	set := flag.NewFlagSet(command, flag.ContinueOnError)
	set.SetOutput(io.Discard)
	return flagSet{set, help}
}

// nonEmptyStringVar defines a string flag that rejects "", so that an unset shell variable does not select the
// default.
func (f flagSet) nonEmptyStringVar(dest *string, name, usage string) {
	f.Func(name, usage, func(value string) error {
		if value == "" {
			return errors.New("must not be empty")
		}
		*dest = value
		return nil
	})
}

// durationVar defines a flag that accepts the duration syntax of config files.
func (f flagSet) durationVar(dest *time.Duration, name, usage string) {
	f.Func(name, usage, func(value string) (err error) {
		*dest, err = duration.Parse(value)
		return err
	})
}

// decimalVar defines a base-10 integer flag. The flag package would parse 010 as 8.
func (f flagSet) decimalVar(dest *int64, name, usage string) {
	f.Func(name, usage, func(value string) (err error) {
		*dest, err = strconv.ParseInt(value, 10, 64)
		if err != nil {
			return errors.New("must be a decimal integer")
		}
		return nil
	})
}

// parse returns the positional arguments. If args request help, it prints the help and returns flag.ErrHelp.
func (f flagSet) parse(args []string, c console) ([]string, error) {
	var positional []string
	for {
		switch err := f.Parse(args); {
		case errors.Is(err, flag.ErrHelp):
			f.printHelp(c.stdout)
			return nil, err
		case err != nil:
			// The error quotes a malformed flag with its value, which may contain a password.
			cause, _, _ := strings.Cut(err.Error(), "=")
			return nil, f.usageErrorWithHelp(cause)
		}
		remaining := f.Args()
		if used := len(args) - len(remaining); len(remaining) == 0 || used > 0 && args[used-1] == "--" {
			return append(positional, remaining...), nil
		}
		positional, args = append(positional, remaining[0]), remaining[1:]
	}
}

// isSet reports whether the named flag is on the command line.
func (f flagSet) isSet(name string) (found bool) {
	f.Visit(func(def *flag.Flag) { found = found || def.Name == name })
	return found
}

func (f flagSet) usageErrorWithHelp(cause string) error {
	return usageError("%s (see ratelimitctl help %s)", cause, f.Name())
}

func (f flagSet) printHelp(w io.Writer) {
	fmt.Fprintln(w, f.help)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	f.VisitAll(func(def *flag.Flag) {
		value, usage := flag.UnquoteUsage(def)
		fmt.Fprintf(table, "  --%s %s\t%s\n", def.Name, value, usage)
	})
	table.Flush()
}
