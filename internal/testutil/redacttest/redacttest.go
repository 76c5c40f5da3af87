// Package redacttest formats values with fmt verbs and slog handlers, to test that they do not leak a secret.
package redacttest

import (
	"encoding/hex"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"
)

// AssertHidden fails the test if any fmt verb or slog handler prints secret, as text or in hex. It formats each value
// directly, dereferenced, and inside a struct, a slice and a map. A verb that is invalid for a pointer, such as %s,
// makes fmt dereference it.
func AssertHidden(t *testing.T, secret string, values ...any) {
	t.Helper()
	for _, value := range values {
		variants := []any{value, struct{ Exported any }{value}, []any{value}, map[string]any{"key": value}}
		if v := reflect.ValueOf(value); v.Kind() == reflect.Pointer && !v.IsNil() {
			variants = append(variants, v.Elem().Interface())
		}
		assertNotPrinted(t, secret, value, variants, "%v %+v %#v %s %q %x %d %t")
	}
}

// AssertHiddenWithoutMethods is [AssertHidden] for the cases in which fmt calls no Format method: unexported fields,
// and the verbs %p and %w.
func AssertHiddenWithoutMethods(t *testing.T, secret string, values ...any) {
	t.Helper()
	for _, value := range values {
		assertNotPrinted(t, secret, value, []any{value, struct{ unexported any }{value}}, "%v %+v %#v %s %q %x %d %t %p %w")
	}
}

func assertNotPrinted(t *testing.T, secret string, value any, variants []any, verbs string) {
	t.Helper()
	var printed strings.Builder
	for _, variant := range variants {
		for verb := range strings.FieldsSeq(verbs) {
			fmt.Fprintf(&printed, verb+"\n", variant)
		}
		slog.New(slog.NewTextHandler(&printed, nil)).Info("", "value", variant)
		slog.New(slog.NewJSONHandler(&printed, nil)).Info("", "value", variant)
	}
	for _, encoding := range []string{secret, hex.EncodeToString([]byte(secret))} {
		if before, _, found := strings.Cut(printed.String(), encoding); found {
			t.Errorf("formatting a %T prints the secret, preceded by: %s", value, before[max(len(before)-200, 0):])
		}
	}
}
