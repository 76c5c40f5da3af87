package calendar

import (
	"math"
	"strings"
	"testing"
	"time"
)

func TestBounds(t *testing.T) {
	const newYork, lordHowe = "America/New_York", "Australia/Lord_Howe"
	for _, c := range []struct {
		name                     string
		period                   Period
		zone, anchor, start, end string
	}{
		{"week starts on Monday", Week, "", "", "2024-12-30T00:00Z", "2025-01-06T00:00Z"},
		{"before 1970", Day, "", "", "1969-12-30T00:00Z", "1969-12-31T00:00Z"},
		{"23-hour day", Day, newYork, "", "2024-03-10T00:00-05:00", "2024-03-11T00:00-04:00"},
		{"25-hour day", Day, newYork, "", "2024-11-03T00:00-04:00", "2024-11-04T00:00-05:00"},
		{"no midnight", Day, "America/Sao_Paulo", "", "2018-11-04T01:00-02:00", "2018-11-05T00:00-02:00"},
		{"two midnights", Day, "America/Havana", "", "2024-11-03T00:00-04:00", "2024-11-04T00:00-05:00"},
		{"transition into the previous day", Day, "America/St_Johns", "", "2010-11-07T00:00-02:30", "2010-11-08T00:00-03:30"},
		{"before a skipped day", Day, "Pacific/Apia", "", "2011-12-29T00:00-10:00", "2011-12-31T00:00+14:00"},
		{"after a skipped day", Day, "Pacific/Apia", "", "2011-12-31T00:00+14:00", "2012-01-01T00:00+14:00"},
		{"repeated hour, first", Hour, newYork, "", "2024-11-03T01:00-04:00", "2024-11-03T01:00-05:00"},
		{"repeated hour, second", Hour, newYork, "", "2024-11-03T01:00-05:00", "2024-11-03T02:00-05:00"},
		{"across a skipped hour", Hour, newYork, "2020-01-01T00:30Z", "2024-03-10T01:30-05:00", "2024-03-10T03:30-04:00"},
		{"half-hour transition forward", Hour, lordHowe, "", "2024-10-06T02:30+11:00", "2024-10-06T03:00+11:00"},
		{"half-hour transition backward", Hour, lordHowe, "", "2024-04-07T01:00+11:00", "2024-04-07T02:00+10:30"},
		{"quarter-hour offset", Hour, "Asia/Kathmandu", "", "2024-01-01T09:00+05:45", "2024-01-01T10:00+05:45"},
		{"last day of a future leap year", Hour, newYork, "", "2040-12-31T12:00-05:00", "2040-12-31T13:00-05:00"},
		{"skipped anchor time", Day, newYork, "2020-01-01T02:30-05:00", "2024-03-10T03:00-04:00", "2024-03-11T02:30-04:00"},
		{"anchor on day 31", Month, "", "2020-01-31T09:00Z", "2023-02-28T09:00Z", "2023-03-31T09:00Z"},
		{"anchor on 29 February", Year, "", "2020-02-29T00:00Z", "2023-02-28T00:00Z", "2024-02-29T00:00Z"},
		{"future anchor", Month, "", "2999-05-15T00:00Z", "2024-01-15T00:00Z", "2024-02-15T00:00Z"},
		{"anchor converted to wall time", Month, newYork, "2024-01-01T00:00Z", "2024-06-30T19:00-04:00", "2024-07-31T19:00-04:00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			want := span{parseTime(t, c.start).UnixMilli(), parseTime(t, c.end).UnixMilli()}
			for _, now := range []int64{want.start, want.start + hour/3, want.end - 1} {
				start, end := mustNew(t, c.period, c.zone, parseTime(t, c.anchor)).Bounds(now)
				if (span{start, end}) != want {
					t.Errorf("Bounds(%v) = %v, %v; want %s, %s",
						time.UnixMilli(now).UTC(), time.UnixMilli(start).UTC(), time.UnixMilli(end).UTC(), c.start, c.end)
				}
			}
		})
	}
}

func TestString_EqualForEquivalentAnchors(t *testing.T) {
	for _, c := range []struct {
		period  Period
		zone    string
		anchors []string
		want    string
	}{
		{Hour, "Asia/Kolkata", []string{"", "2024-05-05T07:30Z"}, "hour from minute 00:00 in Asia/Kolkata"},
		{Day, "", []string{"", "2024-05-05T02:00+02:00"}, "day from 00:00:00 in UTC"},
		{Week, "UTC", []string{"", "2024-01-08T00:00Z"}, "week from Monday 00:00:00 in UTC"},
		{Month, "Europe/Paris", []string{"2024-01-31T08:30Z", "2031-07-31T07:30Z"}, "month from day 31 09:30:00 in Europe/Paris"},
		{Year, "", []string{"2020-02-29T00:00Z", "2024-02-29T00:00Z"}, "year from February 29 00:00:00 in UTC"},
	} {
		for _, anchor := range c.anchors {
			got := mustNew(t, c.period, c.zone, parseTime(t, anchor)).String()
			if got != c.want {
				t.Errorf("anchor %q: String() = %q, want %q", anchor, got, c.want)
			}
		}
	}
}

func TestNew_ErrorNamesInvalidArgument(t *testing.T) {
	for _, c := range []struct {
		period     Period
		zone, want string
	}{
		{0, "", "period: must be hour, day"},
		{Year + 1, "", "period: must be hour, day"},
		{Day, "Local", `zone: "Local" may differ between replicas`},
		{Day, "localtime", `zone: "localtime" may differ between replicas`},
		{Day, "Mars/Olympus", `zone: unknown time zone "Mars/Olympus"`},
		{Day, "Europe", `zone: unknown time zone "Europe"`},
		{Day, "Europe//Paris", `zone: unknown time zone "Europe//Paris"`},
	} {
		_, err := New(c.period, c.zone, time.Time{})
		if err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("New(%d, %q) = %v, want prefix %q", c.period, c.zone, err, c.want)
		}
	}
}

func TestNew_RejectsAnchorYearOutOfRange(t *testing.T) {
	const millis = 1_735_689_600_000
	for _, anchor := range []time.Time{time.Unix(millis, 0), time.UnixMilli(math.MaxInt64), time.UnixMilli(math.MinInt64)} {
		_, err := New(Day, "", anchor)
		if err == nil || !strings.HasPrefix(err.Error(), "anchor: the year must be") {
			t.Errorf("anchor year %d: got %v, want a year range error", anchor.Year(), err)
		}
	}
}

func TestBounds_NoAllocationsWithinCachedPeriod(t *testing.T) {
	s := mustNew(t, Month, "Europe/Paris", time.Time{})
	now := parseTime(t, "2024-05-05T00:00Z").UnixMilli()
	allocations := testing.AllocsPerRun(100, func() {
		now += hour
		s.Bounds(now)
	})
	if allocations != 0 {
		t.Fatalf("got %v allocations per call, want 0", allocations)
	}
}

func BenchmarkBounds(b *testing.B) {
	s, now := mustNew(b, Month, "Europe/Paris", time.Time{}), time.Now().UnixMilli()
	for b.Loop() {
		s.Bounds(now)
	}
}

func BenchmarkNewAndFirstBounds(b *testing.B) {
	now := time.Now().UnixMilli()
	for b.Loop() {
		s, _ := New(Month, "Europe/Paris", time.Time{})
		s.Bounds(now)
	}
}
