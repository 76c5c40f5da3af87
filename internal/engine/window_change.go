package engine

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/duration"
)

const (
	trackedKeys = 2048
	// toleratedReverts allows for calls that were in progress when a window was changed, or changed back.
	toleratedReverts = 3
	// A revert to an earlier window counts only within revertInterval of the last change.
	revertInterval = time.Minute
)

var windowSeed = maphash.MakeSeed()

// windowChangeDetector detects a key of Allow that is given two limits, such as 10 a second and 100 an hour. They
// would share one counter, which the short window keeps resetting. It tracks a sample of keys, in which a hot key is
// sure to stay.
type windowChangeDetector struct {
	first atomic.Int64                            // the first window that any key had
	keys  atomic.Pointer[[trackedKeys]keyWindows] // nil until there is a second
}

type keyWindows struct {
	current atomic.Uint64 // the key's hash plus its window, so that the common call takes no lock

	mu      sync.Mutex
	hash    uint64
	windows [3]int64 // the latest first
	changed time.Time
	reverts int
}

// isOnlyWindow reports whether no other window has been used with any key.
func (w *windowChangeDetector) isOnlyWindow(window int64) bool {
	return w.first.Load() == window && w.keys.Load() == nil
}

// check records a call's window, and returns an error if the key keeps reverting to earlier windows.
func (w *windowChangeDetector) check(key string, window int64) error {
	if w.isOnlyWindow(window) {
		return nil
	}
	if w.keys.Load() == nil {
		w.first.CompareAndSwap(0, window)
		if w.first.Load() == window {
			return nil
		}
		w.keys.CompareAndSwap(nil, new([trackedKeys]keyWindows))
	}
	hash := maphash.String(windowSeed, key)
	k := &w.keys.Load()[hash%trackedKeys]
	if k.current.Load() == hash+uint64(window) {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.current.Store(hash + uint64(window))
	if k.hash != hash {
		k.hash, k.windows, k.changed, k.reverts = hash, [3]int64{window}, time.Time{}, 0
		return nil
	}
	if !k.recordChange(window) {
		return nil
	}
	return fmt.Errorf("ratelimiter: Allow: window alternates between %v and %v for one key, so the longer limit would never apply; "+
		"use a Quota with a rule for each window, or a key for each", duration.FromMillis(k.windows[1]), duration.FromMillis(window))
}

func (k *keyWindows) recordChange(window int64) (alternates bool) {
	now := time.Now()
	since := now.Sub(k.changed)
	remaining := k.windows[0] - since.Milliseconds() // of the last window
	similar := func(other int64) bool { return 8*max(window-other, other-window) < max(window, other) }
	switch {
	case similar(k.windows[0]) || similar(remaining):
		// A window such as "until midnight" differs at every call, and is still one window.
		k.windows[0], k.changed = window, now
		return false
	case since > max(duration.FromMillis(slices.Max(k.windows[:])), revertInterval):
		k.reverts = 0
	case remaining > 0 && since < revertInterval && slices.ContainsFunc(k.windows[1:], similar):
		k.reverts++
	}
	k.windows, k.changed = [3]int64{window, k.windows[0], k.windows[1]}, now
	return k.reverts > toleratedReverts
}
