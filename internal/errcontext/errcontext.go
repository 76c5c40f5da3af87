// Package errcontext adds text to an error that an application needs and a command-line tool does not, such as the
// name of the package that failed. [Strip] removes that text by type, so that no caller depends on its wording.
package errcontext

import (
	"fmt"
	"strings"
)

type contextError struct {
	prefix, suffix string
	err            error
}

func (e *contextError) Error() string { return e.prefix + e.err.Error() + e.suffix }
func (e *contextError) Unwrap() error { return e.err }

// Prefix wraps err, with the message "prefix: err".
func Prefix(prefix string, err error) error { return &contextError{prefix: prefix + ": ", err: err} }

// Errorf is [Prefix] for the result of [fmt.Errorf].
func Errorf(prefix, format string, args ...any) error {
	return Prefix(prefix, fmt.Errorf(format, args...))
}

// Suffix wraps err, with the message "err (suffix)".
func Suffix(err error, suffix string) error {
	return &contextError{suffix: " (" + suffix + ")", err: err}
}

// Strip returns the message of err without the text that this package added anywhere in its tree.
func Strip(err error) string {
	var wrapped []error
	switch err := err.(type) { //nolint:errorlint // this walks the tree one node at a time
	case *contextError:
		return Strip(err.err)
	case interface{ Unwrap() error }:
		wrapped = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		wrapped = err.Unwrap()
	}
	message := err.Error()
	for _, inner := range wrapped {
		if inner != nil {
			message = strings.Replace(message, inner.Error(), Strip(inner), 1)
		}
	}
	return message
}
