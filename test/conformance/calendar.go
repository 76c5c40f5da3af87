package conformance

import (
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

const day = 24 * time.Hour

func newOncePerPeriodRule(period ratelimiter.Period, zone string) ratelimiter.Rule {
	return ratelimiter.Rule{Algorithm: ratelimiter.Calendar, Limit: 1, Period: period, Zone: zone}
}

// advanceToNewYear advances the store's clock to the next 1 January in UTC, and returns that time. With a shared
// store, the replicas' clocks do not advance, so they are then off by up to a year.
func (f *fixture) advanceToNewYear(t *testing.T) time.Time {
	remaining := inspectFirstRule(t, limitertest.NewQuota(t, f.rl, "year", newOncePerPeriodRule(ratelimiter.Year, "")), "k").ResetIn
	// The store's clock started within days of the local clock.
	year := time.Now().Add(remaining + 180*day).Year()
	f.advanceClock(remaining)
	return time.Date(year, time.January, 1, 0, 0, 0, 0, time.UTC)
}

// calendarCases need a fake clock that starts at a whole hour.
var calendarCases = caseTable{
	"Calendar month ends on the first day of the next month": func(t *testing.T, f *fixture) {
		f.advanceToNewYear(t)
		q := limitertest.NewQuota(t, f.rl, "q", newOncePerPeriodRule(ratelimiter.Month, ""))
		f.advanceClock(30 * day)
		f.assertResult(t, assert.For(t).Must(q.Allow(t.Context(), "k")), ratelimiter.Result{Allowed: true, Count: 1, Limit: 1, ResetIn: day, Quota: "q"})
		assert.Equal(t, "ResetIn", inspectFirstRule(t, q, "k").ResetIn, day)
		assert.Equal(t, "ResetIn of an unused key", inspectFirstRule(t, q, "unused").ResetIn, day)
		f.assertRetryAfter(t, q, day)
	},
	"Calendar week starts on Monday, and hour on the zone's hour": func(t *testing.T, f *fixture) {
		now := f.advanceToNewYear(t)
		week := limitertest.NewQuota(t, f.rl, "week", newOncePerPeriodRule(ratelimiter.Week, ""))
		assert.Equal(t, "weekday", now.Add(inspectFirstRule(t, week, "k").ResetIn).Weekday(), time.Monday)
		hour := limitertest.NewQuota(t, f.rl, "hour", newOncePerPeriodRule(ratelimiter.Hour, "Asia/Kathmandu"))
		limitertest.AssertDecisions(t, hour.Allow, "k", "+")
		f.assertRetryAfter(t, hour, 15*time.Minute)
	},
	"Calendar day has 23 or 25 hours at a daylight saving transition": func(t *testing.T, f *fixture) {
		now := f.advanceToNewYear(t).In(assert.For(t).Must(time.LoadLocation("Europe/Berlin")))
		q := limitertest.NewQuota(t, f.rl, "q", newOncePerPeriodRule(ratelimiter.Day, "Europe/Berlin"))
		for _, length := range []time.Duration{23 * time.Hour, 25 * time.Hour} {
			_, transition := now.ZoneBounds()
			midnight := time.Date(transition.Year(), transition.Month(), transition.Day(), 0, 0, 0, 0, now.Location())
			f.advanceClock(midnight.Sub(now))
			limitertest.AssertDecisions(t, q.Allow, "k", "+")
			f.assertRetryAfter(t, q, length)
			now = midnight.Add(length)
		}
	},
	"Calendar anchor on the 31st is clamped to the last day of a shorter month": func(t *testing.T, f *fixture) {
		now := f.advanceToNewYear(t)
		rule := newOncePerPeriodRule(ratelimiter.Month, "")
		rule.Anchor = time.Date(2019, time.August, 31, 9, 30, 0, 0, time.UTC)
		q := limitertest.NewQuota(t, f.rl, "q", rule)
		limitertest.AssertDecisions(t, q.Allow, "k", "+")
		for month := time.January; month <= time.April; month++ {
			lastDay := time.Date(now.Year(), month+1, 0, 9, 30, 0, 0, time.UTC)
			f.assertRetryAfter(t, q, lastDay.Sub(now))
			now = lastDay
		}
	},
	"Calendar zone change takes effect when the period ends": func(t *testing.T, f *fixture) {
		f.advanceToNewYear(t)
		utc := limitertest.NewQuota(t, f.rl, "q", newOncePerPeriodRule(ratelimiter.Day, ""))
		limitertest.AssertDecisions(t, utc.Allow, "k", "+")
		tokyo := assert.For(t).Must(utc.With(newOncePerPeriodRule(ratelimiter.Day, "Asia/Tokyo")))
		f.assertRetryAfter(t, tokyo, day)
		f.assertRetryAfter(t, tokyo, 15*time.Hour)
	},
	"Calendar uses the store's date on a replica's first call, with several charges": func(t *testing.T, f *fixture) {
		f.advanceToNewYear(t)
		q := f.newQuotas("q", newOncePerPeriodRule(ratelimiter.Day, ""))
		f.advanceClock(9*day + time.Hour)
		r := assert.For(t).Must(ratelimiter.Reserve(t.Context(),
			ratelimiter.Charge{Quota: q[1], Key: "k", N: 1}, ratelimiter.Charge{Quota: q[1], Key: "other", N: 1}))
		f.assertResult(t, r.Result, ratelimiter.Result{Allowed: true, Count: 1, Limit: 1, ResetIn: 23 * time.Hour, Quota: "q"})
		f.assertRetryAfter(t, q[0], 23*time.Hour)
	},
	"Calendar refund and debt apply only to their own period": func(t *testing.T, f *fixture) {
		f.advanceToNewYear(t)
		q := limitertest.NewQuota(t, f.rl, "q", newOncePerPeriodRule(ratelimiter.Day, ""))
		yesterday := limitertest.Reserve(t, q, "k", 1)
		assert.ErrorIs(t, q.Adjust(t.Context(), "k", 50), nil)
		f.assertRetryAfter(t, q, day)
		assert.ErrorIs(t, yesterday.Cancel(t.Context()), nil)
		limitertest.AssertDecisions(t, q.Allow, "k", "-")
	},
	"Inspect reports ResetIn for each rule": func(t *testing.T, f *fixture) {
		q := limitertest.NewQuota(t, f.rl, "q",
			ratelimiter.Rule{Limit: 10, Window: time.Minute}, tenPerMinuteBucket,
			ratelimiter.Rule{Algorithm: ratelimiter.SlidingLog, Limit: 10, Window: time.Minute}, newOncePerPeriodRule(ratelimiter.Hour, ""))
		limitertest.AssertDecisions(t, q.Allow, "k", "+")
		f.advanceClock(time.Second)
		for i, want := range []time.Duration{59 * time.Second, 5 * time.Second, 59 * time.Second, time.Hour - time.Second} {
			usage := assert.For(t).Must(q.Inspect(t.Context(), "k")).Rules[i]
			assert.Equal(t, usage.Rule.Algorithm.String(), usage.ResetIn, want)
		}
	},
}
