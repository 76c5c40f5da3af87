package ratelimiter_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

func TestQuotaMiddleware_HoldsPermitDuringHandler(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		limit := limitertest.NewQuota(t, rl, "jobs", limitertest.Hourly(ratelimiter.Concurrency, 1)).Middleware(readUserHeader)
		h := limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			assertStatuses(t, limit(okHandler), newUserRequest("user1"), 429)
		}))
		assertStatuses(t, h, newUserRequest("user1"), 200, 200, 200)
	})
}

func TestReservationFrom_SettlesActualCostInChargesForm(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		tokens := limitertest.NewQuota(t, rl, "tokens", newHourlyRule(100))
		h := wrapHandler(t, newChargesConfig(ratelimiter.Charge{Quota: tokens, Key: "k", N: 50}), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			reservation := ratelimiter.ReservationFrom(r.Context())
			if reservation == nil {
				t.Fatal("ReservationFrom returned nil")
			}
			assert.ErrorIs(t, reservation.Settle(r.Context(), 7), nil)
		}))
		assertStatuses(t, h, newRequest("/"), 200)
		assert.Equal(t, "count", assert.For(t).Must(tokens.Peek(t.Context(), "k")).Count, 7)
	})
}

func TestReservationFrom_NilInOtherForms(t *testing.T) {
	rl := limitertest.Open(t, "memory://", ratelimiter.WithConfig(newBudgetsConfig(5, 5, 10)))
	refundConfig := newQuotaFormConfig(limitertest.NewQuota(t, rl, "login", newHourlyRule(5)))
	refundConfig.RefundIf = func(int) bool { return true }
	for name, limit := range map[string]func(http.Handler) http.Handler{
		"budgets":     assert.For(t).Must(rl.Budgets(ratelimiter.BudgetOptions{})),
		"inline":      assert.For(t).Must(rl.LimitByIP(5, time.Hour)),
		"quota":       limitertest.NewQuota(t, rl, "api", newHourlyRule(5)).Middleware(readUserHeader),
		"concurrency": limitertest.NewQuota(t, rl, "jobs", limitertest.Hourly(ratelimiter.Concurrency, 5)).Middleware(readUserHeader),
		"RefundIf":    assert.For(t).Must(ratelimiter.Middleware(refundConfig)),
	} {
		assertStatuses(t, limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			assert.Equal(t, name, ratelimiter.ReservationFrom(r.Context()), nil)
		})), newUserRequest("user1"), 200)
	}
}

func TestMiddleware_ReleasesOnlyPermitsOnHandlerExit(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		jobs, tokens := limitertest.NewQuota(t, rl, "jobs", limitertest.Hourly(ratelimiter.Concurrency, 1)), limitertest.NewQuota(t, rl, "tokens", newHourlyRule(100))
		for exitName, exit := range map[string]func(r *http.Request, disconnect func()){
			"return":     func(*http.Request, func()) {},
			"panic":      func(*http.Request, func()) { panic(http.ErrAbortHandler) },
			"disconnect": func(r *http.Request, disconnect func()) { disconnect(); <-r.Context().Done() },
		} {
			assertCounts := func(permits, units int64) {
				assert.Equal(t, exitName+": permits", assert.For(t).Must(jobs.Peek(t.Context(), exitName)).Count, permits)
				assert.Equal(t, exitName+": tokens", assert.For(t).Must(tokens.Peek(t.Context(), exitName)).Count, units)
			}
			var reservation *ratelimiter.Reservation
			cfg := newChargesConfig(ratelimiter.Charge{Quota: jobs, Key: exitName, N: 1}, ratelimiter.Charge{Quota: tokens, Key: exitName, N: 30})
			sendOverTCP(t, func(disconnect func()) http.Handler {
				return wrapHandler(t, cfg, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					reservation = ratelimiter.ReservationFrom(r.Context())
					assertCounts(1, 30)
					exit(r, disconnect)
				}))
			})
			assertCounts(0, 30)
			if reservation == nil {
				t.Fatalf("%s: ReservationFrom returned nil", exitName)
			}
			assert.ErrorIs(t, reservation.Settle(t.Context(), 10), nil)
			assertCounts(0, 10)
		}
	})
}

func TestMiddleware_InvalidChargesReturn500AndLogOnce(t *testing.T) {
	var logs limitertest.LogRecorder
	q := limitertest.NewQuota(t, limitertest.Open(t, "memory://", ratelimiter.WithLogger(logs.Logger())), "api", newHourlyRule(5))
	const key = "secret"
	valid := ratelimiter.Charge{Quota: q, Key: key, N: 1}
	for problem, invalid := range map[string]ratelimiter.Charge{
		"at least 1, got 0":  {Quota: q, Key: key},
		"at least 1, got -2": {Quota: q, Key: key, N: -2},
		"a Quota is nil":     {Key: key, N: 1},
	} {
		h := wrapHandler(t, newChargesConfig(invalid, valid), okHandler)
		assertStatuses(t, h, newRequest("/"), 500, 500, 500)
		assertLimitHeaders(t, serveRequest(h, newRequest("/")))
		assert.Equal(t, problem, logs.Count(problem), 1)
	}
	// The logs are known to contain all 3 errors, so the check for the key applies to them under any wording.
	assert.Equal(t, "logged errors", logs.Count("level=ERROR"), 3)
	assert.Equal(t, "occurrences of the key in the logs", logs.Count(key), 0)
	assert.Equal(t, "count", assert.For(t).Must(q.Peek(t.Context(), key)).Count, 0)
}

func TestMiddleware_CostTooHighReportsActualUsage(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
		q := limitertest.NewQuota(t, rl, "api", newHourlyRule(10))
		assert.For(t).Must(q.AllowN(t.Context(), "used", 3))
		for key, remaining := range map[string]int64{"unused": 10, "used": 7} {
			var deniedResult ratelimiter.Result
			cfg := newChargesConfig(ratelimiter.Charge{Quota: q, Key: key, N: 11})
			cfg.OnDenied = func(w http.ResponseWriter, _ *http.Request, res ratelimiter.Result, status int) {
				deniedResult = res
				w.WriteHeader(status)
			}
			w := serveRequest(wrapWithHeaders(t, ratelimiter.HeadersDraft10, cfg, okHandler), newRequest("/"))
			assert.Equal(t, "status", w.Code, 429)
			assertLimitHeaders(t, w)
			allowNResult, err := q.AllowN(t.Context(), key, 11)
			assert.ErrorIs(t, err, ratelimiter.ErrCostTooHigh)
			for _, res := range []ratelimiter.Result{deniedResult, allowNResult} {
				res.ResetIn = 0
				assert.Equal(t, key, res, ratelimiter.Result{Quota: "api", Limit: 10, Remaining: remaining, Count: 10 - remaining})
			}
		}
	})
}
