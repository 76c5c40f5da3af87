package ratelimiter

import (
	"net/http"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/httplimit"
)

// BudgetOptions configures [RateLimiter.Budgets].
type BudgetOptions struct {
	// Subject returns the authenticated identity of a request, or "" if it has none. It must not return an unverified
	// value from the client, or each forged value gets a new budget.
	Subject  func(*http.Request) string
	ClientIP ClientIPConfig
	// Exempt reports whether a request is exempt from the per-subject and per-address budgets. It is still charged to
	// the process budget, of which one address's exempt requests may use a tenth, or per_address if that is greater.
	Exempt func(*http.Request) bool
	// OnDenied has the same meaning as in [MiddlewareConfig].
	OnDenied func(w http.ResponseWriter, r *http.Request, res Result, status int)
}

// Budgets returns middleware that limits a whole application according to the budgets section of the config, including
// after reloads. A request is charged to its subject's budget, or to its address's if it has no subject, and also to
// the process budget. The middleware sends the X-RateLimit headers.
//
// CORS preflights have separate budgets with the same limits. A GET or HEAD request for /livez, /healthz or /readyz is
// a health probe, which is never rejected because of other clients' requests or a store outage.
func (rl *RateLimiter) Budgets(opts BudgetOptions) (func(http.Handler) http.Handler, error) {
	addressKey, err := rl.ClientIPKey(opts.ClientIP)
	if err != nil {
		return nil, err
	}
	quotas, err := rl.registry.registerBudgets()
	if err != nil {
		return nil, err
	}
	b := &budgets{BudgetOptions: opts, core: &rl.core, addressKey: addressKey, quotas: quotas}
	b.middleware = middleware{Headers: HeadersXRateLimit, OnDenied: opts.OnDenied}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { b.serve(w, r, next) })
	}, nil
}

type budgets struct {
	BudgetOptions
	core       *core
	addressKey func(*http.Request) string
	quotas     map[string]*Quota
	middleware middleware
}

func (b *budgets) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	switch cfg := &b.core.settings.Load().config.Budgets; {
	case !*cfg.Enabled, isHealthProbe(r) && *cfg.Process == 0:
		next.ServeHTTP(w, r)
	case isHealthProbe(r):
		b.serveHealthProbe(w, r, next)
	case *cfg.Process == 0:
		b.middleware.serveUnreserved(w, r, next, b.selectClientCharge(r, cfg))
	default:
		b.middleware.serveReserved(w, r, next, b.selectClientCharge(r, cfg), Charge{b.quotas[processBudget], "all", 1})
	}
}

func (b *budgets) selectClientCharge(r *http.Request, cfg *BudgetsConfig) Charge {
	if b.Exempt != nil && b.Exempt(r) {
		return Charge{b.quotas[exemptBudget], b.addressKey(r), 1}
	}
	bySubject, byAddress := subjectBudget, addressBudget
	if httplimit.IsPreflight(r) {
		bySubject, byAddress = subjectPreflightBudget, addressPreflightBudget
	}
	if b.Subject != nil && *cfg.PerSubject > 0 {
		if subject := b.Subject(r); subject != "" {
			return Charge{b.quotas[bySubject], subject, 1}
		}
	}
	return Charge{b.quotas[byAddress], b.addressKey(r), 1}
}

func isHealthProbe(r *http.Request) bool {
	path := r.URL.Path
	return (path == "/livez" || path == "/healthz" || path == "/readyz") && (r.Method == http.MethodGet || r.Method == http.MethodHead)
}

// allowWhenFull allows a health probe when the memory table has no capacity for its key.
var allowWhenFull = engine.MemoryLimits{WhenFull: engine.FullAllow}

// serveHealthProbe limits an address's health probes by its exempt budget, counted in this replica's memory. A
// rejected probe takes a healthy replica out of service, so the decision must not depend on the shared store, on the
// memory table's capacity, or on how many replicas one client probes.
func (b *budgets) serveHealthProbe(w http.ResponseWriter, r *http.Request, next http.Handler) {
	var req engine.Request
	var out engine.Outcome
	var detail algo.ResultDetail
	err := b.quotas[exemptBudget].prepareRequest(&req, algo.Consume, b.addressKey(r), 1)
	if err == nil {
		req.PinnedTo, req.Memory = engine.Memory, &allowWhenFull
		err = b.core.decide(r.Context(), &req, &out, &detail)
	}
	b.middleware.forwardOrReject(w, r, next, engine.ChargeView{Request: &req, Outcome: &out, NextAvailableIn: detail.NextAvailableIn}, err)
}
