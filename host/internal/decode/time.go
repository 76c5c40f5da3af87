package decode

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"time"
)

const expectedTime = `a date and time with an offset, such as "2026-01-15T00:00:00Z" or "2026-01-15T09:00:00+01:00"`

var (
	timeType = reflect.TypeFor[time.Time]()
	// timestampPattern matches RFC 3339, and the less strict forms that YAML, SQL and the date command write.
	timestampPattern = regexp.MustCompile(`(?i)^(\d{4})-(\d\d?)-(\d\d?)` +
		`(?:(?:T| +)(\d\d?):(\d\d)(?::(\d\d)(\.\d{1,30})?)?` +
		` *(Z|UTC|([-+])(\d\d?)(?::?(\d\d))?)?)?$`)
)

// normalizeTimestamp returns text in the strict RFC 3339 form that a time.Time unmarshals. It never assumes a time
// zone.
func normalizeTimestamp(text string) (string, error) {
	m := timestampPattern.FindStringSubmatch(text)
	if m == nil {
		return "", errors.New("expected " + expectedTime)
	}
	year, month, day, hour, minute, second, fraction := m[1], m[2], m[3], m[4], m[5], m[6], m[7]
	zone, sign, zoneHours, zoneMinutes := m[8], m[9], m[10], m[11]

	strict := fmt.Sprintf("%s-%02s-%02sT%02s:%02s:%02s%s", year, month, day, hour, minute, second, fraction)
	if zone == "" {
		missing := "the time has no offset"
		if hour == "" {
			missing = "the date has no time and offset"
		}
		return "", fmt.Errorf(`%s: write "%sZ" for UTC, or end it with your zone's offset, as in "%[2]s+01:00"`, missing, strict)
	}
	offset := ""
	if sign != "" {
		offset = fmt.Sprintf("%s%02s:%02s", sign, zoneHours, zoneMinutes)
	}
	strict += cmp.Or(offset, "Z")
	if _, err := time.Parse(time.RFC3339, strict); err != nil {
		return "", fmt.Errorf("there is no such date, time or offset as %s; the order is year, month, day", strict)
	}
	return strict, nil
}
