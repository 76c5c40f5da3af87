package ratelimiter_test

import (
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// The vectors are test cases 1, 2 and 6 of RFC 4231.
func TestKeyHasher_MatchesHMACSHA256Vectors(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ secret, part, want string }{
		{strings.Repeat("\x0b", 20), "Hi There", "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7"},
		{"Jefe", "what do ya want for nothing?", "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"},
		{
			strings.Repeat("\xaa", 131), "Test Using Larger Than Block-Size Key - Hash Key First",
			"60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54",
		},
	} {
		assert.Equal(t, "HashKey", assert.For(t).Must(ratelimiter.HashKey(c.secret, c.part)), c.want)
		hasher := assert.For(t).Must(ratelimiter.NewKeyHasher(c.secret))
		assert.Equal(t, "correct concurrent hashes", limitertest.RunParallel(50, func(i int) bool {
			return hasher.Hash(strings.Repeat("x", i)) != c.want && hasher.Hash(c.part) == c.want
		}), 50)
	}
}

func TestKeyHasher_RejectsEmptySecret(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, assert.ErrorOf(ratelimiter.NewKeyHasher("")), "secret must not be empty")
	assert.ErrorContains(t, assert.ErrorOf(ratelimiter.HashKey("", "part")), "secret must not be empty")
}
