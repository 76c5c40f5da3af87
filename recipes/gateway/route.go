package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter"
)

// route charges a quota for requests to a path and to every path under it.
type route struct {
	Method string `json:"method"` // empty for all methods; GET also matches HEAD
	Path   string `json:"path"`
	Quota  string `json:"quota"`
}

var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"}

func (rt route) newMiddleware(rl *ratelimiter.RateLimiter, key func(*http.Request) string) (func(http.Handler) http.Handler, error) {
	if !strings.HasPrefix(rt.Path, "/") || strings.ContainsAny(rt.Path, "*?{%") {
		return nil, errors.New("path: must start with / and contain no pattern, query or escape; it matches every path under it")
	}
	method := strings.ToUpper(rt.Method)
	if method != "" && !slices.Contains(methods, method) {
		return nil, fmt.Errorf("method: %q is not one of %s; omit it to match every method", rt.Method, strings.Join(methods, ", "))
	}
	quota, err := rl.Quota(rt.Quota)
	if err != nil {
		return nil, err
	}
	prefix := splitPath(path.Clean(rt.Path))
	return ratelimiter.Middleware(ratelimiter.MiddlewareConfig{
		Quota: quota, KeyFunc: key, Headers: ratelimiter.HeadersXRateLimit,
		Skip: func(r *http.Request) bool { return !matchesMethod(method, r.Method) || !mayHavePrefix(prefix, r.URL) },
	})
}

// matchesMethod treats HEAD as GET, since a backend runs one handler for both.
func matchesMethod(method, requested string) bool {
	return method == "" || strings.EqualFold(method, requested) || method == "GET" && strings.EqualFold(requested, "HEAD")
}

// slashInParameter matches a ;parameter that contains an escaped slash, so that its end depends on whether the path is
// decoded first.
var slashInParameter = regexp.MustCompile(`(?i)(;|%3b)[^/]*%(2f|5c)`)

// mayHavePrefix reports whether a backend could interpret u as a path under prefix. Backends differ on which segments
// a ".." or such a parameter removes, so a path with either matches if it contains the prefix's segments anywhere, in
// order.
func mayHavePrefix(prefix []string, u *url.URL) bool {
	rest := splitPath(u.Path)
	ambiguous := slices.Contains(rest, "..") || slashInParameter.MatchString(u.EscapedPath())
	for _, segment := range prefix {
		i := slices.Index(rest, segment)
		if i < 0 || i > 0 && !ambiguous {
			return false
		}
		rest = rest[i+1:]
	}
	return true
}

// splitPath splits a decoded path into segments like a lenient backend, which treats //Login;a=1\ as /login.
func splitPath(p string) (segments []string) {
	for segment := range strings.SplitSeq(strings.ReplaceAll(strings.ToLower(p), `\`, "/"), "/") {
		if name, _, _ := strings.Cut(segment, ";"); name != "" && name != "." {
			segments = append(segments, name)
		}
	}
	return segments
}
