package decode

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

// failingURL always fails to unmarshal. Its error has an invalid URL in quotes, or a valid URL's path without quotes.
type failingURL struct{}

func (*failingURL) UnmarshalText(text []byte) error {
	u, err := url.Parse(string(text))
	if err != nil {
		return err
	}
	return fmt.Errorf("path %s is not served", u.Path)
}

func TestInto_RedactsSecretsInUnmarshalTextErrors(t *testing.T) {
	for content, want := range map[string]string{
		`{"bypass": "shadw"}`:                   `bypass: "shadw" is not enforce, shadow or off`,
		`{"hook_url": "https://h:x/hunter2"}`:   "invalid port",
		`{"hook_url": "https://h/hunter2"}`:     "is not served",
		`{"hook_url": "https://h/\"hunter2%"}`:  "invalid URL escape",
		`{"upstream": "https://u:hunter2/x@h"}`: "invalid port",
		`{"upstream": "https://h:x"}`:           `"https://h:x": invalid port`,
	} {
		var s struct {
			Bypass   mode       `json:"bypass"`
			HookURL  failingURL `json:"hook_url"`
			Upstream failingURL `json:"upstream"`
		}
		got := fmt.Sprint(Into(&s, &File{Name: "a.json", Content: content}))
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %q, want %q", content, got, want)
		}
	}
}
