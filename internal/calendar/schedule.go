// Package calendar divides time into the hours, days, weeks, months or years of a time zone. The periods are
// contiguous and never overlap, across every transition of the zone's UTC offset.
//
// A day, week, month or year starts when the wall clock first reaches its start time. If a transition skips that time,
// the period starts at the transition; if the time occurs twice, at the first occurrence. So a day may last 23 or 25
// hours, and a day that the zone skips has no period.
//
// An hour starts whenever the wall clock shows its start minute, so a repeated hour is two periods and a transition of
// whole hours has no effect. A transition of half an hour makes one period 30 or 90 minutes long.
package calendar

import (
	"fmt"
	"sync/atomic"
	"time"
)

// Period is the length of a schedule's periods.
type Period uint8

// The periods. The zero value is invalid.
const (
	Hour Period = iota + 1
	Day
	Week
	Month
	Year
)

// Times are in milliseconds. An instant is a Unix time. A wall time is a local time of the zone, represented as if the
// zone were UTC.
const (
	hour = int64(time.Hour / time.Millisecond)
	day  = 24 * hour
	week = 7 * day
)

// Schedule is a series of periods in one zone. It is safe for concurrent use.
type Schedule struct {
	period Period
	zone   *time.Location
	anchor time.Time // wall time at which period 0 starts, represented in UTC
	cached atomic.Pointer[span]
}

type span struct{ start, end int64 }

// New returns the schedule in which a period starts at the wall time that anchor has in zone.
//
// zone is an IANA name, or "" for UTC. anchor may be in the future; the zero time means midnight on Monday, 1 January.
// In a month that lacks the anchor's day, the period starts on the last day. An error message starts with the name of
// the invalid argument.
func New(period Period, zone string, anchor time.Time) (*Schedule, error) {
	if period < Hour || period > Year {
		return nil, fmt.Errorf("period: must be hour, day, week, month or year, got %d", period)
	}
	location, err := lookupZone(zone)
	if err != nil {
		return nil, fmt.Errorf("zone: %w", err)
	}
	// A later year is a caller error, such as milliseconds passed to time.Unix, and the largest would overflow int64.
	if year := anchor.Year(); year < 0 || year > 9999 {
		return nil, fmt.Errorf("anchor: the year must be from 0 to 9999, got %d", year)
	}
	s := &Schedule{period: period, zone: location}
	// The zero time is already midnight on Monday, 1 January.
	if !anchor.IsZero() {
		s.anchor = s.wallTime(anchor.UnixMilli())
	}
	return s, nil
}

// Bounds returns the period that contains now, in Unix milliseconds: start <= now < end. It caches the last period
// returned, so further calls within that period compute and allocate nothing.
func (s *Schedule) Bounds(now int64) (start, end int64) {
	cached := s.cached.Load()
	if cached != nil && cached.start <= now && now < cached.end {
		return cached.start, cached.end
	}
	if s.period == Hour {
		start, end = s.hourBounds(now)
	} else {
		start, end = s.dateBounds(now)
	}
	s.cached.Store(&span{start, end})
	return start, end
}

// String describes the schedule, for example "month from day 31 09:30:00 in Europe/Paris". It includes only the anchor
// fields that affect the periods, so equivalent schedules in one zone have equal strings.
func (s *Schedule) String() string {
	return s.anchor.Format(layouts[s.period]) + " in " + s.zone.String()
}

var layouts = [...]string{
	Hour:  "hour from minute 04:05.999",
	Day:   "day from 15:04:05.999",
	Week:  "week from Monday 15:04:05.999",
	Month: "month from day 2 15:04:05.999",
	Year:  "year from January 2 15:04:05.999",
}
