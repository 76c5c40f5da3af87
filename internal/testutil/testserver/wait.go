package testserver

import (
	"testing"
	"time"
)

const (
	// pollInterval is the interval between two evaluations of a WaitUntil condition.
	pollInterval = 10 * time.Millisecond
	// minStatePollInterval and maxStatePollInterval bound the backoff of waitForState. A server starts in milliseconds,
	// but a cluster or a failover takes seconds, and each poll opens a connection.
	minStatePollInterval = 2 * time.Millisecond
	maxStatePollInterval = 50 * time.Millisecond
)

// WaitUntil polls condition until it returns true. After timeout it fails the test, with description in the message.
func WaitUntil(tb testing.TB, timeout time.Duration, description string, condition func() bool) {
	tb.Helper()
	if !poll(timeout, pollInterval, pollInterval, condition) {
		tb.Fatalf("timed out after %v waiting for: %s", timeout, description)
	}
}

// waitForState is WaitUntil for a server's state, with waitTimeout and a backoff.
func waitForState(tb testing.TB, description string, condition func() bool) {
	tb.Helper()
	if !poll(waitTimeout, minStatePollInterval, maxStatePollInterval, condition) {
		tb.Fatalf("testserver: timed out after %v waiting for: %s", waitTimeout, description)
	}
}

// poll reports whether condition returned true within timeout. The interval grows by a quarter after each evaluation,
// up to maxInterval.
func poll(timeout, interval, maxInterval time.Duration, condition func() bool) bool {
	deadline := time.Now().Add(timeout)
	for !condition() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(interval)
		interval = min(interval+interval/4, maxInterval)
	}
	return true
}
