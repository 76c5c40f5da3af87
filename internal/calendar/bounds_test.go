//go:build !race

// These tests are single-threaded, and the race detector would make them ten times slower.

package calendar

import (
	"archive/zip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// listZones returns the names in Go's time zone database, excluding aliases.
func listZones(t *testing.T) []string {
	t.Helper()
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	database, err := zip.OpenReader(filepath.Join(strings.TrimSpace(string(root)), "lib", "time", "zoneinfo.zip"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = database.Close() }()
	var names []string
	seen := map[uint32]bool{}
	for _, file := range database.File {
		if !seen[file.CRC32] {
			names = append(names, file.Name)
		}
		seen[file.CRC32] = true
	}
	if len(names) < 300 {
		t.Fatalf("got %d zones, want at least 300", len(names))
	}
	return names
}

// scanPeriodStarts is a reference implementation that finds period starts by sampling the wall clock, and shares no
// arithmetic with Schedule. It skips a day with no offset transition in one step. On other days it samples every
// minute, and also returns their hourly periods.
func scanPeriodStarts(from, to time.Time) (starts map[Period][]int64, hours []span) {
	starts = map[Period][]int64{}
	for today := from; today.Before(to); {
		tomorrow := today.Add(24 * time.Hour)
		_, offset := today.Zone()
		_, nextOffset := tomorrow.Zone()
		if offset != nextOffset || today.Hour() != 0 {
			var dayHours []span
			tomorrow, dayHours = scanDay(today)
			hours = append(hours, dayHours...)
		}
		_, thisWeek := today.ISOWeek()
		_, nextWeek := tomorrow.ISOWeek()
		startsPeriod := [...]bool{
			Day: true, Week: nextWeek != thisWeek, Month: tomorrow.Month() != today.Month(), Year: tomorrow.Year() != today.Year(),
		}
		for period := Day; period <= Year; period++ {
			if startsPeriod[period] {
				starts[period] = append(starts[period], tomorrow.UnixMilli())
			}
		}
		today = tomorrow
	}
	return starts, hours
}

// scanDay advances one minute at a time from the start of a day until the wall clock shows a later date.
func scanDay(today time.Time) (tomorrow time.Time, hours []span) {
	dateOrdinal := func(t time.Time) int { return t.Year()*1000 + t.YearDay() }
	now, hourStart := today, today
	for dateOrdinal(now) <= dateOrdinal(today) {
		before := now
		now = now.Add(time.Minute)
		_, offsetBefore := before.Zone()
		_, offset := now.Zone()
		skippedHourStart := offset > offsetBefore && now.Minute() < before.Minute()
		if now.Minute() == 0 || skippedHourStart {
			hours = append(hours, span{hourStart.UnixMilli(), now.UnixMilli()})
			hourStart = now
		}
	}
	return now, hours
}

// The ten years include days with no midnight, days with two, half-hour transitions, and a day that Samoa skipped.
func TestAtScale_BoundsMatchWallClockInEveryZone(t *testing.T) {
	if testing.Short() {
		t.Skip("this test takes seconds")
	}
	for _, name := range listZones(t) {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		starts, hours := scanPeriodStarts(time.Date(2010, 1, 15, 0, 0, 0, 0, zone), time.Date(2020, 1, 15, 0, 0, 0, 0, zone))
		want := map[Period][]span{Hour: hours}
		for period, instants := range starts {
			for i, end := range instants[1:] {
				want[period] = append(want[period], span{instants[i], end})
			}
		}
		for period, spans := range want {
			// Two schedules, so that neither result comes from the cache.
			atStart, atEnd := mustNew(t, period, name, time.Time{}), mustNew(t, period, name, time.Time{})
			for _, s := range spans {
				assertBounds(t, atStart, s.start, s)
				assertBounds(t, atEnd, s.end-1, s)
			}
		}
	}
}

func assertBounds(t *testing.T, s *Schedule, now int64, want span) {
	start, end := s.Bounds(now)
	if (span{start, end}) != want {
		t.Helper() // only on failure, because the test makes millions of calls
		toLocal := func(instant int64) time.Time { return time.UnixMilli(instant).In(s.zone) }
		t.Fatalf("%v at %v:\n got %v to %v\nwant %v to %v", s, toLocal(now), toLocal(start), toLocal(end), toLocal(want.start), toLocal(want.end))
	}
}
