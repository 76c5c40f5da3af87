package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/recipes/internal/app"
)

const maxCompletionTokens = 1000

// gateway is the app's component.
type gateway struct {
	http.ServeMux
	log                       *slog.Logger
	requests, tokens, streams scopedQuota
}

// scopedQuota has two handles of one quota: its own rules limit a user, and its plan "organisation" limits the total
// of an organisation's users.
type scopedQuota struct{ user, organisation *ratelimiter.Quota }

func (q *scopedQuota) load(rl *ratelimiter.RateLimiter, name string) (err error) {
	q.user, err = rl.Quota(name)
	if err == nil {
		q.organisation, err = q.user.Plan("organisation")
	}
	return err
}

func (*gateway) Name() string                   { return "tokens" }
func (*gateway) GetDependencies() []string      { return []string{ratelimiter.ComponentName} }
func (*gateway) Shutdown(context.Context) error { return nil }

func (g *gateway) Init(_ context.Context, h *host.Host) error {
	g.log = h.Logger(g.Name())
	rl, err := host.Get[*ratelimiter.RateLimiter](h)
	if err != nil {
		return err
	}
	err = errors.Join(g.requests.load(rl, "requests"), g.tokens.load(rl, "tokens"), g.streams.load(rl, "streams"))
	if err != nil {
		return err
	}
	limit, err := ratelimiter.Middleware(ratelimiter.MiddlewareConfig{Charges: g.buildCharges, Headers: ratelimiter.HeadersXRateLimit})
	if err != nil {
		return err
	}
	g.Handle("POST /complete", parseCall(limit(http.HandlerFunc(g.handleComplete))))
	return nil
}

// buildCharges returns the request's charges, which are applied atomically. Reserving the maximum tokens that a call
// could use prevents concurrent calls from all spending the same remaining tokens.
func (g *gateway) buildCharges(r *http.Request) []ratelimiter.Charge {
	c := callFromRequest(r)
	user, organisation := ratelimiter.JoinKey("user", c.user), ratelimiter.JoinKey("organisation", c.organisation)
	estimate := int64(len(c.prompt) + c.maxTokens)
	return []ratelimiter.Charge{
		{Quota: g.requests.user, Key: user, N: 1},
		{Quota: g.tokens.user, Key: user, N: estimate},
		{Quota: g.streams.user, Key: user, N: 1},
		{Quota: g.requests.organisation, Key: organisation, N: 1},
		{Quota: g.tokens.organisation, Key: organisation, N: estimate},
		{Quota: g.streams.organisation, Key: organisation, N: 1},
	}
}

// handleComplete streams a completion. The middleware releases the concurrency permits when the handler ends, for any
// reason.
func (g *gateway) handleComplete(w http.ResponseWriter, r *http.Request) {
	c := callFromRequest(r)
	w.Header().Set("Content-Type", "text/event-stream")
	used := int64(len(c.prompt))
	for token := range generate(r.Context(), c.prompt, c.maxTokens) {
		used++
		fmt.Fprintf(w, "data: %s\n\n", token)
		_ = http.NewResponseController(w).Flush() // a client disconnect also cancels the context
	}
	// Passing the quota settles both of its charges, and leaves the request charges at 1. It also works after a
	// disconnect.
	err := ratelimiter.ReservationFrom(r.Context()).Settle(r.Context(), used, g.tokens.user)
	if err != nil {
		g.log.Warn("Settle failed, so the call is charged its estimate", "err", err)
	}
}

// completionCall is a request's parameters and account.
type completionCall struct {
	account
	prompt    []string
	maxTokens int
}

type callKey struct{}

func callFromRequest(r *http.Request) completionCall {
	return r.Context().Value(callKey{}).(completionCall)
}

// parseCall runs before the rate limit middleware, which needs the account and the size of the call.
func parseCall(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, found := accounts[r.Header.Get("X-API-Key")]
		if !found {
			http.Error(w, "Send your key in X-API-Key.", http.StatusUnauthorized)
			return
		}
		formErr := r.ParseForm()
		prompt := strings.Fields(r.PostForm.Get("prompt"))
		maxTokens, err := strconv.Atoi(r.PostForm.Get("max_tokens"))
		valid := formErr == nil && err == nil && len(prompt) > 0 && maxTokens >= 1 && maxTokens <= maxCompletionTokens
		if !valid {
			http.Error(w, fmt.Sprintf("Send a short URL-encoded form with a prompt, and max_tokens from 1 to %d.", maxCompletionTokens),
				app.BodyStatus(formErr, http.StatusBadRequest))
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callKey{}, completionCall{caller, prompt, maxTokens})))
	})
}
