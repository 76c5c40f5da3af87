package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

func TestMain(m *testing.M) { recipetest.Main(m, main) }

func newForm(wordCount, maxTokens int) string {
	return fmt.Sprintf("prompt=%s&max_tokens=%d", strings.Repeat("word+", wordCount), maxTokens)
}

func TestComplete_StreamsWithMemoryAndValkey(t *testing.T) {
	for _, args := range [][]string{nil, {"VALKEY_URL=" + testserver.Start(t).URL()}} {
		url, key := recipetest.Start(t, args...).URL+"/complete", "X-API-Key: demo-1"
		assert.Equal(t, "completion", recipetest.Post(url, "prompt=a+b&max_tokens=3", key).AssertStatus(t, 200).Body, "data: a\n\ndata: b\n\ndata: a\n\n")
		recipetest.Post(url, newForm(1, 1)).AssertStatus(t, 401)
		recipetest.Post(url, newForm(0, 1), key).AssertStatus(t, 400)
		recipetest.Post(url, newForm(1, -5), key).AssertStatus(t, 400)
		recipetest.Post(url, newForm(5000, 1), key).AssertStatus(t, 413)
	}
}
