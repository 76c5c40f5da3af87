package decode

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/duration"
)

var (
	durationType = reflect.TypeFor[time.Duration]()
	// decimalPattern excludes forms on which parsers disagree (010, 0x10, 1_0), and lengths that are slow to parse
	// exactly.
	decimalPattern = regexp.MustCompile(`^[-+]?((0|[1-9]\d{0,400})(\.\d{0,400})?|\.\d{1,400})([eE][-+]?\d{1,3})?$`)
	secretKey      = regexp.MustCompile(`(?i)(pass|secret|token|url|uri|dsn)[^.]*$`)
	// quotedOrWord matches the parts of a value that an error could repeat: quoted strings and words.
	quotedOrWord = regexp.MustCompile(`"(\\.|[^"\\])*"|[\pL\pN]+`)
)

// convertScalar validates n against t. Strings are kept exactly; other values may be quoted or surrounded by spaces.
func convertScalar(n node, t reflect.Type, path string) (any, error) {
	trimmed, zero := strings.TrimSpace(n.text), reflect.Zero(t)
	switch {
	case t == timeType:
		if n.kind == text {
			return normalizeTimestamp(trimmed)
		}
	case isTextUnmarshaler(t):
		if n.kind == text {
			return normalizeText(trimmed, t, path)
		}
	case t == durationType:
		if n.kind == text {
			return duration.Parse(trimmed)
		}
	case t.Kind() == reflect.String:
		if n.kind == text {
			return n.text, nil
		}
		if n.kind == number || n.kind == boolean {
			return nil, fmt.Errorf("%w; put it in quotes", newTypeError(n, t))
		}
	case t.Kind() == reflect.Bool:
		if b, err := strconv.ParseBool(strings.ToLower(trimmed)); err == nil && n.kind != number {
			return b, nil
		}
	case n.kind == number || n.kind == text:
		return parseNumber(trimmed, zero)
	}
	return nil, newTypeError(n, t)
}

// normalizeText returns the form of s that t's UnmarshalText accepts: unchanged, or else in lower case.
func normalizeText(s string, t reflect.Type, path string) (any, error) {
	unmarshal := func(s string) error {
		return reflect.New(t).Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(s))
	}
	err := unmarshal(s)
	switch {
	case err == nil:
		return s, nil
	case unmarshal(strings.ToLower(s)) == nil:
		return strings.ToLower(s), nil
	case reflect.Zero(t).CanInt() || reflect.Zero(t).CanUint(): // An enum is never a secret, whatever its key's name.
	case secretKey.MatchString(path) || strings.Contains(s, "@"):
		return nil, errors.New(redact(err.Error(), s))
	}
	return nil, err
}

// redact replaces with "..." every quoted string in message, and every word that also occurs in secret.
func redact(message, secret string) string {
	words := quotedOrWord.FindAllString(strings.ReplaceAll(secret, `"`, " "), -1)
	if secret != "" {
		message = strings.ReplaceAll(message, secret, "...")
	}
	return quotedOrWord.ReplaceAllStringFunc(message, func(part string) string {
		if part[0] == '"' || slices.Contains(words, part) {
			return "..."
		}
		return part
	})
}

// parseNumber parses s exactly, with no intermediate float, as a value in the range of zero's type.
func parseNumber(s string, zero reflect.Value) (any, error) {
	expected := describeType(zero.Type())
	var r big.Rat
	if !decimalPattern.MatchString(s) {
		return nil, fmt.Errorf("expected %s in decimal digits, with no leading zero", expected)
	}
	_, parsed := r.SetString(s)
	if !parsed {
		return nil, errors.New("expected " + expected)
	}
	switch n := r.Num(); {
	case zero.CanFloat():
		f, _ := r.Float64()
		tooLarge := math.IsInf(f, 0) || zero.OverflowFloat(f)
		tooSmall := f == 0 && r.Sign() != 0
		if !tooLarge && !tooSmall {
			return f, nil
		}
	case !r.IsInt():
		return nil, fmt.Errorf("expected %s, got a fraction", expected)
	case zero.CanInt() && n.IsInt64() && !zero.OverflowInt(n.Int64()):
		return n.Int64(), nil
	case zero.CanUint() && n.IsUint64() && !zero.OverflowUint(n.Uint64()):
		return n.Uint64(), nil
	}
	return nil, fmt.Errorf("expected %s, got a value out of range for %v", expected, zero.Kind())
}

func newTypeError(n node, t reflect.Type) error {
	if n.kind == text && isScalar(t) {
		return errors.New("expected " + describeType(t))
	}
	return fmt.Errorf("expected %s, got %s", describeType(t), n.kind)
}

// describeType describes the valid values of t, for error messages and --help.
func describeType(t reflect.Type) string {
	switch {
	case t == timeType:
		return expectedTime
	case isTextUnmarshaler(t), t.Kind() == reflect.String:
		return string(text)
	case t == durationType:
		return duration.Expected
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Slice:
		return string(list)
	case !isScalar(t):
		return string(object)
	case reflect.Zero(t).CanFloat():
		return string(number)
	}
	return "an integer"
}
