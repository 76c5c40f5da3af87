package faultinjection_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

const (
	limit = 5
	// A stream makes every fourth call on one persistent key, and the other calls on a key that changes every
	// callsPerKey calls, so that keys reach their limits before, during and after a fault.
	callsPerKey         = 16
	persistentKeySuffix = "/persistent"
	callersPerStream    = 2
	callInterval        = 15 * time.Millisecond
)

// load calls Allow and a quota under each policy, and records every outcome.
type load struct {
	t            *testing.T
	storeTimeout time.Duration
	monitor      *stallMonitor
	streams      []*stream
	stop         func()
}

// stream is the sequence of calls of one kind (counter or quota) under one policy.
type stream struct {
	name   string
	policy ratelimiter.StorageErrorPolicy
	allow  func(key string) (ratelimiter.Result, error)
	calls  atomic.Int64

	mu       sync.Mutex
	outcomes []outcome
}

type outcome struct {
	span
	key string
	ratelimiter.Result
	err error
}

// failed reports whether the call got no result from the store.
func (o outcome) failed() bool { return o.err != nil || o.Degraded }

func (o outcome) hasPersistentKey() bool { return strings.HasSuffix(o.key, persistentKeySuffix) }

// startLoad starts a load whose keys have the prefix tag. A tag in braces puts all keys in one hash slot.
func startLoad(t *testing.T, rl *ratelimiter.RateLimiter, tag string) *load {
	t.Helper()
	l := &load{t: t, monitor: startStallMonitor(t), storeTimeout: time.Duration(*rl.Config().StoreTimeoutSec * float64(time.Second))}
	for _, policy := range policies {
		name := tag + policy.String()
		quota := newQuota(t, rl, name, limit, policy)
		l.streams = append(l.streams,
			&stream{name: name + "/counter", policy: policy, allow: func(key string) (ratelimiter.Result, error) {
				return rl.AllowWithPolicy(context.Background(), key, limit, window, policy)
			}},
			&stream{name: name + "/quota", policy: policy, allow: func(key string) (ratelimiter.Result, error) {
				return quota.Allow(context.Background(), key)
			}})
	}

	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	l.stop = func() { cancel(); callers.Wait() }
	t.Cleanup(l.stop)
	for _, s := range l.streams {
		for range callersPerStream {
			callers.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(callInterval) {
					s.call()
				}
			})
		}
	}
	return l
}

func (s *stream) call() {
	o := outcome{key: s.name + persistentKeySuffix}
	if n := s.calls.Add(1); n%4 != 0 {
		o.key = fmt.Sprint(s.name, "/", n/callsPerKey)
	}
	o.span = measure(func() { o.Result, o.err = s.allow(o.key) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes = append(s.outcomes, o)
}

// awaitConsecutive waits until, in each stream, the latest calls all started after now and satisfy matches. It
// requires enough calls to exhaust a key.
func (l *load) awaitConsecutive(description string, matches func(outcome) bool) {
	l.t.Helper()
	const requiredCount = 2 * callsPerKey
	now := time.Now()
	for _, s := range l.streams {
		testserver.WaitUntil(l.t, waitTimeout, s.name+": "+description, func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			return len(s.outcomes) >= requiredCount && !slices.ContainsFunc(s.outcomes[len(s.outcomes)-requiredCount:], func(o outcome) bool {
				return o.start.Before(now) || !matches(o)
			})
		})
	}
}

func (l *load) awaitStoreResults() {
	l.t.Helper()
	l.awaitConsecutive("the store replies", func(o outcome) bool { return !o.failed() })
}

// awaitOutage waits until the policies decide the calls, without waiting for the store.
func (l *load) awaitOutage() {
	l.t.Helper()
	l.awaitConsecutive("the policy decides without waiting for the store", func(o outcome) bool { return o.Degraded && o.duration() < l.storeTimeout/2 })
}

// awaitRecovery checks that calls stop failing within recoveryLimit of restoredAt, when the server became available.
func (l *load) awaitRecovery(restoredAt time.Time) {
	l.t.Helper()
	l.awaitStoreResults()
	recovery := span{restoredAt, restoredAt}
	for _, o := range l.outcomes() {
		if o.failed() && o.end.After(recovery.end) {
			recovery.end = o.end
		}
	}
	l.t.Logf("recovered in %v", recovery.duration().Round(time.Millisecond))
	l.monitor.assertMaxDuration(l.t, "recovery", recoveryLimit, recovery)
}

func (l *load) outcomes() (all []outcome) {
	for _, s := range l.streams {
		s.mu.Lock()
		all = append(all, s.outcomes...)
		s.mu.Unlock()
	}
	return all
}
