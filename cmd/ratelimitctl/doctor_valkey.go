package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/hooks"
	"github.com/ratelimiter/ratelimiter/internal/valkeystore"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// probeKey returns a health check key of a limiter with this key prefix.
func probeKey(prefix, suffix string) string { return prefix + "#probe:" + suffix }

// valkeyDiagnostics is a diagnostics run with a Valkey connection.
type valkeyDiagnostics struct {
	*diagnostics
	peer      *valkeypeer.Peer
	store     *valkeystore.Store
	primaries map[string]valkey.Client
	prefix    string
}

// checkValkey runs the checks of a Valkey store. It reports failed checks, and returns an error only if s is invalid.
func (d *diagnostics) checkValkey(ctx context.Context, s storeConfig) error {
	peer, err := s.newPeer(ctx)
	if err != nil {
		return err
	}
	disconnect, err := connectPeer(ctx, peer)
	if err != nil {
		d.reportError("connection", err)
		return nil
	}
	defer disconnect()
	primaries, err := valkeystore.FindPrimaries(ctx, peer.Client(), storeTimeout)
	if err != nil {
		d.reportError("connection", err)
		return nil
	}

	v := valkeyDiagnostics{diagnostics: d, peer: peer, primaries: primaries.Nodes, prefix: peer.Key(d.app.Config().KeyPrefix)}
	v.store = valkeystore.New(valkeystore.Options{
		Client: peer.Client, MultiKey: peer.MultiKeyScripts, Redial: func() {},
		Timeout:  func() time.Duration { return storeTimeout },
		ProbeKey: func(suffix string) string { return probeKey(v.prefix, suffix) },
	})
	defer v.store.Close()

	d.report(severityOK, "connection", "%s, at %s", v.describeTopology(), strings.Join(slices.Sorted(maps.Keys(v.primaries)), ", "))
	v.checkTLS()
	v.reportProxy()
	scriptsOK := v.checkScripts(ctx)
	if scriptsOK {
		v.checkSharding(ctx)
		v.checkKeys(ctx)
	}
	v.checkEviction(ctx)
	v.checkScan(ctx)
	v.checkRoundTrip(ctx)
	v.checkClock(ctx)
	return nil
}

func (v valkeyDiagnostics) isCluster() bool {
	return v.peer.Client().Mode() == valkey.ClientModeCluster
}

func (v valkeyDiagnostics) behindProxy() bool { return !v.isCluster() && !v.peer.MultiKeyScripts() }

func (v valkeyDiagnostics) describeTopology() string {
	switch {
	case v.isCluster():
		return fmt.Sprintf("a cluster of %d primaries", len(v.primaries))
	case v.behindProxy():
		return "a proxy"
	case v.peer.Client().Mode() == valkey.ClientModeSentinel:
		return "the primary reported by the sentinels"
	}
	return "one server"
}

func (v valkeyDiagnostics) checkTLS() {
	switch state := hooks.Get(v.peer).TLS(); {
	case state.SkipVerify:
		v.report(severityWarning, "TLS", "tls_skip_verify is on, so an on-path attacker can impersonate the server and read the password; "+
			"set tls_ca_file or tls_server_name instead")
	case state.Enabled:
		v.report(severityOK, "TLS", "on, and the server's certificate is verified")
	default:
		v.report(severityNote, "TLS", "off, so keys and any password are sent unencrypted; valkeys:// enables TLS")
	}
}

func (v valkeyDiagnostics) checkScripts(ctx context.Context) (ok bool) {
	const timeout = 4 * storeTimeout
	err, completed := async.RunWithTimeout(ctx, timeout, v.store.Audit)
	if !completed {
		err = fmt.Errorf("store health check timed out after %v; check that no primary is unresponsive or paused", timeout)
	}
	if err != nil {
		v.reportError("scripts", err)
		return false
	}
	v.report(severityOK, "scripts", "both scripts run, and every command that they use is allowed")
	return true
}

// checkKeys reads a counter and a key of each quota, because an ACL may allow the health check keys but not the app's.
func (v valkeyDiagnostics) checkKeys(ctx context.Context) {
	rl, err := ratelimiter.Open(ctx, "",
		ratelimiter.WithPeer(v.peer), ratelimiter.WithConfig(withoutFallback(v.app.Config())), ratelimiter.WithLogger(discardLogger))
	if err != nil {
		v.reportError("keys", err)
		return
	}
	defer func() { _ = rl.Shutdown(ctx) }()
	if err := readEveryKeyKind(ctx, rl); err != nil {
		v.report(severityFailure, "keys", "%w; the user needs ~%s:* and ~%[2]s#*", err, v.prefix)
		return
	}
	v.report(severityOK, "keys", "counters and quotas are accessible under the prefix %q", v.prefix)
}

func readEveryKeyKind(ctx context.Context, rl *ratelimiter.RateLimiter) error {
	const key = "?"
	if _, err := rl.Peek(ctx, key); err != nil {
		return fmt.Errorf("counters: %w", err)
	}
	names, err := quotaNames(rl)
	if err != nil {
		return err
	}
	for _, name := range names {
		quota, err := rl.Quota(name)
		if err == nil {
			_, err = quota.Inspect(ctx, key)
		}
		if err != nil {
			return fmt.Errorf("quota %q: %w", name, err)
		}
	}
	return nil
}

func (v valkeyDiagnostics) checkEviction(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	switch policy, known := v.store.EvictionPolicy(ctx); {
	case !known && v.behindProxy():
		v.report(severityNote, "eviction", "unknown through a proxy; check that each server has maxmemory-policy noeviction")
	case !known:
		v.report(severityNote, "eviction", "unknown, because the ACL or a proxy rejects INFO; +info is optional, and lets the limiter warn if the server evicts keys")
	case policy != "":
		v.report(severityWarning, "eviction", "maxmemory-policy is %s, so the server evicts keys at maxmemory, which resets their usage; set it to noeviction", policy)
	default:
		v.report(severityOK, "eviction", "no key is evicted before it expires")
	}
}

func (v valkeyDiagnostics) checkScan(ctx context.Context) {
	if v.behindProxy() {
		v.report(severityNote, "listing", "list and Quota.Keys do not work through a proxy")
		return
	}
	for _, node := range v.primaries {
		_, err := valkeystore.DoWithTimeout(ctx, node, node.B().Scan().Cursor(0).Count(1).Build(), storeTimeout)
		if err != nil {
			v.report(severityNote, "listing", "the ACL or a proxy rejects SCAN (%v); +scan is optional, and only list and Quota.Keys need it", err)
			return
		}
	}
	v.report(severityOK, "listing", "SCAN is allowed")
}

// checkRoundTrip reports the latency of the slowest primary.
func (v valkeyDiagnostics) checkRoundTrip(ctx context.Context) {
	var slowest time.Duration
	for addr, node := range v.primaries {
		latency, err := measureMedianLatency(func() error {
			_, err := valkeystore.DoWithTimeout(ctx, node, node.B().Ping().Build(), storeTimeout)
			return err
		})
		if err != nil {
			v.reportError("round trip", fmt.Errorf("%s: %w", addr, err))
			return
		}
		slowest = max(slowest, latency)
	}
	v.reportRoundTrip(slowest)
}

// checkClock reports the largest clock skew of any primary.
func (v valkeyDiagnostics) checkClock(ctx context.Context) {
	var maxSkew time.Duration
	for addr, node := range v.primaries {
		skew, err := v.measureClockSkew(func() (time.Time, error) { return v.readClock(ctx, node) })
		if err != nil {
			v.report(severityNote, "clock", "unknown: %s: %v", addr, err)
			return
		}
		if skew.Abs() > maxSkew.Abs() {
			maxSkew = skew
		}
	}
	v.reportClockSkew(maxSkew)
}

func (v valkeyDiagnostics) readClock(ctx context.Context, node valkey.Client) (time.Time, error) {
	command := node.B().Time().Build()
	if !v.isCluster() { // it may be a proxy, which forwards only commands that have a key
		command = node.B().Eval().Script("return redis.call('TIME')").Numkeys(1).Key(probeKey(v.prefix, "0")).Build()
	}
	reply, err := valkeystore.DoWithTimeout(ctx, node, command, storeTimeout)
	if err != nil {
		return time.Time{}, err
	}
	parts, err := reply.AsIntSlice()
	if err != nil || len(parts) != 2 {
		return time.Time{}, errors.New("invalid TIME reply: expected an array of 2 integers")
	}
	return time.Unix(parts[0], parts[1]*int64(time.Microsecond)), nil
}
