package ratelimiter

import (
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// MemoryFallbackConfig overrides the memory settings for one call site. A zero field inherits the limiter's setting.
// Limit and Window apply only during an outage, never while memory is the primary store.
type MemoryFallbackConfig struct {
	MaxEntries  int
	WhenMapFull MapFullPolicy
	Limit       int64
	Window      time.Duration
}

func (m *MemoryFallbackConfig) check() error {
	switch {
	case m.MaxEntries < 0 || m.Limit < 0:
		return fmt.Errorf("ratelimiter: MemoryFallbackConfig: MaxEntries and Limit must be >= 0, got %d and %d", m.MaxEntries, m.Limit)
	case m.WhenMapFull > MapFullDeny:
		return fmt.Errorf("ratelimiter: MemoryFallbackConfig: WhenMapFull must be MapFullAllow or MapFullDeny, got %d", m.WhenMapFull)
	case m.Window != 0 && checkDuration(m.Window) != nil:
		return fmt.Errorf("ratelimiter: MemoryFallbackConfig: Window %w", durationError(m.Window))
	}
	return nil
}

func (m *MemoryFallbackConfig) toEngineLimits() engine.MemoryLimits {
	return engine.MemoryLimits{
		MaxEntries: m.MaxEntries, WhenFull: engine.FullPolicy(m.WhenMapFull), Limit: m.Limit, Window: duration.CeilMillis(m.Window),
	}
}
