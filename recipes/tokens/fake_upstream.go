package main

import (
	"context"
	"iter"
	"slices"
	"time"
)

type account struct{ user, organisation string }

// accounts is a placeholder for a database table, which would store hashes of the API keys.
var accounts = map[string]account{
	"demo-1": {user: "user-1", organisation: "org-1"},
	"demo-2": {user: "user-2", organisation: "org-1"},
}

const tokenDelay = 50 * time.Millisecond

// generate is a fake model, whose tokens are words. It streams the prompt twice, and stops after maxTokens or when ctx
// is done.
func generate(ctx context.Context, prompt []string, maxTokens int) iter.Seq[string] {
	completion := slices.Repeat(prompt, 2)
	return func(yield func(string) bool) {
		for _, token := range completion[:min(len(completion), maxTokens)] {
			time.Sleep(tokenDelay)
			if ctx.Err() != nil || !yield(token) {
				return
			}
		}
	}
}
