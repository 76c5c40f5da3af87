package model

import (
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
)

// generator makes the random choices of a trace, biased towards boundary values. Unless extreme is set, it keeps
// numbers small, so that limits, lockouts and refunds interact often.
type generator struct {
	*rand.Rand
	tb      testing.TB
	extreme bool
}

func newGenerator(tb testing.TB, seed uint64) generator {
	r := rand.New(rand.NewPCG(seed, 0))
	return generator{r, tb, r.IntN(5) < 2}
}

func pickRandom[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// drawOneIn returns true with probability 1/n.
func (g generator) drawOneIn(n int) bool { return g.IntN(n) == 0 }

// generateUpTo returns a value from 1 to maxValue: a boundary, a uniform value, or one of a random magnitude.
func (g generator) generateUpTo(maxValue int64) int64 {
	return max(1, pickRandom(g, 1, maxValue, maxValue-1, 1+g.Int64N(maxValue), 1+g.Int64N(maxValue), g.Int64N(maxValue)>>g.IntN(40)))
}

func (g generator) generateDuration() int64 {
	if g.extreme {
		return g.generateUpTo(maxDuration)
	}
	return pickRandom(g, 1+g.Int64N(8), 1+g.Int64N(100), second, 5*second)
}

func (g generator) generateLimit(maxValue int64) int64 {
	if g.extreme && g.drawOneIn(2) {
		return maxValue - g.Int64N(maxValue/2)
	} else if g.extreme {
		return g.generateUpTo(maxValue)
	}
	return 1 + g.Int64N(pickRandom[int64](g, 12, 12, 12, 60))
}

// randomizeLimits returns r with new limits and the same identity.
func (g generator) randomizeLimits(r algo.Rule) algo.Rule {
	r.Limit = g.generateLimit(algo.MaxLimit)
	if r.Algorithm == algo.SlidingLog {
		r.Limit = g.generateLimit(algo.MaxLogLimit)
	}
	r.Capacity, r.Lockout, r.MaxLockout = r.Limit, 0, 0
	if r.Algorithm == algo.TokenBucket && g.drawOneIn(2) {
		r.Capacity = g.generateLimit(algo.MaxLimit)
		if maxCapacity := floorDiv(multiply(r.Limit, maxDuration), r.Window); maxCapacity.Cmp(big.NewInt(r.Capacity)) < 0 {
			r.Capacity = maxCapacity.Int64()
		}
	}
	if g.drawOneIn(3) {
		r.Lockout = g.generateDuration()
		r.MaxLockout = min(r.Lockout*pickRandom[int64](g, 0, 0, 1, 3, 20), maxDuration)
	}
	if r.Algorithm == algo.Calendar {
		r.Schedule = g.generateSchedule(calendar.Period(r.Window))
	}
	return r
}

func (g generator) generateSchedule(period calendar.Period) *calendar.Schedule {
	zone := pickRandom(g, "", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu")
	anchor := pickRandom(g, time.Time{}, time.Date(2024, 1, 31, 2, 30, 0, 0, time.UTC))
	s, err := calendar.New(period, zone, anchor)
	if err != nil {
		g.tb.Fatalf("calendar.New(%v, %q): %v", period, zone, err)
	}
	return s
}

func (g generator) generateRule() algo.Rule {
	r := algo.Rule{Algorithm: algo.Algorithm(g.IntN(int(algo.Calendar) + 1)), Window: g.generateDuration()}
	if r.Algorithm == algo.Calendar {
		r.Window = 1 + g.Int64N(int64(calendar.Year))
	}
	return g.randomizeLimits(r)
}

func (g generator) generateConcurrencyPlan() *algo.RuleSet {
	limit := g.generateLimit(algo.MaxLogLimit)
	return &algo.RuleSet{Rules: []algo.Rule{{Algorithm: algo.Concurrency, Limit: limit, Capacity: limit, Lease: g.generateDuration()}}}
}

func (g generator) generatePlan() *algo.RuleSet {
	if g.drawOneIn(8) {
		return g.generateConcurrencyPlan()
	}
	return g.generateRules()
}

// generateNextPlan returns a plan that is usually similar to previous.
func (g generator) generateNextPlan(previous *algo.RuleSet) *algo.RuleSet {
	switch {
	case g.drawOneIn(6):
		return g.generatePlan()
	case previous.LimitsConcurrency():
		return g.generateConcurrencyPlan()
	}
	return g.generateRules(previous.Rules...)
}

// generateRules returns a valid rule set that keeps most of previous, often with new limits.
func (g generator) generateRules(previous ...algo.Rule) *algo.RuleSet {
	var rules []algo.Rule
	for _, r := range previous {
		if !g.drawOneIn(5) {
			rules = append(rules, pickRandom(g, r, g.randomizeLimits(r)))
		}
	}
	ruleCount := pickRandom(g, 1, 1, 1, 1, 2, 2, 3, 1+g.IntN(algo.MaxRules), algo.MaxRules)
	if len(previous) > 0 {
		ruleCount = min(len(previous)+g.IntN(3)/2, algo.MaxRules)
	}
	for len(rules) < ruleCount {
		r := g.generateRule()
		if !slices.ContainsFunc(rules, func(existing algo.Rule) bool {
			return existing.Algorithm == r.Algorithm && (existing.Window == r.Window || r.Algorithm == algo.SlidingLog)
		}) {
			rules = append(rules, r)
		}
	}
	g.Shuffle(len(rules), func(i, j int) { rules[i], rules[j] = rules[j], rules[i] })
	return &algo.RuleSet{Rules: rules}
}

// generateDelay returns a delay that is near a boundary of one of the rules, or within its window.
func (g generator) generateDelay(set *algo.RuleSet, now int64) int64 {
	r := pickRandom(g, set.Rules...)
	length := max(r.Window, r.Lease)
	remaining := length - now%length
	if r.Algorithm == algo.Calendar {
		start, end := r.Schedule.Bounds(now)
		length, remaining = end-start, end-now
	}
	boundary := pickRandom(g, length, remaining, remaining, length/r.Limit, r.Lockout, r.MaxLockout, 2*length) + g.Int64N(3) - 1
	return max(1, pickRandom(g, 1, boundary, g.generateUpTo(length), g.generateUpTo(length)/4, g.generateUpTo(length)/16))
}

func (g generator) generateCost(set *algo.RuleSet) int64 {
	return max(1, g.generateUpTo(set.Capacity())/pickRandom[int64](g, 1, 2, 5))
}
