// Guide is the program that docs/guide.md ends with: a limit for each address, a
// login lockout, limits in a file, and metrics. From the repository's root:
//
//	LIMITER_URL=memory:// go run ./recipes/guide -limits recipes/guide/limits.json
package main

import (
	"context"
	"crypto/subtle"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimiter/ratelimiter"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the listen address")
	limits := flag.String("limits", "", "a JSON or YAML file whose limits override those in the code")
	flag.Parse()

	rl, err := ratelimiter.Open(context.Background(), os.Getenv("LIMITER_URL"),
		ratelimiter.WithConfigSource(ratelimiter.ComponentName, *limits))
	if err != nil {
		log.Fatal(err)
	}
	limit, err := rl.LimitByIP(3, time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	logins, err := rl.NewQuota("login", ratelimiter.QuotaConfig{
		Rules:        []ratelimiter.Rule{{Algorithm: ratelimiter.SlidingLog, Limit: 5, Window: 15 * time.Minute, Lockout: 30 * time.Minute}},
		OnStoreError: ratelimiter.StorageMemoryFallback,
	})
	if err != nil {
		log.Fatal(err)
	}

	mux := http.NewServeMux()
	mux.Handle("GET /{$}", limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })))
	mux.Handle("POST /login", login(logins))
	prometheus.MustRegister(rl)
	mux.Handle("GET /metrics", promhttp.Handler()) // in production, on a private port

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening url=http://%s", listener.Addr())
	log.Fatal(http.Serve(listener, mux))
}

func login(logins *ratelimiter.Quota) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		account := strings.ToLower(strings.TrimSpace(r.FormValue("email")))
		attempt, err := ratelimiter.Reserve(r.Context(), ratelimiter.Charge{Quota: logins, Key: account, N: 1})
		switch {
		case err != nil || !attempt.Allowed:
			ratelimiter.WriteDenied(w, r, attempt.Result, err)
		case !verifyPassword(account, r.FormValue("password")):
			http.Error(w, "wrong password", http.StatusUnauthorized)
		default:
			_ = attempt.Cancel(r.Context()) // only failures count; the limiter logs a store error itself
			fmt.Fprintln(w, "welcome")
		}
	}
}

// verifyPassword is a placeholder for your own password check.
func verifyPassword(_, password string) bool {
	return subtle.ConstantTimeCompare([]byte(password), []byte("open-sesame")) == 1
}
