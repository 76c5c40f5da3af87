package ratelimiter

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// enum lists the names of a type's constants, indexed by value. An index with no constant, such as an unset 0, has the
// name "".
type enum []string

func (e enum) contains(v uint8) bool { return int(v) < len(e) && e[v] != "" }

func (e enum) format(v uint8) string {
	if int(v) < len(e) {
		return e[v]
	}
	return strconv.Itoa(int(v))
}

func (e enum) joinNames() string {
	return strings.TrimPrefix(strings.Join(e, ", "), ", ")
}

// parseEnum sets dst to the constant that text names, ignoring case and surrounding white space.
func parseEnum[T ~uint8](e enum, text string, dst *T) error {
	if text == "" {
		return fmt.Errorf("is required: one of %s", e.joinNames())
	}
	i := slices.Index(e, strings.ToLower(strings.TrimSpace(text)))
	if i < 0 || e[i] == "" {
		return fmt.Errorf("must be one of %s, got %.40q", e.joinNames(), text)
	}
	*dst = T(i)
	return nil
}
