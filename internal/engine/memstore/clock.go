package memstore

import (
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// clock counts milliseconds, starting from the Unix time at which it was started. It is monotonic, so changing the
// system clock neither shortens nor extends a window or a ban.
type clock struct {
	startedAt time.Time
	epoch     time.Duration // startedAt, relative to the Unix epoch

	skew           atomic.Int64 // system clock minus this clock
	skewMeasuredAt atomic.Int64 // time at which skew was last measured
}

func (c *clock) start() {
	c.startedAt = time.Now()
	c.epoch = time.Duration(c.startedAt.UnixNano())
}

func (c *clock) now() int64 { return (c.epoch + time.Since(c.startedAt)).Milliseconds() }

// read returns the current time and its offset to the system clock. It reads the system clock only once per second,
// because that costs half as much as a whole call.
func (c *clock) read() algo.ClockReading {
	now := c.now()
	if now-c.skewMeasuredAt.Load() >= 1000 {
		c.measureSkew(now)
	}
	return algo.ClockReading{Clock: now, Skew: c.skew.Load()}
}

func (c *clock) measureSkew(now int64) {
	t := time.Now()
	c.skew.Store((time.Duration(t.UnixNano()) - c.epoch - t.Sub(c.startedAt)).Milliseconds())
	c.skewMeasuredAt.Store(now)
}
