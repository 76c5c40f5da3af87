package ratelimiter

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/duration"
	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// Allow, each quota and each inline middleware have separate namespaces. Allow's stored keys start with
// "<key_prefix>:" and all others with "<key_prefix>#", so no caller-supplied key can collide with a key in another
// namespace.
var (
	allowNamespace = &engine.Namespace{}
	probeNamespace = &engine.Namespace{Suffix: "#probe"}
)

func quotaSuffix(name string) string { return "#quota:" + url.QueryEscape(name) }

// requestKind is the class of HTTP request that an inline namespace counts. It is part of the stored key.
type requestKind string

const (
	regularRequest   requestKind = "http"
	preflightRequest requestKind = "preflight"
)

func inlineSuffix(kind requestKind, limit int64, window time.Duration) string {
	return fmt.Sprintf("#%s:%d:%d", kind, limit, duration.CeilMillis(window))
}

var keyEscaper = strings.NewReplacer(`\`, `\\`, `:`, `\:`)

// JoinKey joins parts with colons. It escapes colons and backslashes within a part, so that different lists of parts
// never produce the same key.
func JoinKey(parts ...string) string {
	if len(parts) == 1 && parts[0] == "" {
		return `\` // "" is the result for zero parts
	}
	escaped := make([]string, 0, 4)
	for _, part := range parts {
		escaped = append(escaped, keyEscaper.Replace(part))
	}
	return strings.Join(escaped, ":")
}
