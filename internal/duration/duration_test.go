package duration

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestParse_ValidInput(t *testing.T) {
	const h = time.Hour
	for text, want := range map[string]time.Duration{
		"1d": 24 * h, "3d": 72 * h, "1w": 168 * h, "1d12h": 36 * h, "1.5d": 36 * h, "0.1d": 144 * time.Minute, "1w1d": 192 * h,
		" 1D ": 24 * h, "1 day": 24 * h, "2 Weeks": 336 * h, "1h 30min": 90 * time.Minute, "1\u00a0h": h, "010s": 10 * time.Second,
		"0": 0, "0d": 0, "-1d": -24 * h, "+.5h": h / 2, "1.h": h, "5µs": 5 * time.Microsecond, "250MS": 250 * time.Millisecond,
		"9223372036854775807ns": math.MaxInt64, "-9223372036854775808ns": math.MinInt64,
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestParse_InvalidInput(t *testing.T) {
	for want, inputs := range map[string][]string{
		"with a unit": {"", "-", "60", "d", "1d12", "1,5d", "1e3s", "1h-5m", "--1h", "1 2h", "01:30:00", "PT15M", "1fortnight", strings.Repeat("1s", 1000)},
		"calendar":    {"1mo", "1 month", "3Months", "1y", "1d1yr", "1M"},
		"292 years":   {"106752d", "15251w", "106751d24h", "9223372036854775808ns", "-300000d", "18446744073709551617s"},
	} {
		for _, text := range inputs {
			if got, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("Parse(%q) = %v, %v; want an error containing %q", text, got, err, want)
			}
		}
	}
}

func TestParse_RoundTripsDurationString(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		want := time.Duration(rng.Uint64()) >> rng.IntN(64)
		if got, err := Parse(want.String()); err != nil || got != want {
			t.Fatalf("Parse(%q) = %v, %v; want %[1]v", want, got, err)
		}
	}
}
