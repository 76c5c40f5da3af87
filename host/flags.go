package host

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/ratelimiter/ratelimiter/host/internal/decode"
)

// flagDef defines one flag. Set never fails, since package flag would quote the value in its error.
type flagDef struct {
	name, usage string
	isBool      bool
	set         func(string)
}

func (def flagDef) String() string   { return "" }
func (def flagDef) IsBoolFlag() bool { return def.isBool }

func (def flagDef) Set(text string) error {
	def.set(text)
	return nil
}

func (h *Host) parseFlags() error {
	flagDefs := []flagDef{{
		name:  "ops-address",
		usage: "ADDRESS\tlisten address for health and metrics" + formatDefault(h.opts.OpsAddress),
		set:   func(address string) { h.opts.OpsAddress = address },
	}}
	for _, s := range h.sources {
		flagDefs = append(flagDefs, s.flagDefs()...)
	}
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	for _, def := range flagDefs {
		if set.Lookup(def.name) != nil || def.name == "help" {
			return fmt.Errorf("flag --%s is defined twice: each config source needs a unique name", def.name)
		}
		set.Var(def, def.name, "")
	}

	err := set.Parse(h.args())
	switch {
	case errors.Is(err, flag.ErrHelp):
		return errors.Join(err, printHelp(h.logs.out, flagDefs))
	case err != nil:
		// Package flag quotes a malformed flag in full, and its value may be a password.
		cause, _, _ := strings.Cut(err.Error(), "=")
		return fmt.Errorf("%s (--help lists the flags)", cause)
	case set.NArg() > 0:
		return fmt.Errorf("argument %d is not a flag (write --name=value; --help lists the flags)", len(h.args())-set.NArg()+1)
	}

	// An empty path, as from an unset shell variable, must not silently drop the file's limits.
	set.Visit(func(f *flag.Flag) {
		if slices.ContainsFunc(h.sources, func(s *source) bool { return s.Name == f.Name && s.Path == "" }) {
			err = fmt.Errorf("flag --%s: the path is empty", f.Name)
		}
	})
	return err
}

func (s *source) flagDefs() []flagDef {
	flagDefs := []flagDef{{
		name:  s.Name,
		usage: "PATH\tconfig file, JSON or YAML" + formatDefault(s.Path),
		set:   func(path string) { s.Path = path },
	}}
	for _, key := range s.keys {
		def := flagDef{
			name:   s.flagName(key),
			usage:  "VALUE\t" + key.Expected(),
			isBool: key.IsBool(),
			set:    func(text string) { s.setFlag(key, text) },
		}
		if def.isBool {
			def.usage = "\ttrue, or =false"
		}
		if !s.NoEnv {
			def.usage += " (env " + s.envName(key) + ")"
		}
		flagDefs = append(flagDefs, def)
	}
	return flagDefs
}

// setFlag records a flag's value. The last value wins, except that a list flag appends to the list.
func (s *source) setFlag(key decode.Key, text string) {
	if previous := s.flags[key.Path]; previous != nil && key.IsList() {
		text = *previous + "," + text
	}
	s.flags[key.Path] = &text
}

func formatDefault(value string) string {
	if value == "" {
		return ""
	}
	return " (default " + value + ")"
}

func printHelp(w io.Writer, flagDefs []flagDef) error {
	var text strings.Builder
	text.WriteString("Flags:\n")
	for _, def := range flagDefs {
		text.WriteString("  --" + def.name + " " + def.usage + "\n")
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text.String())
	return errors.Join(err, table.Flush())
}
