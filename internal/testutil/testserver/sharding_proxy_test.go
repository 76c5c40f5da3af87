package testserver

import (
	"fmt"
	"strings"
	"testing"

	"github.com/valkey-io/valkey-go"
)

func TestShardingProxy_RoutesPipelinedScriptsByFirstKey(t *testing.T) {
	t.Parallel()
	p := StartShardingProxy(t)
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{p.Addr()}, DisableCache: true})
	requireNoError(t, err)
	defer client.Close()
	err = client.Do(t.Context(), client.B().Hello().Build()).Error()
	if err == nil || !strings.Contains(err.Error(), "unknown command") {
		t.Fatalf("HELLO error = %v, want unknown command", err)
	}

	const script = `return {redis.call('INCR', KEYS[2]), {KEYS[1], false}}`
	var scripts []valkey.Completed
	for i := range 200 {
		scripts = append(scripts, client.B().Eval().Script(script).Numkeys(2).Key(fmt.Sprint("k", i), "second").Build())
	}
	scriptCounts := map[*Server]int64{}
	for i, reply := range client.DoMulti(t.Context(), scripts...) {
		owner := p.Owner(fmt.Sprint("k", i))
		scriptCounts[owner]++
		fields, err := reply.ToArray()
		requireNoError(t, err)
		if len(fields) != 2 {
			t.Fatalf("script %d returned %d values, want 2", i, len(fields))
		}
		count, err := fields[0].AsInt64()
		if count != scriptCounts[owner] {
			t.Fatalf("script %d returned %d, %v; want %d", i, count, err, scriptCounts[owner])
		}
	}
	for _, shard := range p.Shards {
		got := shard.doString("GET", "second")
		if got != fmt.Sprint(scriptCounts[shard]) {
			t.Errorf("shard counter = %q, want %d", got, scriptCounts[shard])
		}
	}
}
