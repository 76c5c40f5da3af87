package ratelimiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/admission"
	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/httplimit"
)

// MiddlewareConfig configures [Middleware]. It takes one of three forms: an
// inline fixed window (Limiter), a Quota, or Charges.
type MiddlewareConfig struct {
	// Limiter, Limit and Window define an inline fixed window. Middleware that differs in Limit or Window never shares
	// a counter. A Limit of 0 or less disables limiting.
	Limiter *RateLimiter
	Limit   int64
	Window  time.Duration
	// OnStoreError is required for the inline form. A quota has its own policy.
	OnStoreError *StorageErrorPolicy
	Memory       MemoryFallbackConfig

	// Quota is charged one unit for each request.
	Quota *Quota
	// KeyFunc returns a request's key, and is required with Limiter or Quota. An invalid key gets a 400 response.
	KeyFunc func(*http.Request) string

	// Charges returns a request's charges, of which all or none are made. An empty list, or a charge whose Quota is
	// nil or whose N is below 1, gets a 500 response, and is logged once.
	Charges func(*http.Request) []Charge

	// RefundIf reports whether to refund the charges, given the response's HTTP status code. It requires Quota or
	// Charges. For gRPC, gRPC-Web and Connect streams it receives the HTTP equivalent of the RPC's code, such as 401
	// for unauthenticated.
	//
	// Nothing is refunded after a panic or a hijack, or if the client disconnected or its RPC timeout expired before
	// the handler set a status. Nothing is refunded either if the handler writes nothing to a wrapped ResponseWriter,
	// because the outer middleware may still write an error.
	RefundIf func(status int) bool
	// Skip reports whether to allow a request without counting it.
	Skip    func(*http.Request) bool
	Headers HeaderStyle
	// OnDenied writes the response to a rejected request, instead of [WriteDenied]. The response headers are already
	// set.
	OnDenied func(w http.ResponseWriter, r *http.Request, res Result, status int)
}

func (cfg *MiddlewareConfig) check() error {
	inline, quota, charges := cfg.Limiter != nil, cfg.Quota != nil, cfg.Charges != nil
	forms := 0
	for _, isSet := range []bool{inline, quota, charges} {
		if isSet {
			forms++
		}
	}
	setsInlineFields := cfg.Limit != 0 || cfg.Window != 0 || cfg.OnStoreError != nil || cfg.Memory != MemoryFallbackConfig{}
	switch {
	case forms != 1:
		return errors.New("set exactly one of Limiter, Quota and Charges")
	case charges && cfg.KeyFunc != nil:
		return errors.New("KeyFunc must be nil with Charges, because each Charge has its own Key")
	case !charges && cfg.KeyFunc == nil:
		return errors.New("KeyFunc is required")
	case cfg.Headers > HeadersXRateLimit:
		return fmt.Errorf("invalid Headers: expected 0 or a HeaderStyle constant, got %d", cfg.Headers)
	case inline:
		return cfg.checkInline()
	case setsInlineFields:
		return errors.New("the fields Limit, Window, OnStoreError and Memory must be unset with Quota or Charges")
	}
	return nil
}

func (cfg *MiddlewareConfig) checkInline() error {
	switch {
	case cfg.RefundIf != nil:
		return errors.New("RefundIf requires Quota or Charges")
	case cfg.OnStoreError == nil || cfg.OnStoreError.check(true) != nil:
		return wrapFieldError("OnStoreError", errNoPolicy)
	case cfg.Limit > 0:
		return cmp.Or(wrapFieldError("Window", checkDuration(cfg.Window)), cfg.Memory.check())
	}
	return nil
}

// Middleware returns HTTP middleware that enforces cfg. It never sleeps, and calls the handler only for an allowed
// request; [WriteDenied] lists the other responses.
func Middleware(cfg MiddlewareConfig) (func(http.Handler) http.Handler, error) {
	return (&middleware{MiddlewareConfig: cfg}).build()
}

func (m *middleware) build() (func(http.Handler) http.Handler, error) {
	cfg := &m.MiddlewareConfig
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("ratelimiter: MiddlewareConfig: %w", err)
	}
	serve := m.serveCharges
	switch {
	case cfg.Limiter != nil:
		serve = m.serveInline
		err := m.setUpInline()
		if err != nil {
			return nil, err
		}
	case cfg.Quota != nil && cfg.RefundIf == nil:
		serve = m.serveQuota
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if cfg.Skip != nil && cfg.Skip(r) {
				next.ServeHTTP(w, r)
			} else {
				serve(w, r, next)
			}
		})
	}, nil
}

func (m *middleware) setUpInline() error {
	registry := m.Limiter.registry
	err := registry.addRequirements(requirements{memoryFallback: *m.OnStoreError == StorageMemoryFallback})
	if err != nil {
		return err
	}
	m.policy, m.memory = engine.Policy(*m.OnStoreError), m.Memory.toEngineLimits()
	if m.Limit <= 0 {
		return nil // limiting is disabled, so no namespace is needed
	}
	m.namespace = registry.inlineNamespace(regularRequest, m.Limit, m.Window)
	if m.separatePreflights {
		m.preflightNamespace = registry.inlineNamespace(preflightRequest, m.Limit, m.Window)
	}
	return nil
}

// middleware serves any of a MiddlewareConfig's three forms, and the budgets.
type middleware struct {
	MiddlewareConfig
	controller      admission.Controller
	noStatusWarning sync.Once

	// For the inline form.
	policy             engine.Policy
	memory             engine.MemoryLimits
	namespace          *engine.Namespace
	separatePreflights bool              // CORS preflights have a separate counter
	preflightNamespace *engine.Namespace // nil unless separatePreflights is set
}

func (m *middleware) style() httplimit.Style { return httplimit.Style(m.Headers) }

func (m *middleware) serveInline(w http.ResponseWriter, r *http.Request, next http.Handler) {
	var req engine.Request
	var out engine.Outcome
	req.Namespace, req.Key, req.Policy, req.Memory = m.namespace, m.KeyFunc(r), m.policy, &m.memory
	if m.preflightNamespace != nil && httplimit.IsPreflight(r) {
		req.Namespace = m.preflightNamespace
	}
	err := m.Limiter.decideCounter(r.Context(), &req, m.Limit, m.Window, &out)
	m.forwardOrReject(w, r, next, engine.ChargeView{Request: &req, Outcome: &out}, err)
}

func (m *middleware) serveQuota(w http.ResponseWriter, r *http.Request, next http.Handler) {
	m.serveUnreserved(w, r, next, Charge{m.Quota, m.KeyFunc(r), 1})
}

// serveUnreserved serves a request with one charge that is never refunded. Unless the charge is for a permit, it
// creates no Reservation, which halves the overhead.
func (m *middleware) serveUnreserved(w http.ResponseWriter, r *http.Request, next http.Handler, c Charge) {
	var req engine.Request
	var out engine.Outcome
	var detail algo.ResultDetail
	err := c.Quota.prepareRequest(&req, algo.Consume, c.Key, c.N)
	if err == nil && req.Op.Rules.LimitsConcurrency() {
		m.serveReserved(w, r, next, c)
		return
	}
	if err == nil {
		err = c.Quota.core.decide(r.Context(), &req, &out, &detail)
	}
	m.forwardOrReject(w, r, next, engine.ChargeView{Request: &req, Outcome: &out, NextAvailableIn: detail.NextAvailableIn}, err)
}

// forwardOrReject calls next or writes a rejection, for a request that was decided without a Reservation.
func (m *middleware) forwardOrReject(w http.ResponseWriter, r *http.Request, next http.Handler, v engine.ChargeView, err error) {
	if err != nil || !v.Outcome.Allowed {
		m.reject(w, r, admission.RejectionOf(v, err), resultOf(v.Request.Quota, v.Outcome), v)
		return
	}
	m.style().Set(r.Context(), w.Header(), v)
	next.ServeHTTP(w, r)
}

func (m *middleware) serveCharges(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if m.Charges != nil {
		m.serveReserved(w, r, next, m.Charges(r)...)
	} else {
		m.serveReserved(w, r, next, Charge{m.Quota, m.KeyFunc(r), 1})
	}
}

// serveReserved reserves charges, holds their permits while next runs, and refunds them if RefundIf returns true.
func (m *middleware) serveReserved(w http.ResponseWriter, r *http.Request, next http.Handler, charges ...Charge) {
	reservation, err := Reserve(r.Context(), charges...)
	if rejection, rejected := m.controller.Check(reservation, err); rejected {
		v, _ := reservation.charges().Rejected()
		m.reject(w, r, rejection, reservation.Result, v)
		return
	}
	defer admission.ReleasePermits(reservation)

	headersSet := false
	mostRestrictive, found := reservation.charges().MostRestrictive(httplimit.Reportable)
	if found {
		headersSet = m.style().Set(r.Context(), w.Header(), mostRestrictive)
	}
	if m.Charges != nil { // the only form whose cost can be other than 1
		ctx := admission.WithReservation(r.Context(), reservation)
		if headersSet {
			ctx = m.style().WithCost(ctx, mostRestrictive)
		}
		r = r.WithContext(ctx)
	}
	if m.RefundIf == nil {
		next.ServeHTTP(w, r)
		return
	}
	statusUnknown := httplimit.ServeAndReportStatus(w, r, next, func(status int) {
		if m.RefundIf(status) {
			_ = reservation.Cancel(r.Context()) // the engine logs and counts a store error, and the status is already final
		}
	})
	if statusUnknown {
		m.noStatusWarning.Do(func() { charges[0].Quota.warnRefundIfSkipped() })
	}
}

// warnRefundIfSkipped logs why a charge was not refunded, which could otherwise cause an unexplained lockout.
func (q *Quota) warnRefundIfSkipped() {
	if e := q.core.engine.Load(); e != nil {
		e.Log().Warn("RefundIf skipped: handler did not call WriteHeader or Write on a wrapped ResponseWriter, so the charge is not refunded; "+
			"call WriteHeader to report success", "quota", q.name)
	}
}

// ReservationFrom returns the request's reservation, so that a handler can settle the actual cost. It returns nil
// unless the handler runs under [MiddlewareConfig.Charges] or an interceptor.
func ReservationFrom(ctx context.Context) *Reservation {
	reservation, _ := ctx.Value(engine.ReservationKey{}).(*Reservation)
	return reservation
}

// reject writes the response to a rejected request. It reads v only for a denial, because a failed call has no usage
// to report.
func (m *middleware) reject(w http.ResponseWriter, r *http.Request, rejection admission.Rejection, res Result, v engine.ChargeView) {
	httplimit.SetRejectionHeaders(w.Header(), rejection)
	if rejection.Denied() {
		m.style().Set(r.Context(), w.Header(), v)
		rejection.Quota = m.style().ViolatedPolicy(v)
	}
	if m.OnDenied != nil {
		m.OnDenied(w, r, res, rejection.Status)
	} else {
		httplimit.WriteRejection(w, r, rejection)
	}
}

// Middleware returns HTTP middleware that charges the quota one unit, or holds one of its permits, for each request,
// and sends the X-RateLimit headers. It panics if key is nil. The function [Middleware] has more options.
func (q *Quota) Middleware(key func(*http.Request) string) func(http.Handler) http.Handler {
	limit, err := Middleware(MiddlewareConfig{Quota: q, KeyFunc: key, Headers: HeadersXRateLimit})
	if err != nil {
		panic(err)
	}
	return limit
}

// LimitByIP returns HTTP middleware that allows each client address limit requests per window, and sends the
// X-RateLimit headers. It falls back to memory during an outage. Behind a load balancer, list its networks in
// trustedProxies, as CIDRs or single addresses; X-Forwarded-For is trusted only from those. See
// [RateLimiter.ClientIPKey].
//
// CORS preflights have a separate counter with the same limit, so that a browser can make as many requests as any
// other client.
func (rl *RateLimiter) LimitByIP(limit int64, window time.Duration, trustedProxies ...string) (func(http.Handler) http.Handler, error) {
	key, err := rl.newClientIPKeyFunc(trustedProxies)
	if err != nil {
		return nil, err
	}
	m := &middleware{separatePreflights: true,
		Limiter: rl, Limit: limit, Window: window, KeyFunc: key,
		OnStoreError: new(StorageMemoryFallback), Headers: HeadersXRateLimit}
	return m.build()
}
