package conformance

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// fixture holds the key prefix, limiters and clock of one case.
type fixture struct {
	Backend
	t      *testing.T
	prefix string
	// rl and secondReplica are two limiters on one store. On the memory backend they are the same limiter.
	rl, secondReplica *ratelimiter.RateLimiter
	// advanceClock adds a duration to the clock that quotas read. It is nil on the real clock.
	advanceClock  func(time.Duration)
	exceededCount atomic.Int64 // OnExceeded events on both replicas
}

// replicaPeers holds one Valkey peer for each replica.
type replicaPeers [2]*valkeypeer.Peer

// startPeers connects two peers to b.URL, and stops them at cleanup. It returns nil if b has no Valkey URL.
func (b Backend) startPeers(t *testing.T) *replicaPeers {
	t.Helper()
	if b.URL == "" || b.isInMemory() {
		return nil
	}
	var peers replicaPeers
	for i := range peers {
		peers[i] = valkeypeer.New(valkeypeer.WithURL(b.URL))
		assert.For(t).Must(limitertest.StartHost(t, new(limitertest.LogRecorder), peers[i]))
	}
	return &peers
}

// newFixture opens the limiters of a case. If peers is not nil, they use it instead of connecting to backend.URL.
func newFixture(t *testing.T, backend Backend, prefix string, peers *replicaPeers) *fixture {
	t.Helper()
	f := &fixture{Backend: backend, t: t, prefix: prefix}
	opts := append(slices.Clone(f.Options),
		ratelimiter.WithKeyPrefix(prefix), ratelimiter.WithOnExceeded(func(ratelimiter.Exceeded) { f.exceededCount.Add(1) }))
	if f.NewFakeClock != nil {
		store, advance := f.NewFakeClock()
		opts, f.advanceClock = append(opts, store), advance
	}
	switch {
	case f.isInMemory():
		f.rl = limitertest.Open(t, f.URL, opts...)
		f.secondReplica, f.advanceClock = f.rl, time.Sleep
	case peers != nil:
		f.rl = limitertest.Open(t, "", append(opts, ratelimiter.WithPeer(peers[0]))...)
		f.secondReplica = limitertest.Open(t, "", append(opts, ratelimiter.WithPeer(peers[1]))...)
	default:
		f.rl, f.secondReplica = limitertest.Open(t, f.URL, opts...), limitertest.Open(t, f.URL, opts...)
	}
	return f
}

// runCommand runs a command on the persistent admin connection of node. Server.Do would open a new connection.
func runCommand(t *testing.T, node *testserver.Server, command string, args ...string) valkey.ValkeyResult {
	client := node.Client()
	return client.Do(t.Context(), client.B().Arbitrary(command).Args(args...).Build())
}

// assertAllKeysHaveTTL checks that every key of the case has a TTL, on every server.
func (f *fixture) assertAllKeysHaveTTL(t *testing.T) {
	t.Helper()
	const findKeyWithoutTTL = `for _, k in ipairs(redis.call('KEYS', ARGV[1])) do if redis.call('PTTL', k) == -1 then return k end end return ''`
	for _, node := range f.Servers {
		assert.Equal(t, "key without a TTL", assert.For(t).Must(runCommand(t, node, "EVAL", findKeyWithoutTTL, "0", f.prefix+"*").ToString()), "")
	}
}

// listStoredKeys maps the keys of the case to their nodes. It omits the keys of the startup health check.
func (f *fixture) listStoredKeys() map[string]*testserver.Server {
	f.t.Helper()
	keys := map[string]*testserver.Server{}
	for _, node := range f.Servers {
		for _, key := range assert.For(f.t).Must(runCommand(f.t, node, "KEYS", f.prefix+"*").AsStrSlice()) {
			if !strings.Contains(key, "#probe:") {
				keys[key] = node
			}
		}
	}
	return keys
}

// newQuotas defines the same quota on both replicas.
func (f *fixture) newQuotas(name string, rules ...ratelimiter.Rule) [2]*ratelimiter.Quota {
	q := limitertest.NewQuota(f.t, f.rl, name, rules...)
	if f.secondReplica == f.rl {
		return [2]*ratelimiter.Quota{q, q}
	}
	return [2]*ratelimiter.Quota{q, limitertest.NewQuota(f.t, f.secondReplica, name, rules...)}
}

// assertResult checks that got equals want. On the real clock, ResetIn and RetryAfter may be lower than in want by less
// than limitertest.WaitTimeout, since time elapses during the case.
func (f *fixture) assertResult(t *testing.T, got, want ratelimiter.Result) {
	t.Helper()
	if f.advanceClock == nil {
		if elapsed := want.ResetIn - got.ResetIn; elapsed > 0 && elapsed < limitertest.WaitTimeout {
			got.ResetIn = want.ResetIn
		}
		if elapsed := want.RetryAfter - got.RetryAfter; elapsed > 0 && elapsed < limitertest.WaitTimeout {
			got.RetryAfter = want.RetryAfter
		}
	}
	assert.Equal(t, "result", got, want)
}
