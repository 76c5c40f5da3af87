package duration

import "time"

// FromMillis converts milliseconds, the unit of all stored times, to a Duration.
func FromMillis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

// CeilMillis converts d to milliseconds, rounding up. d must not be negative or within 1 ms of overflow.
func CeilMillis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
