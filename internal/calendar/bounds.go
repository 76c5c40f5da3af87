package calendar

import "time"

// dateBounds returns the day, week, month or year that contains now.
func (s *Schedule) dateBounds(now int64) (start, end int64) {
	n := s.estimatePeriodIndex(s.wallTime(now))
	start, end = s.periodStart(n), s.periodStart(n+1)
	for now < start {
		n--
		start, end = s.periodStart(n), start
	}
	for now >= end {
		n++
		start, end = end, s.periodStart(n+1)
	}
	return start, end
}

// estimatePeriodIndex returns the index of the period that contains wall, or of an adjacent period. Period 0 starts at
// the anchor.
func (s *Schedule) estimatePeriodIndex(wall time.Time) int64 {
	years := int64(wall.Year() - s.anchor.Year())
	elapsed := wall.UnixMilli() - s.anchor.UnixMilli()
	switch s.period {
	case Year:
		return years
	case Month:
		return 12*years + int64(wall.Month()-s.anchor.Month())
	case Week:
		return elapsed / week
	default:
		return elapsed / day
	}
}

// periodStart returns the instant at which period n starts.
func (s *Schedule) periodStart(n int64) int64 {
	switch s.period {
	case Year:
		return s.firstInstantAtOrAfter(addMonths(s.anchor, 12*int(n)))
	case Month:
		return s.firstInstantAtOrAfter(addMonths(s.anchor, int(n)))
	case Week:
		return s.firstInstantAtOrAfter(s.anchor.UnixMilli() + n*week)
	default:
		return s.firstInstantAtOrAfter(s.anchor.UnixMilli() + n*day)
	}
}

// addMonths adds months to a wall time. If the resulting month has no such day, it clamps to the last day.
func addMonths(wall time.Time, months int) int64 {
	shifted := wall.AddDate(0, months, 0)
	if shifted.Day() != wall.Day() {
		// AddDate overflowed into the next month, for example from 31 February to 3 March.
		shifted = shifted.AddDate(0, 0, -shifted.Day())
	}
	return shifted.UnixMilli()
}

// firstInstantAtOrAfter returns the first instant whose wall time is >= wall. time.Date is unsuitable: for a skipped
// or repeated wall time, it may return an instant on either side of the transition.
func (s *Schedule) firstInstantAtOrAfter(wall int64) int64 {
	from := wall - day // every UTC offset is less than one day
	for {
		offset, until := s.offsetAt(from)
		instant := max(from, wall-offset)
		if instant < until {
			return instant
		}
		from = until
	}
}

// hourBounds returns the hourly period that contains now.
func (s *Schedule) hourBounds(now int64) (start, end int64) {
	end = s.nextHourStart(now - 2*hour) // every hourly period is shorter than 2 hours
	for end <= now {
		start, end = end, s.nextHourStart(end)
	}
	return start, end
}

// nextHourStart returns the first instant after from at which an hourly period starts.
func (s *Schedule) nextHourStart(from int64) int64 {
	for {
		offset, until := s.offsetAt(from)
		nextStart := from + hour - s.offsetInHour(from+offset)
		if nextStart < until {
			return nextStart
		}
		newOffset, _ := s.offsetAt(until)
		shift := (newOffset - offset) % hour
		skipsStart := nextStart < until+shift
		if skipsStart || s.offsetInHour(until+newOffset) == 0 {
			return until
		}
		from = until
	}
}

// offsetInHour returns the wall time elapsed since the last occurrence of the anchor's minute.
func (s *Schedule) offsetInHour(wall int64) int64 {
	return ((wall-s.anchor.UnixMilli())%hour + hour) % hour
}

// wallTime returns the zone's wall time at instant.
func (s *Schedule) wallTime(instant int64) time.Time {
	offset, _ := s.offsetAt(instant)
	return time.UnixMilli(instant + offset).UTC()
}

// offsetAt returns the zone's UTC offset at instant, and a later instant before which the offset does not change.
func (s *Schedule) offsetAt(instant int64) (offset, until int64) {
	local := time.UnixMilli(instant).In(s.zone)
	_, seconds := local.Zone()
	_, end := local.ZoneBounds()
	if !end.After(local) {
		// Either the zone has no later transition, or this is the last day of a leap year, on which ZoneBounds can
		// return an end in the past.
		end = local.Add(24 * time.Hour)
	}
	return int64(seconds) * 1000, end.UnixMilli()
}
