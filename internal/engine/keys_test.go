package engine_test

import (
	"strconv"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/engine"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestKeyPages_YieldsEveryKeyOfOneNamespace(t *testing.T) {
	withEngine(t, func(t *testing.T, f *fixture) {
		const keyCount = 600
		q, other := f.newQuota(engine.FailClosed, hourlyRule(1)), f.newQuota(engine.FailClosed, hourlyRule(1))
		f.assertDecisions(other, "other", "+")
		for i := range keyCount {
			f.assertDecisions(q, strconv.Itoa(i), "+")
		}
		found, pages := map[string]bool{}, 0
		for page, err := range f.KeyPages(t.Context(), &f.settings, q.Namespace) {
			assert.ErrorIs(t, err, nil)
			pages++
			for _, key := range page {
				found[key] = true
			}
		}
		assert.Equal(t, "keys and pages", [2]int{len(found), pages}, [2]int{keyCount, 2})
	})
}
