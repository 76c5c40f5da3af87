package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
)

// api is the app's component.
type api struct {
	http.ServeMux
	customers *customers
	log       *slog.Logger
	// free and pro are handles of one quota, so a customer's usage is shared between them.
	free, pro *ratelimiter.Quota
}

func (*api) Name() string                   { return "paidapi" }
func (*api) GetDependencies() []string      { return []string{ratelimiter.ComponentName} }
func (*api) Shutdown(context.Context) error { return nil }

func (a *api) Init(_ context.Context, h *host.Host) error {
	a.log = h.Logger(a.Name())
	rl, err := host.Get[*ratelimiter.RateLimiter](h)
	if err != nil {
		return err
	}
	a.free, err = rl.Quota("api")
	if err != nil {
		return err
	}
	a.pro, err = a.free.Plan("pro")
	if err != nil {
		return err
	}
	limit, err := ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
		Charges: func(r *http.Request) []ratelimiter.Charge {
			c := callerFromRequest(r)
			return []ratelimiter.Charge{{Quota: c.quota, Key: c.id, N: 1}}
		},
		RefundIf: func(status int) bool { return status >= 500 }, // server errors are not billed
		Headers:  ratelimiter.HeadersXRateLimit,
	})
	if err != nil {
		return err
	}
	a.Handle("GET /data", a.authenticate(limit(http.HandlerFunc(handleData))))
	// These two are not charged, so that a customer with no quota remaining can see that, and upgrade.
	a.Handle("GET /usage", a.authenticate(http.HandlerFunc(handleUsage)))
	a.Handle("POST /upgrade", a.authenticate(http.HandlerFunc(a.handleUpgrade)))
	return nil
}

// selectQuota returns the quota handle for the customer's contract or plan.
func (a *api) selectQuota(c customer) (*ratelimiter.Quota, error) {
	switch {
	case c.contract != nil:
		return a.free.With(ratelimiter.Rule{
			Algorithm: ratelimiter.Calendar, Limit: c.contract.monthlyLimit,
			Period: ratelimiter.Month, Zone: c.contract.zone, Anchor: c.contract.billingAnchor,
		})
	case c.pro:
		return a.pro, nil
	}
	return a.free, nil
}

// caller is a request's authenticated customer, and the quota handle with their rules.
type caller struct {
	id    string
	quota *ratelimiter.Quota
}

type callerKey struct{}

func callerFromRequest(r *http.Request) caller { return r.Context().Value(callerKey{}).(caller) }

func (a *api) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, found := a.customers.find(r.Header.Get("X-API-Key"))
		if !found {
			http.Error(w, "Send your key in X-API-Key.", http.StatusUnauthorized)
			return
		}
		quota, err := a.selectQuota(c)
		if err != nil {
			a.log.Error("a contract is invalid", "customer", c.id, "err", err)
			http.Error(w, "Your limits could not be read.", http.StatusInternalServerError)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller{c.id, quota})))
	})
}

func handleData(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Here is your data.") }

func handleUsage(w http.ResponseWriter, r *http.Request) {
	c := callerFromRequest(r)
	inspection, err := c.quota.Inspect(r.Context(), c.id)
	if err != nil {
		http.Error(w, "Usage is temporarily unavailable.", http.StatusServiceUnavailable)
		return
	}
	for _, u := range inspection.Rules {
		if u.Rule.Algorithm == ratelimiter.Calendar {
			renews := time.Now().Add(u.ResetIn).Round(time.Minute).UTC()
			fmt.Fprintf(w, "%d of %d calls used this %v; renews at %s\n", u.Used, u.Rule.Limit, u.Rule.Period, renews.Format(time.RFC3339))
		}
	}
}

// handleUpgrade would take payment first in a real API. It needs no call to the limiter: the next request uses the
// other handle.
func (a *api) handleUpgrade(w http.ResponseWriter, r *http.Request) {
	a.customers.upgrade(callerFromRequest(r).id)
	fmt.Fprintln(w, "You are on the pro plan.")
}
