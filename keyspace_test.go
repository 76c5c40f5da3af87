package ratelimiter_test

import (
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestJoinKey_NoCollisionsUpToThreeParts(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "parts without separators", ratelimiter.JoinKey("login", "user1"), "login:user1")
	pieces := []string{"", "a", ":", `\`, `\\`, `\:`, `:\`, "a:", ":a", `a\`, "::"}
	seen := map[string][]string{}
	var checkExtensions func(parts []string)
	checkExtensions = func(parts []string) {
		key := ratelimiter.JoinKey(parts...)
		if other, found := seen[key]; found {
			t.Fatalf("JoinKey(%q) and JoinKey(%q) both return %q", parts, other, key)
		}
		if seen[key] = parts; len(parts) < 3 {
			for _, piece := range pieces {
				checkExtensions(append(parts[:len(parts):len(parts)], piece))
			}
		}
	}
	checkExtensions(nil)
}
