package main

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/recipes/internal/app"
)

const demoEmail = "user@example.com"

// login handles a form with an email and a password.
type login struct {
	attempts *ratelimiter.Quota
	hasher   *ratelimiter.KeyHasher
	verify   func(email, password string) bool
}

func newLogin(rl *ratelimiter.RateLimiter) (*login, error) {
	attempts, err := rl.Quota("login")
	if err != nil {
		return nil, err
	}
	secret := os.Getenv("SERVICE_HASH_SECRET")
	if secret == "" && app.UsesValkey() {
		// Replicas with different secrets would count the same account under different keys.
		return nil, errors.New("SERVICE_HASH_SECRET is not set: with Valkey, give every replica the same value, " +
			"such as the output of `openssl rand -hex 32`")
	}
	if secret == "" {
		secret = rand.Text()
	}
	hasher, err := ratelimiter.NewKeyHasher(secret)
	if err != nil {
		return nil, err
	}
	return &login{attempts: attempts, hasher: hasher, verify: newDemoVerifier()}, nil
}

func (l *login) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := r.ParseForm()
	email, password := strings.ToLower(strings.TrimSpace(r.PostForm.Get("email"))), r.PostForm.Get("password")
	if err != nil || email == "" || password == "" {
		http.Error(w, "Send a short URL-encoded form with an email and a password.", app.BodyStatus(err, http.StatusBadRequest))
		return
	}

	// Charging before the password check also limits concurrent guesses. An unknown email is charged like a known one,
	// so a lockout does not reveal which accounts exist.
	attempt, err := ratelimiter.Reserve(r.Context(), ratelimiter.Charge{Quota: l.attempts, Key: l.hasher.Hash(email), N: 1})
	if err != nil || !attempt.Allowed {
		ratelimiter.WriteDenied(w, r, attempt.Result, err)
		return
	}
	if !l.verify(email, password) {
		http.Error(w, "Wrong email or password.", http.StatusUnauthorized)
		return
	}
	// Refund only this attempt: Reset would also erase an attacker's failures. If the refund fails, the attempt stays
	// counted.
	_ = attempt.Cancel(r.Context())
	fmt.Fprintln(w, "Signed in.")
}

// newDemoVerifier is a placeholder for a user table, which would store slow hashes such as Argon2's.
func newDemoVerifier() func(email, password string) bool {
	password := os.Getenv("SERVICE_PASSWORD")
	if password == "" {
		password = rand.Text()
		fmt.Printf("Sign in as %s with the password %s\n", demoEmail, password)
	}
	want := sha256.Sum256([]byte(password))
	return func(email, password string) bool {
		got := sha256.Sum256([]byte(password))
		return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && email == demoEmail
	}
}
