package faultinjection_test

import (
	"runtime"
	"sync"
	"testing"
	"time"
)

// stallMonitor measures scheduling delay with a goroutine that only sleeps. The limiter's goroutines may be delayed by
// as much.
type stallMonitor struct {
	mu         sync.Mutex
	stalls     []span
	maxStall   time.Duration
	lastWakeup time.Time
}

type span struct{ start, end time.Time }

func (s span) duration() time.Duration { return s.end.Sub(s.start) }

func startStallMonitor(t *testing.T) *stallMonitor {
	const sleepInterval = 10 * time.Millisecond
	m := &stallMonitor{}
	var running sync.WaitGroup
	running.Go(func() {
		for lastWakeup := time.Now(); t.Context().Err() == nil; {
			due := lastWakeup.Add(sleepInterval)
			time.Sleep(time.Until(due))
			runtime.Gosched() // a timer wakeup bypasses the run queue, but a caller that receives its reply may not
			lastWakeup = time.Now()
			m.mu.Lock()
			m.stalls, m.maxStall, m.lastWakeup = append(m.stalls, span{due, lastWakeup}), max(m.maxStall, lastWakeup.Sub(due)), lastWakeup
			m.mu.Unlock()
		}
	})
	t.Cleanup(running.Wait)
	return m
}

// tolerance returns the monitor's total scheduling delay during s, plus twice its longest stall: the OS may have
// delayed only the thread of the goroutine that sent a reply, or of the one that received it.
func (m *stallMonitor) tolerance(s span) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.lastWakeup.Before(s.end) {
		m.mu.Unlock()
		time.Sleep(time.Millisecond)
		m.mu.Lock()
	}
	total := 2 * m.maxStall
	for _, stall := range m.stalls {
		if stall.end.After(s.start) && stall.start.Before(s.end) {
			total += stall.duration()
		}
	}
	return total
}

// assertMaxDuration fails the test if any of the spans is longer than limit plus its tolerance.
func (m *stallMonitor) assertMaxDuration(t *testing.T, description string, limit time.Duration, spans ...span) {
	t.Helper()
	for _, s := range spans {
		if s.duration() <= limit {
			continue
		}
		if tolerance := m.tolerance(s); s.duration() > limit+tolerance {
			t.Errorf("%s took %v, want at most %v plus %v of scheduling delay", description, s.duration(), limit, tolerance)
			return
		}
	}
}

func measure(f func()) span {
	start := time.Now()
	f()
	return span{start, time.Now()}
}
