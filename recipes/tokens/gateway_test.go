package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

// withFakeClock runs test on a gateway with the sample limits, under synctest, so that streams take no real time.
func withFakeClock(t *testing.T, test func(*testing.T, *gateway)) {
	sample := recipetest.LoadLimits(t, "tokens-limits.json")
	synctest.Test(t, func(t *testing.T) {
		g := &gateway{}
		rl := ratelimiter.New(ratelimiter.WithoutValkeyPeer(), sample)
		assert.For(t).Must(limitertest.StartHost(t, new(limitertest.LogRecorder), rl, g))
		test(t, g)
	})
}

func servePost(ctx context.Context, g *gateway, apiKey, form string) (status int) {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/complete", strings.NewReader(form))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("X-API-Key", apiKey)
	w := httptest.NewRecorder()
	g.ServeHTTP(w, r)
	return w.Code
}

func assertUsage(t *testing.T, q scopedQuota, user, organisation int64) {
	t.Helper()
	assert.Equal(t, "user's usage", assert.For(t).Must(q.user.Inspect(t.Context(), "user:user-1")).Rules[0].Used, user)
	assert.Equal(t, "organisation's usage", assert.For(t).Must(q.organisation.Inspect(t.Context(), "organisation:org-1")).Rules[0].Used, organisation)
}

func TestComplete_ChargesActualTokensToUserAndOrganisation(t *testing.T) {
	withFakeClock(t, func(t *testing.T, g *gateway) {
		assert.Equal(t, "status", servePost(t.Context(), g, "demo-1", newForm(10, 1000)), 200)
		assertUsage(t, g.tokens, 30, 30)
		assertUsage(t, g.requests, 1, 1)

		disconnectCtx, cancel := context.WithTimeout(t.Context(), 4*tokenDelay+time.Millisecond)
		defer cancel()
		servePost(disconnectCtx, g, "demo-1", newForm(10, 1000))
		assertUsage(t, g.tokens, 44, 44)
		assertUsage(t, g.streams, 0, 0)
	})
}

func TestComplete_UserThenOrganisationExhaustsTokens(t *testing.T) {
	withFakeClock(t, func(t *testing.T, g *gateway) {
		var got []int
		for _, key := range []string{"demo-1", "demo-1", "demo-1", "demo-1", "demo-2", "demo-2", "demo-2"} {
			got = append(got, servePost(t.Context(), g, key, newForm(2000, 1000)))
		}
		assert.Equal(t, "statuses", fmt.Sprint(got), "[200 200 200 429 200 200 429]")
		assertUsage(t, g.tokens, 9000, 15000)
	})
}

func TestComplete_LimitsConcurrentStreams(t *testing.T) {
	withFakeClock(t, func(t *testing.T, g *gateway) {
		var streams sync.WaitGroup
		for key, allowed := range map[string]int{"demo-1": 5, "demo-2": 3} {
			for range allowed {
				streams.Go(func() { assert.Equal(t, "status", servePost(t.Context(), g, key, newForm(400, 800)), 200) })
			}
		}
		time.Sleep(35 * time.Second) // longer than the concurrency rule's window
		assertUsage(t, g.streams, 5, 8)
		assert.Equal(t, "status of the user's sixth stream", servePost(t.Context(), g, "demo-1", newForm(1, 1)), 429)
		assert.Equal(t, "status of the organisation's ninth stream", servePost(t.Context(), g, "demo-2", newForm(1, 1)), 429)
		streams.Wait()
		assertUsage(t, g.streams, 0, 0)
	})
}
