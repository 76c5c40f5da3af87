package engine_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/recordstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
)

const storeTimeout = 500 * time.Millisecond

// fakeBackend is a shared store in memory, with injectable failures and latency.
type fakeBackend struct {
	*recordstore.Store
	down           atomic.Bool
	noTransactions atomic.Bool
	crossSlot      atomic.Bool  // it reports support for transactions, and then rejects them
	replyDelay     atomic.Int64 // a time.Duration between applying a batch and replying
	roundTrips     atomic.Int64
	evictionPolicy atomic.Value
}

var errBackendDown = batcher.NewStoreError("the fake backend is down")

func (b *fakeBackend) Exchange(ctx context.Context, groups []batcher.MergedCalls) error {
	if b.down.Load() {
		for i := range groups {
			groups[i].Fail(errBackendDown, false)
		}
		return errBackendDown
	}
	if b.crossSlot.Load() && len(groups[0].First.Items) > 1 {
		groups[0].Fail(batcher.ErrTxUnsupported, false)
		return nil
	}
	b.roundTrips.Add(1)
	err := b.Store.Exchange(ctx, groups)
	async.Sleep(ctx, time.Duration(b.replyDelay.Load()))
	return err
}

func (b *fakeBackend) Probe(ctx context.Context, _ string) error { return b.HealthCheck(ctx) }

func (b *fakeBackend) HealthCheck(ctx context.Context) error {
	if b.down.Load() || !async.Sleep(ctx, time.Duration(b.replyDelay.Load())) {
		return errBackendDown
	}
	return nil
}

func (b *fakeBackend) SupportsTransactions() bool { return !b.noTransactions.Load() }

func (b *fakeBackend) EvictionPolicy(context.Context) (policy string, known bool) {
	policy, known = b.evictionPolicy.Load().(string)
	return policy, known
}

// fixture is an Engine on a fakeBackend, under synctest.
type fixture struct {
	*engine.Engine
	t        *testing.T
	backend  *fakeBackend
	settings engine.Settings
	stats    engine.Stats
	logs     limitertest.LogRecorder
	exceeded chan engine.Exceeded
	quotas   uint32
}

func withEngine(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, exceeded: make(chan engine.Exceeded, 16), settings: engine.Settings{
			MaxKeyLength: 16, Timeout: storeTimeout, Memory: engine.MemoryLimits{MaxEntries: 100, WhenFull: engine.FullDeny},
		}}
		f.backend = &fakeBackend{Store: recordstore.New(recordstore.Options{Store: mapstore.New(), Timeout: func() time.Duration { return storeTimeout }})}
		f.Engine = engine.New(engine.Options{
			Shared: f.backend, Stats: &f.stats, Log: f.logs.Logger(),
			Settings:    func() *engine.Settings { return &f.settings },
			StoreKey:    func(_ *engine.Settings, ns *engine.Namespace, key string) string { return ns.Suffix + ":" + key },
			OnRoundTrip: func(time.Duration) {}, OnSleep: func(time.Duration) {},
			OnExceeded: func(e engine.Exceeded) { f.exceeded <- e },
		})
		defer func() { assert.ErrorIs(t, f.Close(context.Background()), nil) }()
		test(t, f)
	})
}

func hourlyRule(limit int64) algo.Rule {
	return algo.Rule{Limit: limit, Capacity: limit, Window: time.Hour.Milliseconds()}
}

func lockoutRule(limit int64) algo.Rule {
	rule := hourlyRule(limit)
	rule.Lockout = 2 * time.Hour.Milliseconds()
	return rule
}

func (f *fixture) newQuota(policy engine.Policy, rule algo.Rule) *engine.Quota {
	f.quotas++
	name, rules := fmt.Sprint("quota", f.quotas), &algo.RuleSet{Rules: []algo.Rule{rule}}
	return &engine.Quota{
		Name: name, Namespace: &engine.Namespace{ID: f.quotas, Suffix: name}, Counters: new(engine.DecisionCounters), Settings: &f.settings,
		Rules: rules, Fallback: rules, Capacity: rules.Capacity(), Policy: policy,
	}
}

func (f *fixture) decide(q *engine.Quota, kind algo.Kind, key string, n int64) (out engine.Outcome, err error) {
	var req engine.Request
	q.InitRequest(&req, kind, key, n)
	err = f.Decide(f.t.Context(), &req, &out, nil)
	return out, err
}

// assertDecisions makes one attempt for each character of want: + is allowed, - is denied, and ! is an error.
func (f *fixture) assertDecisions(q *engine.Quota, key, want string) {
	f.t.Helper()
	limitertest.AssertDecisions(f.t, func(_ context.Context, key string) (ratelimiter.Result, error) {
		out, err := f.decide(q, algo.Consume, key, 1)
		return ratelimiter.Result{Allowed: out.Allowed}, err
	}, key, want)
}

// assertStored checks the usage of the key "k" in the shared store.
func (f *fixture) assertStored(q *engine.Quota, want int64) {
	f.t.Helper()
	stored := f.InspectKeys(f.t.Context(), &f.settings, q.Namespace, []string{"k"}, []*algo.RuleSet{q.Rules})[0]
	assert.ErrorIs(f.t, stored.Err, nil)
	assert.Equal(f.t, "stored usage", stored.Result.Count, want)
}

// endOutage makes the backend available, and waits for the breaker to close.
func (f *fixture) endOutage() {
	f.backend.down.Store(false)
	f.backend.replyDelay.Store(0)
	synctest.Sleep(2 * storeTimeout)
}

type staticRules struct{ quota *engine.Quota }

func (s staticRules) Current(string) *engine.Quota { return s.quota }

func (f *fixture) newCharge(q *engine.Quota, n int64) engine.Charge {
	return engine.Charge{Engine: f.Engine, Quota: q, Provider: staticRules{q}, Key: "k", N: n}
}

// reserve fails the test on an error, but not on a denial.
func (f *fixture) reserve(charges ...engine.Charge) (r *engine.Reservation, admitted bool) {
	f.t.Helper()
	r = new(engine.Reservation)
	assert.ErrorIs(f.t, r.Reserve(f.t.Context(), charges), nil)
	_, rejected := r.Rejected()
	return r, !rejected
}
