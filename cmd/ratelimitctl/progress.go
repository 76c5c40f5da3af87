package main

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const progressInterval = 200 * time.Millisecond

// progress displays a key count on one terminal line. It updates on a timer, because a scan may skip many other keys
// before it finds one of the quota's.
type progress struct {
	keys atomic.Int64

	mu      sync.Mutex // guards writes to the terminal and the fields below
	w       io.Writer
	timer   *time.Timer
	visible bool
	stopped bool
}

// startProgress starts a progress indicator on w. If enabled is false, the indicator writes nothing.
func startProgress(w io.Writer, enabled bool) *progress {
	p := &progress{w: w, stopped: !enabled}
	started := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(progressInterval, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.stopped {
			fmt.Fprintf(w, "\rreading: %d keys in %v\x1b[K", p.keys.Load(), time.Since(started).Truncate(time.Second))
			p.visible = true
			p.timer.Reset(progressInterval)
		}
	})
	return p
}

// withProgressHidden erases the progress line and calls fn. The line is not redrawn until fn returns.
func (p *progress) withProgressHidden(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.visible {
		fmt.Fprint(p.w, "\r\x1b[K")
		p.visible = false
	}
	fn()
}

func (p *progress) stop() {
	p.withProgressHidden(func() {
		p.stopped = true
		p.timer.Stop()
	})
}
