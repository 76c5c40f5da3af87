package ratelimiter_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// listDocPages returns the paths of the Markdown files in docs and in the repository root.
func listDocPages(t *testing.T) []string {
	return append(assert.For(t).Must(filepath.Glob("docs/*.md")), assert.For(t).Must(filepath.Glob("*.md"))...)
}

// extractSnippets returns the contents of the fenced code blocks of page that are in language.
func extractSnippets(t testing.TB, page, language string) (found []string) {
	codeBlock := regexp.MustCompile("(?s)```" + language + "\n(.*?)```")
	for _, m := range codeBlock.FindAllStringSubmatch(string(assert.For(t).Must(os.ReadFile(page))), -1) {
		found = append(found, m[1])
	}
	return found
}

func collapseWhitespace(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestDocs_GoSnippetsAppearInSource(t *testing.T) {
	t.Parallel()
	var source strings.Builder
	assert.ErrorIs(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".tools" || entry.Name() == ".git") {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, ".go") {
			source.WriteString(collapseWhitespace(string(assert.For(t).Must(os.ReadFile(path)))))
		}
		return err
	}), nil)
	snippetCount := 0
	for _, page := range listDocPages(t) {
		for _, snippet := range extractSnippets(t, page, "go") {
			snippetCount++
			if !strings.Contains(source.String(), collapseWhitespace(snippet)) {
				t.Errorf("%s quotes code that is in no Go file:\n%s", page, snippet)
			}
		}
	}
	if snippetCount == 0 {
		t.Error("found no Go snippet in the docs")
	}
}

func TestDocs_ConfigSnippetsLoad(t *testing.T) {
	t.Parallel()
	snippetCount := 0
	for _, page := range listDocPages(t) {
		for _, snippet := range extractSnippets(t, page, "json") {
			if strings.Contains(snippet, `"quotas"`) || strings.Contains(snippet, `"budgets"`) {
				path := filepath.Join(t.TempDir(), filepath.Base(page)+".json")
				assert.ErrorIs(t, os.WriteFile(path, []byte(snippet), 0o600), nil)
				limitertest.Open(t, "memory://", ratelimiter.WithConfigSource("docs", path))
				snippetCount++
			}
		}
	}
	if snippetCount == 0 {
		t.Error("found no config snippet in the docs")
	}
}

func TestDocs_LinksResolve(t *testing.T) {
	t.Parallel()
	linkPattern := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	linkCount := 0
	for _, page := range listDocPages(t) {
		for _, m := range linkPattern.FindAllStringSubmatch(string(assert.For(t).Must(os.ReadFile(page))), -1) {
			linkCount++
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if heading := `(?mi)^#+ ` + strings.ReplaceAll(m[2], "-", "[- ]") + `$`; m[2] != "" &&
				!regexp.MustCompile(heading).Match(assert.For(t).Must(os.ReadFile(target))) {
				t.Errorf("%s: %s has no heading %q", page, target, m[2])
			}
		}
	}
	if linkCount == 0 {
		t.Error("found no link in the docs")
	}
}
