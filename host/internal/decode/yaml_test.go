package decode

import (
	"slices"
	"testing"
	"time"
)

func TestInto_YAMLMergePrecedence(t *testing.T) {
	got, err := decodeFile("a.yaml", "quotas: {q: {rules: [&a {limit: 1, window: 1s}, &b {window: 2s}, {<<: [*b, *a], limit: 3}]}}")
	// A mapping's own keys override merged ones, and an earlier merge source overrides a later one.
	want := []rule{{1, time.Second}, {0, 2 * time.Second}, {3, 2 * time.Second}}
	if err != nil || !slices.Equal(got.Quotas["q"].Rules, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}
