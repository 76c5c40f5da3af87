package host

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// healthTimeout is below the default timeout of a Kubernetes probe, which is one second.
const healthTimeout = 900 * time.Millisecond

// healthCheck allows at most one Health call in flight, so a blocked component uses only one goroutine.
type healthCheck struct {
	name    string
	checker HealthChecker
	log     *slog.Logger

	mu      sync.Mutex
	call    *healthCall
	failing bool
}

type healthCall struct {
	done <-chan struct{} // closed when Health returns or times out
	err  error           // guarded by healthCheck.mu
}

// newHealthChecks returns a check for each component that is a HealthChecker.
func newHealthChecks(components []Component, log *slog.Logger) []*healthCheck {
	var checks []*healthCheck
	for _, c := range components {
		if checker, ok := c.(HealthChecker); ok {
			checks = append(checks, &healthCheck{name: c.Name(), checker: checker, log: log})
		}
	}
	return checks
}

// checkHealth checks all components concurrently. It returns one line for each unhealthy component, or "" if all are
// healthy.
func (h *Host) checkHealth() string {
	h.mu.Lock()
	checks, allStarted := h.checks, h.allStarted
	h.mu.Unlock()
	if !allStarted {
		return "not started\n"
	}
	calls := make([]*healthCall, len(checks))
	for i, check := range checks {
		calls[i] = check.startCall()
	}
	var failures strings.Builder
	for i, check := range checks {
		if !check.awaitResult(calls[i]) {
			failures.WriteString(check.name + ": failing\n")
		}
	}
	return failures.String()
}

// startCall starts a Health call, or returns the one in flight.
func (c *healthCheck) startCall() *healthCall {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.call != nil {
		return c.call
	}
	ctx, cancel := context.WithTimeout(context.Background(), healthTimeout)
	call := &healthCall{done: ctx.Done(), err: fmt.Errorf("health check timed out after %v", healthTimeout)}
	c.call = call
	go func() {
		defer cancel()
		err := c.checker.Health(ctx)
		c.mu.Lock()
		defer c.mu.Unlock()
		call.err, c.call = err, nil
	}()
	return call
}

// awaitResult waits for call, and reports whether it succeeded. It logs each change between healthy and unhealthy.
func (c *healthCheck) awaitResult(call *healthCall) bool {
	<-call.done
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case call.err != nil && !c.failing:
		c.log.Warn("component is unhealthy", "name", c.name, "error", call.err)
	case call.err == nil && c.failing:
		c.log.Info("component is healthy again", "name", c.name)
	}
	c.failing = call.err != nil
	return !c.failing
}
