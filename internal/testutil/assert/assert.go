// Package assert provides the assertions that the tests share. Except for Must, a failed assertion does not stop the
// test.
package assert

import (
	"errors"
	"strings"
	"testing"
)

// Test provides the assertions that take the results of a call as their only arguments.
type Test struct{ tb testing.TB }

// For returns the assertions of tb.
func For(tb testing.TB) Test { return Test{tb} }

// Must returns value. If err is not nil, it fails the test and ends the calling goroutine.
func (t Test) Must[T any](value T, err error) T {
	t.tb.Helper()
	if err != nil {
		t.tb.Fatalf("unexpected error: %v", err)
	}
	return value
}

// ErrorOf returns the error of a call that has two results.
func ErrorOf[T any](_ T, err error) error { return err }

// Equal checks that got equals want. The failure message starts with label.
func Equal[T comparable](t *testing.T, label string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %+v\nwant %+v", label, got, want)
	}
}

// ErrorIs checks that err matches target under [errors.Is]. A nil target matches only a nil err.
func ErrorIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got error %v, want %v", err, target)
	}
}

// ErrorContains checks that err is not nil, and that its message contains every substring.
func ErrorContains(t *testing.T, err error, substrings ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("got no error, want one that contains %q", substrings)
		return
	}
	for _, substring := range substrings {
		if !strings.Contains(err.Error(), substring) {
			t.Errorf("got error %q, want one that contains %q", err, substring)
		}
	}
}
