package valkeypeer

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/duration"
)

const (
	escapingHint  = "percent-encode any special character in a password"
	urlParameters = "addr, db, username, password, client_name, dial_timeout, master_set, sentinel_username, sentinel_password, " +
		"multi_key_scripts, tls_ca_file, tls_cert_file, tls_key_file, tls_server_name and tls_skip_verify"
)

// urlParts holds the parts of a URL that are not Config fields.
type urlParts struct {
	scheme  string
	ignored []string // names of the parameters for other clients
}

func isTLSScheme(scheme string) bool { return scheme == "valkeys" || scheme == "rediss" }

// parseURL returns the settings in a URL, with a Unix socket's path in Addr. An unescaped password can be parsed as
// any part of a URL, so errors quote no part that could contain it.
func parseURL(raw string) (c Config, parts urlParts, err error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Fragment != "" {
		return c, parts, errors.New("url is malformed: write valkey://user:password@host:port/db, and " + escapingHint)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return c, parts, errors.New("url has a malformed query: " + escapingHint)
	}
	mayContainPassword := strings.Contains(u.RawQuery, "@") || strings.Contains(strings.ToLower(u.RawQuery), "password")

	parts.scheme, err = translateScheme(query, u.Scheme)
	if err != nil {
		return c, parts, err
	}
	parts.ignored = removeIgnoredParameters(query, parts.scheme)
	if err := translateParameters(query, u.User); err != nil {
		return c, parts, err
	}
	c.Addr, err = extractAddress(u, query)
	if err != nil {
		return c, parts, err
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		known, err := c.setParameter(name, query.Get(name))
		switch {
		case err != nil:
			return c, parts, err
		case !known && mayContainPassword:
			return c, parts, fmt.Errorf("url has an unknown parameter: use %s, and %s", urlParameters, escapingHint)
		case !known:
			return c, parts, fmt.Errorf("url has the unknown parameter %q: remove it, or use %s", name, urlParameters)
		case len(query[name]) > 1:
			return c, parts, fmt.Errorf("url sets %s more than once", name)
		}
	}
	return c, parts, nil
}

// extractAddress returns u's socket path or server addresses. It removes addr from query, and adds the path's database
// number as db.
func extractAddress(u *url.URL, query url.Values) (string, error) {
	switch u.Scheme {
	case "unix":
		if u.Host != "" || u.Path == "" || query.Has("addr") || query.Has("master_set") {
			return "", errors.New("url must name one socket, as in unix:///run/valkey.sock, with no addr or master_set")
		}
		return u.Path, nil
	case "valkey", "valkeys", "redis", "rediss":
		if u.Hostname() == "" {
			return "", errors.New("url has no host: write valkey://user:password@host:port/db, and " + escapingHint)
		}
		if db := strings.TrimPrefix(u.Path, "/"); db != "" {
			query.Add("db", db)
		}
		addrs := append([]string{u.Host}, query["addr"]...)
		query.Del("addr")
		return strings.Join(addrs, ","), nil
	}
	return "", errors.New("url must start with valkey://, valkeys://, redis://, rediss:// or unix://")
}

func (c *Config) setParameter(name, value string) (known bool, err error) {
	switch name {
	case "db":
		db, err := strconv.Atoi(value)
		if err != nil {
			return true, errors.New("url's path or db parameter must be a database number: " + escapingHint)
		}
		c.DB = &db
	case "dial_timeout":
		timeout, err := duration.Parse(value)
		if err != nil {
			return true, fmt.Errorf("url's dial_timeout: %w", err)
		}
		c.DialTimeoutSec = timeout.Seconds()
	case "username":
		c.Username = value
	case "password":
		c.Password = &value
	case "client_name":
		c.ClientName = value
	case "master_set":
		c.MasterSet = value
	case "sentinel_username":
		c.SentinelUsername = value
	case "sentinel_password":
		c.SentinelPassword = &value
	case "tls_ca_file":
		c.TLSCAFile = value
	case "tls_cert_file":
		c.TLSCertFile = value
	case "tls_key_file":
		c.TLSKeyFile = value
	case "tls_server_name":
		c.TLSServerName = value
	case "tls_skip_verify":
		c.TLSSkipVerify, err = parseBoolParameter(name, value)
	case "multi_key_scripts":
		c.MultiKeyScripts, err = parseBoolParameter(name, value)
	default:
		return false, nil
	}
	return true, err
}

func parseBoolParameter(name, value string) (*bool, error) {
	enabled, err := strconv.ParseBool(strings.ToLower(value))
	if err != nil {
		return nil, fmt.Errorf("url's %s must be true or false", name)
	}
	return &enabled, nil
}
