package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// console holds the output streams. Results, which scripts parse, go to stdout; notes, errors and progress go to
// stderr.
type console struct {
	stdout, stderr   io.Writer
	stderrIsTerminal bool
	stdoutIsTerminal bool // set only if stderr is also a terminal
}

func (c console) printNote(format string, args ...any) {
	fmt.Fprintf(c.stderr, "note: "+format+"\n", args...)
}

// formatError returns err's message, escaped for a terminal, because it may contain text from a server or a file.
func formatError(err error) string {
	return escapeNonPrintable(strings.ReplaceAll(errcontext.Strip(err), "\t", " "))
}

// escapeNonPrintable replaces each control or invisible character, except newline, with its JSON escape sequence.
func escapeNonPrintable(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if r == '\n' || strconv.IsPrint(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}

// Values for the indent parameter of writeJSON.
const (
	indented = "  "
	oneLine  = ""
)

func writeJSON[T configFile | quotaReport | counterReport](w io.Writer, value T, indent string) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// encoding/json does not escape DEL, C1 control characters or bidirectional formatting characters.
	_, err := io.WriteString(w, escapeNonPrintable(text.String()))
	return err
}
