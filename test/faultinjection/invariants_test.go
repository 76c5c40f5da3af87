package faultinjection_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

// The number of times that a fault may have erased the server's counts.
const (
	noDataLoss  = 0
	oneDataLoss = 1
)

// finish stops the load and checks the invariants that apply under every fault.
func (l *load) finish(dataLossCount int) {
	l.t.Helper()
	l.stop()
	l.assertMaxLatency(l.storeTimeout)
	for _, s := range l.streams {
		byKey := map[string][]outcome{}
		for _, o := range s.outcomes {
			byKey[o.key] = append(byKey[o.key], o)
			if !followsPolicy(o, s.policy) {
				l.t.Fatalf("%s: got %+v, %v; want a result that follows %v", o.key, o.Result, o.err, s.policy)
			}
		}
		for key, outcomes := range byKey {
			if err := checkKey(outcomes, s.policy, dataLossCount); err != nil {
				l.t.Fatalf("%s: %v", key, err)
			}
		}
	}
}

// finishWithoutFailures calls finish, and also requires that every call got a result from the store.
func (l *load) finishWithoutFailures() {
	l.t.Helper()
	l.finish(noDataLoss)
	for _, o := range l.outcomes() {
		if o.failed() {
			l.t.Fatalf("%s: got %+v, %v after %v; want a result from the store", o.key, o.Result, o.err, o.duration())
		}
	}
}

func (l *load) assertMaxLatency(d time.Duration) {
	l.t.Helper()
	var spans []span
	for _, o := range l.outcomes() {
		spans = append(spans, o.span)
	}
	l.monitor.assertMaxDuration(l.t, "a call", d, spans...)
}

func followsPolicy(o outcome, policy ratelimiter.StorageErrorPolicy) bool {
	switch {
	case !o.Degraded:
		return o.err == nil || errors.Is(o.err, ratelimiter.ErrOverloaded) && !o.Allowed
	case policy == failClosed:
		return errors.Is(o.err, ratelimiter.ErrStoreUnavailable) && !o.Allowed
	default:
		return o.err == nil && (o.Allowed || policy == fallback)
	}
}

// checkKey checks the upper and lower bounds on the number of admitted calls of one key.
func checkKey(outcomes []outcome, policy ratelimiter.StorageErrorPolicy, dataLossCount int) error {
	storeAdmitted, fallbackAdmitted := 0, 0
	for _, o := range outcomes {
		var startedCalls int64
		for _, other := range outcomes {
			if !other.start.After(o.end) {
				startedCalls++
			}
		}
		switch {
		case o.Count > startedCalls:
			return fmt.Errorf("the count was %d after %d calls", o.Count, startedCalls)
		case o.err == nil && !o.Allowed && startedCalls <= limit:
			return fmt.Errorf("denied after %d calls, with a limit of %d", startedCalls, limit)
		case o.Allowed && !o.Degraded:
			storeAdmitted++
		case o.Allowed && policy == fallback:
			fallbackAdmitted++
		}
	}
	switch {
	case storeAdmitted > limit*(1+dataLossCount) || fallbackAdmitted > limit:
		return fmt.Errorf("the store admitted %d and memory %d, with a limit of %d", storeAdmitted, fallbackAdmitted, limit)
	case !slices.ContainsFunc(outcomes, outcome.failed) && storeAdmitted < min(limit, len(outcomes)):
		return fmt.Errorf("only %d of %d calls were admitted, with a limit of %d", storeAdmitted, len(outcomes), limit)
	}
	return nil
}
