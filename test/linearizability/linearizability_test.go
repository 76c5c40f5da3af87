package linearizability

import (
	"context"
	"strings"
	"testing"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

func TestLinearizability_Valkey(t *testing.T) {
	url := testserver.Start(t).URL()
	Run(t, 15, func() *ratelimiter.RateLimiter { return limitertest.Open(t, url) })
}

func TestLinearizability_Store(t *testing.T) {
	shared := mapstore.New()
	Run(t, 15, func() *ratelimiter.RateLimiter { return limitertest.Open(t, "", ratelimiter.WithStore(shared)) })
}

func TestCheckRound_DetectsNonAtomicCharges(t *testing.T) {
	url := testserver.Start(t).URL() + "?multi_key_scripts=false"
	assertDetected(t, reservationWorkload, openReplicas(t, func() *ratelimiter.RateLimiter { return limitertest.Open(t, url) }))
}

func TestCheckRound_DetectsFaultyMerge(t *testing.T) {
	server := testserver.Start(t)
	replicas := openReplicas(t, func() *ratelimiter.RateLimiter {
		return limitertest.Open(t, "", ratelimiter.WithPeer(valkeypeer.Wrap(faultyMergeClient{server.Client(), t})))
	})
	for _, w := range singleKeyWorkloads {
		assertDetected(t, w, replicas)
	}
}

// assertDetected checks that checkRound detects a defect that only concurrent callers can observe.
func assertDetected(t *testing.T, w workload, replicas []replica) {
	t.Helper()
	serial := workload{name: w.name + " serial", callersPerReplica: 1, callsPerCaller: 20, call: w.call}
	if !serial.checkRound(t, replicas[:1], 0) {
		t.Fatalf("%s: history of a single caller is not linearizable", w.name)
	}
	const maxRounds = 500
	for round := range maxRounds {
		if !w.checkRound(t, replicas, round) {
			t.Logf("%s: detected in round %d", w.name, round)
			return
		}
	}
	t.Errorf("%s: all %d histories are linearizable, want a violation", w.name, maxRounds)
}

// faultyMergeClient modifies each script that it sends, so that merged calls are counted once. The server therefore
// never caches a script under its original digest.
type faultyMergeClient struct {
	valkey.Client
	t *testing.T
}

// repeatCountReplacer has one replacement for the counter script, and one for the quota script.
var repeatCountReplacer = strings.NewReplacer("local first = last + 1", "times = 1 local first = last + 1", "times = times,", "times = 1,")

func (c faultyMergeClient) Do(ctx context.Context, cmd valkey.Completed) valkey.ValkeyResult {
	return c.DoMulti(ctx, cmd)[0]
}

func (c faultyMergeClient) DoMulti(ctx context.Context, cmds ...valkey.Completed) []valkey.ValkeyResult {
	for i := range cmds {
		if args := cmds[i].Commands(); args[0] == "EVAL" {
			modified := repeatCountReplacer.Replace(args[1])
			if modified == args[1] {
				c.t.Error("script contains none of the patterns of repeatCountReplacer")
			}
			cmds[i] = c.B().Arbitrary("EVAL", modified).Args(args[2:]...).Build()
		}
	}
	return c.Client.DoMulti(ctx, cmds...)
}
