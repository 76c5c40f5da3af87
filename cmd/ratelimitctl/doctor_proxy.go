package main

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/valkeystore"
)

const (
	// With two shards, the probability that this many random keys are all on one shard is 1/32,768.
	shardProbeKeyCount = 16
	// probeKeyTTL equals the PX argument in setKeysScript.
	probeKeyTTL = time.Second

	setKeysScript = `for _, key in ipairs(KEYS) do redis.call('SET', key, 1, 'PX', 1000) end return 1`
	existsScript  = `return redis.call('EXISTS', KEYS[1])`
)

func (v valkeyDiagnostics) reportProxy() {
	if v.behindProxy() {
		v.report(severityNote, "proxy", "the endpoint is not known to be a single server, so each script call has one key: limits are exact, "+
			"but batches are slower, and multiple charges are not one transaction; if only one server is behind the proxy, set multi_key_scripts to true")
	}
}

// checkSharding detects a sharding proxy when the limiter is configured for a single server. Such a proxy routes a
// script by its first key, so the shard that counts a key depends on the batch that contains it.
func (v valkeyDiagnostics) checkSharding(ctx context.Context) {
	if !v.peer.MultiKeyScripts() {
		return
	}
	switch sharded, err := v.isSharded(ctx); {
	case err != nil:
		v.report(severityFailure, "proxy", "a multi-key script failed: %v; if this is a sharding proxy, set multi_key_scripts to false", err)
	case sharded:
		v.report(severityFailure, "proxy", "this is a sharding proxy, but script calls have multiple keys, so counts are split between "+
			"its servers and limits are not enforced; set multi_key_scripts to false")
	}
}

// isSharded writes several keys in one script, and reports whether a single-key script then fails to find any of them.
func (v valkeyDiagnostics) isSharded(ctx context.Context) (bool, error) {
	client := v.peer.Client()
	run := func(script string, keys ...string) (int64, error) {
		command := client.B().Eval().Script(script).Numkeys(int64(len(keys))).Key(keys...).Build()
		reply, err := valkeystore.DoWithTimeout(ctx, client, command, storeTimeout)
		if err != nil {
			return 0, err
		}
		return reply.AsInt64()
	}
	keys := make([]string, shardProbeKeyCount)
	for i := range keys {
		keys[i] = probeKey(v.prefix, rand.Text())
	}

	start := time.Now()
	if _, err := run(setKeysScript, keys...); err != nil {
		return false, err
	}
	for _, key := range keys {
		found, err := run(existsScript, key)
		mayHaveExpired := time.Since(start) >= probeKeyTTL
		if err != nil || mayHaveExpired {
			return false, err
		}
		if found == 0 {
			return true, nil
		}
	}
	return false, nil
}
