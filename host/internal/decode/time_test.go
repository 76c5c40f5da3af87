package decode

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// newAnchorFiles returns three files, with text as a JSON string, a YAML string and an unquoted YAML value.
func newAnchorFiles(text string) []*File {
	return []*File{
		{Content: fmt.Sprintf(`{"anchor": %q}`, text)},
		{Content: fmt.Sprintf("anchor: %q", text), YAML: true},
		{Content: "anchor: " + text, YAML: true},
	}
}

type anchorConfig struct {
	Anchor time.Time `json:"anchor"`
}

func TestInto_TimestampWithOffset(t *testing.T) {
	for text, want := range map[string]string{
		"2026-01-31T09:00:00Z":           "2026-01-31T09:00:00Z",
		"2026-01-31T09:00:00.25+05:30":   "2026-01-31T09:00:00.25+05:30",
		" 2026-01-31t09:00:00z ":         "2026-01-31T09:00:00Z",
		"2026-01-31 09:00:00+01":         "2026-01-31T09:00:00+01:00",
		"2026-1-3 9:00:00 -5":            "2026-01-03T09:00:00-05:00",
		"2026-01-31T09:00-0800":          "2026-01-31T09:00:00-08:00",
		"2026-01-31 09:00:00.000000 UTC": "2026-01-31T09:00:00Z",
	} {
		for _, file := range newAnchorFiles(text) {
			var got anchorConfig
			if err := Into(&got, file); err != nil || got.Anchor.Format(time.RFC3339Nano) != want {
				t.Errorf("%s: got %v, %v; want %s", file.Content, got.Anchor, err, want)
			}
		}
	}
}

func TestInto_AmbiguousTimestampErrorSuggestsFormat(t *testing.T) {
	for text, want := range map[string]string{
		"2026-01-31":           `anchor: the date has no time and offset: write "2026-01-31T00:00:00Z"`,
		"2026-01-31T09:30:00":  `anchor: the time has no offset: write "2026-01-31T09:30:00Z"`,
		"2026-01-31 09:30":     `"2026-01-31T09:30:00+01:00"`,
		"2026-02-30T00:00:00Z": "no such date",
		"01/02/2026":           "with an offset, such as",
		"2026-01-31 09:30 EST": "with an offset, such as",
		"1769850000":           "with an offset, such as",
	} {
		for _, file := range newAnchorFiles(text) {
			if err := Into(new(anchorConfig), file); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%s: got %v, want %s", file.Content, err, want)
			}
		}
	}
}
