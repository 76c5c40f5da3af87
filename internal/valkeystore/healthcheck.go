package valkeystore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

const probeWindow = 1000

var probeRules = &algo.RuleSet{Rules: []algo.Rule{{Limit: algo.MaxLimit, Capacity: algo.MaxLimit, Window: probeWindow}}}

// runBothScripts writes a one-second key with each script. PING would not be enough: a replica replies to it, and so
// does a server that cannot run the scripts. outage is an error that would affect any call, and rejection is one that
// may be specific to these keys or commands.
func (s *Store) runBothScripts(ctx context.Context, node string) (outage, rejection errorClass) {
	for _, op := range []algo.Op{{Window: probeWindow, N: 1}, {Rules: probeRules, N: 1}} {
		key := s.probeKey(node, op.Rules != nil)
		x := s.newPipelinedRequest([]batcher.MergedCalls{{First: &batcher.Call{Items: []batcher.Item{{Key: key, Op: op}}}, Count: 1}})
		if x.send(ctx) != nil {
			outage = x.outage
		}
		rejection = cmp.Or(rejection, x.rejection)
		x.recycle()
		if outage.err != nil {
			break
		}
	}
	return outage, rejection
}

// probeKey returns a key that node owns, if it owns any. Counters have even suffixes, and quotas odd ones.
func (s *Store) probeKey(node string, quota bool) string {
	r := s.slotMap.Load()
	for i := int(boolByte(quota)); ; i += 2 {
		if key := s.opts.ProbeKey(strconv.Itoa(i)); !r.nodes[node] || r.node(key) == node {
			return key
		}
	}
}

// Probe returns nil if the server executes scripts. A server that rejects only the probe's keys passes, since it may
// still accept other calls.
func (s *Store) Probe(ctx context.Context, node string) error {
	outage, rejection := s.runBothScripts(ctx, node)
	if rejection.err != nil {
		s.opts.Redial()
	}
	return outage.err
}

// HealthCheck returns nil if the server runs both scripts, and otherwise the cause and how to fix it. On a cluster one
// healthy node is enough, since each has its own breaker.
func (s *Store) HealthCheck(ctx context.Context) error {
	nodes := []string{""}
	if r := s.slotMap.Load(); r.slots != nil {
		nodes = r.list()
	}
	errs := make(chan error, len(nodes))
	for _, node := range nodes {
		go func() { errs <- s.checkNode(ctx, node) }()
	}
	var err error
	for range nodes {
		err = <-errs
		if err == nil {
			break
		}
	}
	return err
}

func (s *Store) checkNode(ctx context.Context, node string) error {
	outage, rejection := s.runBothScripts(ctx, node)
	switch {
	case outage.readOnly:
		return fmt.Errorf("%w; this server is a replica: give the primary's address", outage.err)
	case outage.err != nil:
		return outage.err
	case rejection.err == nil || rejection.outOfMemory:
		return nil
	}
	rejected := "the limiter's scripts"
	if command := s.findRejectedCommand(ctx, s.probeKey(node, true)); command != "" {
		rejected = command
	}
	if rejection.aclDenied {
		return fmt.Errorf("%w; the ACL forbids %s: give this user the keys and commands that docs/valkey.md lists", rejection.err, rejected)
	}
	return fmt.Errorf("%w; the server does not allow %s: enable it, or use a server that does", rejection.err, rejected)
}

// findRejectedCommand names the first required command that a script may not call, or returns "". Servers' error
// messages often omit it.
func (s *Store) findRejectedCommand(ctx context.Context, key string) string {
	client := s.opts.Client()
	if client == nil {
		return ""
	}
	const script = `
		local k = KEYS[1]
		for _, c in ipairs{{'TIME'}, {'GET', k}, {'MGET', k}, {'EXISTS', k}, {'PTTL', k}, {'DEL', k},
			{'SET', k, '0', 'PX', 1000}, {'PEXPIRE', k, 1000}, {'INCR', k}, {'INCRBY', k, 1}, {'DEL', k}} do
			local reply = redis.pcall(unpack(c))
			if type(reply) == 'table' and reply.err then return c[1] end
		end
		return ''`
	name, err := client.Do(ctx, client.B().Eval().Script(script).Numkeys(1).Key(key+"?").Build()).ToString()
	if _, rejected := errors.AsType[*valkey.ValkeyError](err); rejected {
		return "EVAL on the limiter's keys"
	}
	if name == "" {
		return ""
	}
	return "the command " + name + " in a script"
}
