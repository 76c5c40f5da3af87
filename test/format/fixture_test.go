package format

import (
	"fmt"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/internal/valkeystore"
)

// fixture is the Valkey store on a real server, whose quota script reads a fake clock.
type fixture struct {
	t     *testing.T
	clock *testserver.Clock
	store *valkeystore.Store
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, clock: testserver.NewClock(testserver.Start(t).Client())}
	f.store = valkeystore.New(valkeystore.Options{
		Client:   func() valkey.Client { return f.clock },
		MultiKey: func() bool { return true },
		Redial:   func() {},
		Timeout:  func() time.Duration { return time.Minute },
		ProbeKey: func(suffix string) string { return "probe:" + suffix },
	})
	t.Cleanup(f.store.Close)
	return f
}

func (f *fixture) setClock(ms int64) {
	f.clock.Advance(time.Duration(ms-f.clock.Now()) * time.Millisecond)
}

// send runs op on each of the keys, in one batch.
func (f *fixture) send(op algo.Op, keys ...string) []batcher.Reply {
	f.t.Helper()
	items, groups := make([]batcher.Item, len(keys)), make([]batcher.MergedCalls, len(keys))
	for i, key := range keys {
		items[i] = batcher.Item{Key: key, Op: op}
		groups[i] = batcher.MergedCalls{First: &batcher.Call{Items: items[i : i+1]}, Count: 1}
	}
	if err := f.store.Exchange(f.t.Context(), groups); err != nil {
		f.t.Fatal(err)
	}
	results := make([]batcher.Reply, len(keys))
	for i := range items {
		results[i] = items[i].Reply
	}
	return results
}

func (f *fixture) runCommand(args ...string) valkey.ValkeyResult {
	f.t.Helper()
	result := f.clock.Do(f.t.Context(), f.clock.B().Arbitrary(args...).Build())
	if err := result.Error(); err != nil && !valkey.IsValkeyNil(err) {
		f.t.Fatalf("%s: %v", args[0], err)
	}
	return result
}

// storeSample stores sample under the key "k".
func (f *fixture) storeSample(sample *sample) {
	f.t.Helper()
	f.runCommand("SET", "k", sample.value, "PXAT", fmt.Sprint(sample.expires))
}

// readStored returns the value of key and its expiry in Unix milliseconds, or "" and 0 if it does not exist.
func (f *fixture) readStored(key string) (value string, expires int64) {
	f.t.Helper()
	const absent = -2
	expires, _ = f.runCommand("PEXPIRETIME", key).AsInt64()
	if expires == absent {
		return "", 0
	}
	value, _ = f.runCommand("GET", key).ToString()
	return value, expires
}

func decodeState(t *testing.T, value string) *algo.State {
	t.Helper()
	var state algo.State
	if err := state.Decode(value); err != nil {
		t.Fatalf("Decode(%x): %v", value, err)
	}
	return &state
}

func decodeFirstUsage(t *testing.T, value string) algo.Usage {
	t.Helper()
	usages := decodeState(t, value).Usages
	if len(usages) == 0 {
		t.Fatalf("value %x: got no usage records, want at least 1", value)
	}
	return usages[0]
}

// assertQuotaValue checks that two quota values are equal, except for their random IDs.
func assertQuotaValue(t *testing.T, label, got, want string) {
	t.Helper()
	if stripID(got) != stripID(want) {
		t.Errorf("%s:\ngot  %x\nwant %x", label, got, want)
	}
}

// stripID removes the random ID from a quota value.
func stripID(value string) string {
	if len(value) < 6 {
		return value
	}
	return value[:2] + value[6:]
}
