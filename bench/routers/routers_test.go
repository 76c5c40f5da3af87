// Package routers_test mounts the middleware in third-party routers, as docs/http.md shows.
package routers_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v5"

	"github.com/ratelimiter/ratelimiter"
)

type middleware = func(http.Handler) http.Handler

// appFactory returns a router with one route, /login/{password}, which calls check behind the middleware limit. Each
// router reports a failed check in its idiomatic way.
type appFactory func(limit middleware, check func(password string) bool) http.Handler

var appFactories = map[string]appFactory{"chi": newChiApp, "echo": newEchoApp, "gin": newGinApp}

func newChiApp(limit middleware, check func(string) bool) http.Handler {
	router := chi.NewRouter()
	router.Use(limit)
	router.Get("/login/{password}", func(w http.ResponseWriter, r *http.Request) {
		if !check(chi.URLParam(r, "password")) {
			http.Error(w, "wrong", http.StatusUnauthorized)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	})
	return router
}

func newEchoApp(limit middleware, check func(string) bool) http.Handler {
	router := echo.New()
	router.Use(echo.WrapMiddleware(limit))
	router.GET("/login/:password", func(c *echo.Context) error {
		if !check(c.Param("password")) {
			return echo.ErrUnauthorized
		}
		return c.NoContent(http.StatusNoContent)
	})
	return router
}

func newGinApp(limit middleware, check func(string) bool) http.Handler {
	gin.SetMode(gin.TestMode)
	router := gin.New()
	router.Use(func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.Status(http.StatusUnauthorized)
		}
	})
	router.Use(func(c *gin.Context) {
		handlerCalled := false
		limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handlerCalled, c.Request = true, r
			c.Next()
			if len(c.Errors) == 0 {
				w.WriteHeader(c.Writer.Status()) // passes the status to RefundIf
			}
		})).ServeHTTP(c.Writer, c.Request)
		if !handlerCalled {
			c.Abort()
		}
	})
	router.GET("/login/:password", func(c *gin.Context) {
		switch password := c.Param("password"); {
		case check(password):
			c.Status(http.StatusNoContent)
		case password == "wrong":
			c.String(http.StatusUnauthorized, "wrong")
		default:
			_ = c.Error(errors.New("malformed"))
		}
	})
	return router
}

// assertLoginStatuses sends each password to each router. It asserts the statuses, and that no denied request reaches
// the handler.
func assertLoginStatuses(t *testing.T, build func(*ratelimiter.RateLimiter) (middleware, error), passwords []string, want []int) {
	for name, newApp := range appFactories {
		t.Run(name, func(t *testing.T) {
			rl, err := ratelimiter.Open(t.Context(), "memory://")
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = rl.Shutdown(context.Background()) })
			limit, err := build(rl)
			if err != nil {
				t.Fatal(err)
			}
			var checked bool
			handler := newApp(limit, func(password string) bool { checked = true; return password == "right" })

			var got []int
			for _, password := range passwords {
				w := httptest.NewRecorder()
				checked = false
				handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/login/"+password, nil))
				got = append(got, w.Code)
				header, denied := w.Result().Header, w.Code == http.StatusTooManyRequests
				if checked == denied || (header.Get("Retry-After") != "") != denied || header.Get("X-RateLimit-Limit") != "2" {
					t.Errorf("status %d, checked %v, headers %v", w.Code, checked, header)
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("statuses %v, want %v", got, want)
			}
		})
	}
}

func TestLimitByIP_InEachRouter(t *testing.T) {
	assertLoginStatuses(t, func(rl *ratelimiter.RateLimiter) (middleware, error) { return rl.LimitByIP(2, time.Hour) },
		[]string{"right", "wrong", "right"}, []int{204, 401, 429})
}

func TestRefundIf_RefundsOnlySuccessesInEachRouter(t *testing.T) {
	assertLoginStatuses(t, func(rl *ratelimiter.RateLimiter) (middleware, error) {
		q, err := rl.NewQuota("login", ratelimiter.QuotaConfig{
			Rules: []ratelimiter.Rule{{Limit: 2, Window: time.Hour}}, OnStoreError: ratelimiter.StorageFailClosed,
		})
		if err != nil {
			return nil, err
		}
		return ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
			Quota: q, KeyFunc: ratelimiter.RemoteAddrKey, Headers: ratelimiter.HeadersXRateLimit,
			RefundIf: func(status int) bool { return status < 400 },
		})
	}, []string{"right", "right", "right", "wrong", "malformed", "right"}, []int{204, 204, 204, 401, 401, 429})
}
