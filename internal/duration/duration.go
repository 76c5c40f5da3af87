// Package duration parses the durations in config files, environment variables, flags and URLs, and converts between
// Duration and milliseconds.
package duration

import (
	"errors"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Expected describes the input that Parse accepts, for help text and error messages.
const Expected = `a duration with a unit, such as "30s", "15m", "24h" or "7d"`

// maxInputLength bounds the cost of parsing. It is far longer than any realistic input.
const maxInputLength = 128

var (
	errSyntax        = errors.New("expected " + Expected)
	errOutOfRange    = errors.New("expected a duration of at most 292 years")
	errAmbiguousUnit = errors.New(`"M" could mean minutes or months: write "m" for minutes, as in "15m", ` +
		`or for a limit each month, use the calendar algorithm`)
	errCalendarUnit = errors.New(`months and years vary in length: give days, such as "30d", ` +
		`or for a limit each month or year, use the calendar algorithm with a period`)
)

// termPattern matches one number and its unit at the start of the remaining input.
var termPattern = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)[\s\p{Zs}]*(\pL+)[\s\p{Zs}]*`)

var unitNames = map[time.Duration][]string{
	time.Nanosecond:    {"ns"},
	time.Microsecond:   {"us", "µs", "μs"}, // U+00B5 (micro sign) and U+03BC (Greek mu)
	time.Millisecond:   {"ms", "msec", "millisecond", "milliseconds"},
	time.Second:        {"s", "sec", "secs", "second", "seconds"},
	time.Minute:        {"m", "min", "mins", "minute", "minutes"},
	time.Hour:          {"h", "hr", "hrs", "hour", "hours"},
	24 * time.Hour:     {"d", "day", "days"},
	7 * 24 * time.Hour: {"w", "wk", "wks", "week", "weeks"},
}

var calendarUnits = []string{"mo", "mos", "mon", "mth", "month", "months", "y", "yr", "yrs", "year", "years"}

// Parse accepts everything that [time.ParseDuration] does, plus days of 24 hours and weeks of 7 days: "1d12h", "1.5d",
// "2w". A unit may be uppercase or spelled out, and surrounded by spaces: "1 hour 30 min". Errors never include text.
func Parse(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	rest, negative := strings.CutPrefix(text, "-")
	if !negative {
		rest = strings.TrimPrefix(rest, "+")
	}
	if rest == "0" {
		return 0, nil
	}
	if rest == "" || len(rest) > maxInputLength {
		return 0, errSyntax
	}

	var total big.Rat // exact arithmetic, so that fractions and large numbers are not rounded
	for rest != "" {
		match := termPattern.FindStringSubmatch(rest)
		if match == nil {
			return 0, errSyntax
		}
		unit, err := parseUnit(match[2])
		if err != nil {
			return 0, err
		}
		count, _ := new(big.Rat).SetString(match[1]) // termPattern matches only decimal numbers
		total.Add(&total, count.Mul(count, big.NewRat(int64(unit), 1)))
		rest = rest[len(match[0]):]
	}
	if negative {
		total.Neg(&total)
	}
	nanoseconds := new(big.Int).Quo(total.Num(), total.Denom())
	if !nanoseconds.IsInt64() {
		return 0, errOutOfRange
	}
	return time.Duration(nanoseconds.Int64()), nil
}

func parseUnit(name string) (time.Duration, error) {
	if name == "M" {
		return 0, errAmbiguousUnit
	}
	name = strings.ToLower(name)
	for unit, names := range unitNames {
		if slices.Contains(names, name) {
			return unit, nil
		}
	}
	if slices.Contains(calendarUnits, name) {
		return 0, errCalendarUnit
	}
	return 0, errSyntax
}
