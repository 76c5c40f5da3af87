// Package algo implements the rate limiting algorithms as pure functions of state and time, shared by every store.
// Times and durations are integer milliseconds.
//
// The in-memory store and user-provided stores run these functions directly on their state. The Lua scripts
// reimplement only the state transition and return the previous state; replaying these functions on that state
// produces each caller's result.
package algo

import (
	"slices"

	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// Bounds that keep every intermediate value exact in Lua's doubles and within
// the 48-bit fields of the stored format.
const (
	MaxRules    = 8
	MaxLimit    = 1_000_000_000_000
	MaxLogLimit = 1_000 // also the maximum number of permits
	MaxDuration = 366 * 24 * 60 * 60 * 1000
	// MaxUsed is the value at which usage saturates when a key is in debt.
	MaxUsed = 100 * MaxLimit
	// MaxID is the maximum random ID of a permit holder or a waiter.
	MaxID = 1<<48 - 1
)

// Algorithm is a rule's counting method. Its values are part of the stored format.
type Algorithm uint8

// The algorithms.
const (
	FixedWindow Algorithm = iota
	SlidingWindow
	SlidingLog
	TokenBucket
	Calendar
	Concurrency
)

// hasEntries reports whether the algorithm stores entries in Usage.Log.
func (a Algorithm) hasEntries() bool { return a == SlidingLog || a == Concurrency }

// Rule is one validated limit. Algorithm and Window identify its usage.
type Rule struct {
	Algorithm Algorithm
	// Window is a duration, except for Calendar (a calendar.Period) and Concurrency (0). Usage therefore survives a
	// change of zone, anchor or Lease.
	Window     int64
	Limit      int64
	Capacity   int64 // maximum usage: the burst of a token bucket, otherwise Limit
	Lockout    int64
	MaxLockout int64              // 0 disables lockout backoff
	Lease      int64              // Concurrency: lifetime of a permit that is not renewed
	Schedule   *calendar.Schedule // Calendar
}

func (r *Rule) matches(u *Usage) bool { return r.Algorithm == u.Algorithm && r.Window == u.Window }

// RuleSet is a list of rules, all of which must allow a call. It is immutable.
type RuleSet struct {
	Rules []Rule
}

// Capacity returns the highest cost that can be allowed.
func (s *RuleSet) Capacity() int64 {
	c := int64(MaxLimit)
	for i := range s.Rules {
		c = min(c, s.Rules[i].Capacity)
	}
	return c
}

// Divided returns a copy of s with each limit and capacity divided by divisor, with a minimum of 1. If divisor <= 1,
// it returns s.
func (s *RuleSet) Divided(divisor int64) *RuleSet {
	if divisor <= 1 {
		return s
	}
	rules := slices.Clone(s.Rules)
	for i := range rules {
		rules[i].Limit, rules[i].Capacity = max(rules[i].Limit/divisor, 1), max(rules[i].Capacity/divisor, 1)
	}
	return &RuleSet{Rules: rules}
}

// Prefetchable reports whether units can be consumed before they are used without affecting lockouts, log entries or
// permits.
func (s *RuleSet) Prefetchable() bool {
	return !slices.ContainsFunc(s.Rules, func(r Rule) bool { return r.Lockout > 0 || r.Algorithm.hasEntries() })
}

// LimitsConcurrency reports whether s has a Concurrency rule, which is then its only rule.
func (s *RuleSet) LimitsConcurrency() bool { return s.Rules[0].Algorithm == Concurrency }

// LongestLockout returns the maximum lockout length of any rule, or 0.
func (s *RuleSet) LongestLockout() (longest int64) {
	for i := range s.Rules {
		longest = max(longest, s.Rules[i].Lockout, s.Rules[i].MaxLockout)
	}
	return longest
}

// LockoutRuleIndex returns the index of the rule that enforces l, or -1 if s has no such rule or its lockout is
// disabled.
func (s *RuleSet) LockoutRuleIndex(l *Lockout) int {
	return slices.IndexFunc(s.Rules, func(r Rule) bool {
		return r.Algorithm == l.Algorithm && r.Window == l.Window && r.Lockout > 0
	})
}

// Equal reports whether s and other, either of which may be nil, contain equal rules. It compares by value.
func (s *RuleSet) Equal(other *RuleSet) bool {
	return s == other || s != nil && other != nil && slices.EqualFunc(s.Rules, other.Rules, equalRules)
}

func equalRules(a, b Rule) bool {
	if a.Schedule != nil && b.Schedule != nil && a.Schedule.String() == b.Schedule.String() {
		b.Schedule = a.Schedule
	}
	return a == b
}
