package ratelimiter

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
	"github.com/ratelimiter/ratelimiter/internal/calendar"
	"github.com/ratelimiter/ratelimiter/internal/duration"
)

// Algorithm selects how a [Rule] counts usage.
type Algorithm uint8

const (
	// FixedWindow allows Limit units in a window that starts at the key's first call.
	FixedWindow = Algorithm(algo.FixedWindow)
	// SlidingWindow counts in windows aligned to the Unix epoch, and adds the previous window's count, weighted by its
	// overlap with a sliding window.
	SlidingWindow = Algorithm(algo.SlidingWindow)
	// SlidingLog allows at most Limit units in any interval of length Window, with no approximation.
	SlidingLog = Algorithm(algo.SlidingLog)
	// TokenBucket has a capacity of Burst tokens, and refills at a constant rate of Limit tokens per Window.
	TokenBucket = Algorithm(algo.TokenBucket)
	// Calendar allows Limit units in each calendar Period, such as a month, in the time zone Zone.
	Calendar = Algorithm(algo.Calendar)
	// Concurrency has Limit permits, which [Reserve] acquires and settling releases. Window is the lease duration: how
	// long the permits of a crashed holder stay held. A Concurrency rule must be its quota's only rule.
	Concurrency = Algorithm(algo.Concurrency)
)

var algorithmNames = enum{"fixed_window", "sliding_window", "sliding_log", "token_bucket", "calendar", "concurrency"}

func (a Algorithm) String() string { return algorithmNames.format(uint8(a)) }

// MarshalText returns the algorithm's name in a config file.
func (a Algorithm) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText parses fixed_window, sliding_window, sliding_log, token_bucket, calendar or concurrency.
func (a *Algorithm) UnmarshalText(text []byte) error {
	return parseEnum(algorithmNames, string(text), a)
}

// Period is the length of a [Calendar] rule's periods. The zero value means no period.
type Period uint8

// The periods.
const (
	Hour  = Period(calendar.Hour)
	Day   = Period(calendar.Day)
	Week  = Period(calendar.Week)
	Month = Period(calendar.Month)
	Year  = Period(calendar.Year)
)

var periodNames = enum{1: "hour", "day", "week", "month", "year"}

func (p Period) String() string { return periodNames.format(uint8(p)) }

// MarshalText returns the period's name in a config file.
func (p Period) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText parses hour, day, week, month or year.
func (p *Period) UnmarshalText(text []byte) error { return parseEnum(periodNames, string(text), p) }

// Rule is one limit of a quota. Usage is tracked per Algorithm and Window or Period, so it is preserved when the other
// fields or a key's plan change.
type Rule struct {
	Algorithm Algorithm `json:"algorithm"`
	// Limit is from 1 to 10^12, or to 1,000 for SlidingLog and Concurrency.
	Limit int64 `json:"limit"`
	// Window is from 1 ms to 366 days. That maximum also applies to lockouts, and to a token bucket's refill time.
	Window time.Duration `json:"window,omitzero"`
	// Burst is a TokenBucket's capacity. 0 means Limit.
	Burst int64 `json:"burst,omitzero"`
	// Lockout, unless 0, bans a key for at least this long after a denial by this rule.
	Lockout time.Duration `json:"lockout,omitzero"`
	// MaxLockout, unless 0, enables exponential backoff: each lockout is twice as long as the previous one, up to
	// MaxLockout. The duration returns to Lockout after a Reset, or once MaxLockout has elapsed since the last lockout
	// ended.
	MaxLockout time.Duration `json:"max_lockout,omitzero"`

	// Period replaces Window in a Calendar rule.
	Period Period `json:"period,omitzero"`
	// Zone is the IANA name of a Calendar rule's time zone. "" is UTC.
	Zone string `json:"zone,omitzero"`
	// Anchor is any instant at which a period starts, interpreted in the time zone Zone. The zero time means midnight,
	// Monday, the 1st of the month and January.
	Anchor time.Time `json:"anchor,omitzero"`
}

// compile validates r, and converts it to the form that package algo uses.
func (r Rule) compile() (algo.Rule, error) {
	if err := cmp.Or(r.checkLimit(), r.checkWindowOrPeriod(), r.checkLockout()); err != nil {
		return algo.Rule{}, err
	}
	if err := r.checkBurst(); err != nil {
		return algo.Rule{}, err
	}
	compiled := algo.Rule{
		Algorithm: algo.Algorithm(r.Algorithm), Limit: r.Limit, Capacity: cmp.Or(r.Burst, r.Limit),
		Lockout: duration.CeilMillis(r.Lockout), MaxLockout: duration.CeilMillis(r.MaxLockout),
	}
	var err error
	switch r.Algorithm {
	case Calendar:
		compiled.Window = int64(r.Period) // usage is tracked per period, as it is per window for other rules
		compiled.Schedule, err = calendar.New(calendar.Period(r.Period), strings.TrimSpace(r.Zone), r.Anchor)
	case Concurrency:
		compiled.Lease = duration.CeilMillis(r.Window)
	default:
		compiled.Window = duration.CeilMillis(r.Window)
	}
	return compiled, err
}

func (r Rule) checkLimit() error {
	switch r.Algorithm {
	case SlidingLog, Concurrency:
		return wrapFieldError("limit", checkRange(r.Limit, 1, algo.MaxLogLimit))
	case FixedWindow, SlidingWindow, TokenBucket, Calendar:
		return wrapFieldError("limit", checkRange(r.Limit, 1, algo.MaxLimit))
	}
	return fmt.Errorf("algorithm: must be one of %s, got %d", algorithmNames.joinNames(), r.Algorithm)
}

// checkWindowOrPeriod validates Window, or the Period, Zone and Anchor that replace it in a Calendar rule.
func (r Rule) checkWindowOrPeriod() error {
	const onlyCalendar = "%s: must be omitted unless the algorithm is calendar"
	isCalendar := r.Algorithm == Calendar
	switch {
	case isCalendar && r.Window != 0:
		return errors.New("window: must be omitted for calendar, which uses period")
	case isCalendar && !periodNames.contains(uint8(r.Period)):
		return fmt.Errorf("period: must be one of %s", periodNames.joinNames())
	case isCalendar:
		return nil
	case r.Period != 0:
		return fmt.Errorf(onlyCalendar, "period")
	case r.Zone != "":
		return fmt.Errorf(onlyCalendar, "zone")
	case !r.Anchor.IsZero():
		return fmt.Errorf(onlyCalendar, "anchor")
	}
	return wrapFieldError("window", checkDuration(r.Window))
}

func (r Rule) checkLockout() error {
	switch {
	case r.Lockout == 0 && r.MaxLockout == 0:
		return nil
	case r.Lockout == 0:
		return errors.New("max_lockout: requires lockout, the duration of the first lockout")
	case r.Algorithm == Concurrency:
		return errors.New("lockout: must be omitted for concurrency")
	case checkDuration(r.Lockout) != nil:
		return wrapFieldError("lockout", durationError(r.Lockout))
	case r.MaxLockout != 0 && (r.MaxLockout < r.Lockout || r.MaxLockout > maxDuration):
		return fmt.Errorf("max_lockout: must be from the lockout (%v) to 366 days, got %v", r.Lockout, r.MaxLockout)
	}
	return nil
}

// checkBurst validates Burst. Limit and Window must be valid.
func (r Rule) checkBurst() error {
	if r.Burst == 0 {
		return nil
	}
	if r.Algorithm != TokenBucket {
		return errors.New("burst: must be 0 unless the algorithm is token_bucket")
	}
	// The number of tokens that are refilled in 366 days may overflow an int64.
	maxRefill := new(big.Int).Mul(big.NewInt(r.Limit), big.NewInt(algo.MaxDuration))
	maxRefill.Quo(maxRefill, big.NewInt(duration.CeilMillis(r.Window)))
	maxBurst := int64(algo.MaxLimit)
	if maxRefill.Cmp(big.NewInt(maxBurst)) < 0 {
		maxBurst = maxRefill.Int64()
	}
	if err := checkRange(r.Burst, 0, maxBurst); err != nil {
		return fmt.Errorf("burst: %w (a bucket must refill within 366 days)", err)
	}
	return nil
}

// compileRules validates rules, individually and against each other, and compiles them. field names them in errors.
func compileRules(field string, rules []Rule) (*algo.RuleSet, error) {
	if len(rules) < 1 || len(rules) > algo.MaxRules {
		return nil, fmt.Errorf("%s: must have 1 to %d rules, got %d", field, algo.MaxRules, len(rules))
	}
	set := &algo.RuleSet{Rules: make([]algo.Rule, 0, len(rules))}
	for i, r := range rules {
		compiled, err := r.compile()
		if err == nil && r.Algorithm == Concurrency && len(rules) > 1 {
			err = errors.New("algorithm: concurrency must be its quota's only rule: move it to a separate quota")
		}
		for j := 0; err == nil && j < i; j++ {
			err = checkRuleConflict(&compiled, &set.Rules[j], field, j)
		}
		if err != nil {
			return nil, fmt.Errorf("%s[%d].%w", field, i, err)
		}
		set.Rules = append(set.Rules, compiled)
	}
	return set, nil
}

// checkRuleConflict returns an error if r cannot be in the same quota as earlier, which is field[j].
func checkRuleConflict(r, earlier *algo.Rule, field string, j int) error {
	switch {
	case r.Algorithm != earlier.Algorithm:
		return nil
	case r.Algorithm == algo.SlidingLog:
		return fmt.Errorf("algorithm: at most one rule may be a sliding_log, and %s[%d] is", field, j)
	case r.Window != earlier.Window:
		return nil
	case r.Algorithm == algo.Calendar:
		return fmt.Errorf("period: must differ from that of %s[%d]", field, j)
	}
	return fmt.Errorf("window: must differ from that of %s[%d], which has the same algorithm", field, j)
}
