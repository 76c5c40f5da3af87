package ratelimiter_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/mapstore"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/store"
)

// listKeys returns the keys of q, and the error of the last iteration.
func listKeys(t *testing.T, q *ratelimiter.Quota) (keys []string, lastErr error) {
	for usage, err := range q.Keys(t.Context()) {
		lastErr = err
		if err == nil {
			keys = append(keys, usage.Key)
		}
	}
	return keys, lastErr
}

func TestKeys_PrefixIsLiteralNotGlob(t *testing.T) {
	t.Parallel()
	url := newSharedDatabase(t)
	prefixes := []string{"a*", "a?", "ab", "a[b]", `a\b`, `a\`}
	var quotas []*ratelimiter.Quota
	for _, prefix := range prefixes {
		q := limitertest.NewQuota(t, limitertest.Open(t, url, ratelimiter.WithKeyPrefix(prefix)), "q", limitertest.LoginRule)
		limitertest.AssertDecisions(t, q.Allow, prefix, "+")
		quotas = append(quotas, q)
	}
	for i, q := range quotas {
		keys, err := listKeys(t, q)
		if err != nil || !slices.Equal(keys, prefixes[i:i+1]) {
			t.Errorf("prefix %[1]q: got keys %[2]q and error %[3]v, want only the key %[1]q", prefixes[i], keys, err)
		}
	}
}

func TestKeys_RequiresScanner(t *testing.T) {
	t.Parallel()
	records := mapstore.New()
	q := limitertest.NewQuota(t, limitertest.Open(t, "", ratelimiter.WithStore(records)), "q", limitertest.LoginRule)
	limitertest.AssertDecisions(t, q.Allow, "k", "+")
	assert.Equal(t, "keys listed by a Scanner", len(assert.For(t).Must(listKeys(t, q))), 1)

	withoutScanner := limitertest.Open(t, "", ratelimiter.WithStore(struct{ store.Store }{records}))
	assert.ErrorIs(t, assert.ErrorOf(listKeys(t, limitertest.NewQuota(t, withoutScanner, "q", limitertest.LoginRule))), errors.ErrUnsupported)
}

func TestKeys_SkipsReplicasAndFailsIfPrimaryIsDown(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, 3, 1)
	rl := limitertest.Open(t, cluster.URL(), ratelimiter.WithStoreTimeout(limitertest.WaitTimeout/10))
	q := limitertest.NewQuota(t, rl, "q", limitertest.LoginRule)
	for key := range "0123456789" {
		limitertest.AssertDecisions(t, q.Allow, string(rune('a'+key)), "+")
	}
	assert.Equal(t, "keys", len(assert.For(t).Must(listKeys(t, q))), 10)

	cluster.Owner("rl#quota:q:a").Kill()
	assert.ErrorIs(t, assert.ErrorOf(listKeys(t, q)), ratelimiter.ErrStoreUnavailable)
	assert.ErrorIs(t, rl.Shutdown(t.Context()), nil)
	assert.ErrorIs(t, assert.ErrorOf(listKeys(t, q)), ratelimiter.ErrNotRunning)
}

func TestKeys_ReportsIncompleteListAfterHashSlotMigration(t *testing.T) {
	t.Parallel()
	const keyCount = 1000 // several pages, so that the first is yielded before the scan ends
	cluster := testserver.StartCluster(t, 3, 0)
	q := limitertest.NewQuota(t, limitertest.Open(t, cluster.URL()), "q", limitertest.LoginRule)
	for i := range keyCount {
		limitertest.AssertDecisions(t, q.Allow, fmt.Sprint(i), "+")
	}
	const storedKey = "rl#quota:q:0"
	newOwner := cluster.Nodes[0]
	if cluster.Owner(storedKey) == newOwner {
		newOwner = cluster.Nodes[1]
	}

	var lastErr error
	moved := false
	for _, err := range q.Keys(t.Context()) {
		lastErr = err
		if !moved {
			cluster.MoveSlot(cluster.Slot(storedKey), newOwner)
			moved = true
		}
	}
	assert.ErrorIs(t, lastErr, ratelimiter.ErrStoreUnavailable)
	assert.ErrorContains(t, lastErr, "moved slots", "list them again")
	assert.Equal(t, "keys listed by a retry", len(assert.For(t).Must(listKeys(t, q))), keyCount)
}
