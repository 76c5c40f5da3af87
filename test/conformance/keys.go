package conformance

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// keysCases test Quota.Keys. They change the server's ACL.
var keysCases = caseTable{
	"Keys lists only the quota's keys that are in use": withKeyListing(func(t *testing.T, f *fixture) {
		ctx, qs := t.Context(), f.newQuotas("login", limitertest.LoginRule)
		q := qs[0]
		const binaryKey = "a:b*[c]\\{d}\xff\x00 and longer than a short key"
		limitertest.AssertDecisions(t, q.Allow, binaryKey, "++")
		limitertest.AssertDecisions(t, q.Allow, "locked", "+++++-")
		assert.ErrorIs(t, q.Block(ctx, "blocked", time.Hour), nil)
		limitertest.AssertDecisions(t, q.Allow, "reset", "+")
		assert.ErrorIs(t, q.Reset(ctx, "reset"), nil)
		assert.ErrorIs(t, q.Block(ctx, "unblocked", 0), nil)
		assert.ErrorIs(t, limitertest.Reserve(t, q, "refunded", 1).Cancel(ctx), nil)
		limitertest.AssertDecisions(t, limitertest.NewQuota(t, f.rl, "login2", limitertest.LoginRule).Allow, "other", "+")
		limitertest.AssertDecisions(t, limitertest.Counter(f.rl, 1), "counter", "+")

		got := assertKeys(t, qs[1], binaryKey, "blocked", "locked")
		assert.Equal(t, "used", got[binaryKey].Rules[0].Used, 2)
		assert.Equal(t, "locked", got["locked"].Rules[0].LockedFor > 0, true)
		assert.Equal(t, "blocked", got["blocked"].BlockedFor > 0, true)
	}),
	"Keys applies an assigned key's plan, and lists keys of other plans": withKeyListing(func(t *testing.T, f *fixture) {
		cfg := limitertest.PerHour(1, ratelimiter.StorageFailClosed)
		cfg.Plans = map[string][]ratelimiter.Rule{"pro": {limitertest.Hourly(ratelimiter.SlidingLog, 9)}}
		cfg.Assign = map[string]string{"acme": "pro"}
		q := assert.For(t).Must(f.rl.NewQuota("api", cfg))
		pro := assert.For(t).Must(q.Plan("pro"))
		limitertest.AssertDecisions(t, q.Allow, "acme", "++")
		limitertest.AssertDecisions(t, pro.Allow, "initech", "+++")

		got := assertKeys(t, q, "acme", "initech")
		assert.Equal(t, "remaining for the assigned key", got["acme"].Rules[0].Remaining, 7)
		assert.Equal(t, "used under the quota's own rules", got["initech"].Rules[0].Used, 0)
		assert.Equal(t, "used under its plan", assertKeys(t, pro, "acme", "initech")["initech"].Rules[0].Used, 3)
	}),
	"Keys covers every page and node, and its loop body may call the quota, break or cancel": withKeyListing(func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", limitertest.Hourly(ratelimiter.FixedWindow, 1))
		var keys []string
		var charges []ratelimiter.Charge
		for i := range 600 {
			keys = append(keys, strconv.Itoa(i))
			charges = append(charges, ratelimiter.Charge{Quota: q, Key: keys[i], N: 1})
		}
		for chunk := range slices.Chunk(charges, 60) {
			assert.For(t).Must(ratelimiter.Reserve(t.Context(), chunk...))
		}
		assertKeys(t, q, keys...)

		for usage, err := range q.Keys(t.Context()) {
			assert.ErrorIs(t, errors.Join(err, q.Reset(t.Context(), usage.Key)), nil)
			keys = slices.DeleteFunc(keys, func(key string) bool { return key == usage.Key })
			break
		}
		assertKeys(t, q, keys...)

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var lastErr error
		for _, lastErr = range q.Keys(ctx) {
			cancel()
		}
		assert.ErrorIs(t, lastErr, context.Canceled)
	}),
	"Keys continues after an unreadable value": withKeyListing(func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q", limitertest.LoginRule)
		for _, key := range []string{"a", "bad", "z"} {
			limitertest.AssertDecisions(t, q.Allow, key, "+")
		}
		want := map[string]bool{"a": true, "bad": true, "z": true}
		for key, node := range f.listStoredKeys() {
			if strings.HasSuffix(key, ":bad") {
				assert.For(t).Must(runCommand(t, node, "SET", key, "\xffgarbage", "EX", "3600").ToString())
				want["bad"] = false
			}
		}
		readable := map[string]bool{}
		for usage, err := range q.Keys(t.Context()) {
			readable[usage.Key] = err == nil
		}
		if !maps.Equal(readable, want) {
			t.Errorf("readable keys: got %v, want %v", readable, want)
		}
	}),
}

// withKeyListing wraps a case that needs Quota.Keys. Under the minimal ACL it first expects ErrUnsupported, and then
// grants +scan for the case. Behind a proxy it only expects ErrUnsupported.
func withKeyListing(runCase func(*testing.T, *fixture)) func(*testing.T, *fixture) {
	return func(t *testing.T, f *fixture) {
		var listErr error
		for _, listErr = range limitertest.NewQuota(t, f.rl, "unused", limitertest.LoginRule).Keys(t.Context()) {
			assert.ErrorIs(t, listErr, errors.ErrUnsupported)
		}
		behindProxy := len(f.Servers) > 1 && f.Cluster == nil
		switch {
		case behindProxy:
			assert.ErrorContains(t, listErr, "proxy")
			return
		case strings.Contains(f.URL, "@"):
			assert.ErrorContains(t, listErr, "+scan")
			f.changeACL("+scan")
			defer f.changeACL("-scan")
		}
		runCase(t, f)
	}
}

// changeACL applies rule to the user of the backend's URL, on every server.
func (f *fixture) changeACL(rule string) {
	_, afterScheme, _ := strings.Cut(f.URL, "://")
	user, _, _ := strings.Cut(afterScheme, ":")
	for _, node := range f.Servers {
		assert.For(f.t).Must(runCommand(f.t, node, "ACL", "SETUSER", user, rule).ToString())
	}
}

// assertKeys checks that q lists exactly the keys in want, and returns their inspections.
func assertKeys(t *testing.T, q *ratelimiter.Quota, want ...string) map[string]ratelimiter.Inspection {
	t.Helper()
	got := map[string]ratelimiter.Inspection{}
	for usage, err := range q.Keys(t.Context()) {
		assert.ErrorIs(t, err, nil)
		got[usage.Key] = usage.Inspection
	}
	if keys := slices.Sorted(maps.Keys(got)); !slices.Equal(keys, slices.Sorted(slices.Values(want))) {
		t.Fatalf("keys: got %q, want %q", keys, want)
	}
	return got
}
