package recipetest

import (
	"path/filepath"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// LoadLimits reads the file config/<name> once, and returns its settings as an option. It is for a limiter under
// synctest, where a file watcher would stop the fake clock from advancing.
func LoadLimits(t *testing.T, name string) ratelimiter.Option {
	source := ratelimiter.WithConfigSource("limits", filepath.Join(repositoryRoot, "config", name))
	return ratelimiter.WithConfig(limitertest.Open(t, "memory://", source).Config())
}
