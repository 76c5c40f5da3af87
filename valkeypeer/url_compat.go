package valkeypeer

import (
	"errors"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A deployment often shares one URL among all its programs. This file translates the URL parameters of other clients
// (go-redis, valkey-go, redis-py, ioredis and Lettuce) into this package's. A parameter that is not listed here is an
// error, since it might affect security or which data is accessed.

// parameterAliases maps another client's parameter name to this package's.
var parameterAliases = map[string]string{
	"database":       "db",
	"clientName":     "client_name",
	"master_name":    "master_set",
	"skip_verify":    "tls_skip_verify",
	"ssl_ca_certs":   "tls_ca_file",
	"ssl_certfile":   "tls_cert_file",
	"ssl_keyfile":    "tls_key_file",
	"connectionName": "client_name",
}

// tuningParameters lists the parameters that only tune another client's pool, timeouts, retries, encoding or reads
// from replicas.
var tuningParameters = strings.Fields(`
	protocol client_cache read_timeout write_timeout read_buffer_size write_buffer_size
	max_retries min_retry_backoff max_retry_backoff max_redirects failing_timeout_seconds
	pool_fifo pool_size pool_timeout min_idle_conns max_idle_conns max_active_conns max_concurrent_dials
	conn_max_idle_time conn_max_lifetime conn_max_lifetime_jitter idle_timeout idle_check_frequency max_conn_age
	read_only route_by_latency route_randomly

	timeout socket_timeout socket_connect_timeout socket_keepalive socket_read_size retry_on_timeout retry_on_error
	health_check_interval max_connections decode_responses encoding encoding_errors

	family connectTimeout commandTimeout keepAlive noDelay lazyConnect maxRetriesPerRequest enableReadyCheck
	enableOfflineQueue enableAutoPipelining libraryName libraryVersion`)

// removeIgnoredParameters removes from query the parameters that the peer ignores, and returns their names, sorted.
func removeIgnoredParameters(query url.Values, scheme string) (ignored []string) {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		// Other clients ignore these without TLS, whereas the equivalent tls_ settings would enable TLS.
		unusedWithoutTLS := !isTLSScheme(scheme) && (name == "skip_verify" || name == "ssl_cert_reqs")
		// In go-redis these values disable the timeout.
		disablesTimeout := name == "dial_timeout" && (query.Get(name) == "0" || query.Get(name) == "-1")
		if unusedWithoutTLS || disablesTimeout || slices.Contains(tuningParameters, name) {
			ignored = append(ignored, name)
			query.Del(name)
		}
	}
	return ignored
}

// translateScheme applies ssl=true or tls=true to the scheme.
func translateScheme(query url.Values, scheme string) (string, error) {
	for _, name := range []string{"ssl", "tls"} {
		for _, value := range query[name] {
			enabled, err := parseBoolParameter(name, value)
			switch {
			case err != nil:
				return "", err
			case *enabled && scheme == "unix", !*enabled && isTLSScheme(scheme):
				return "", errors.New("url's scheme and its " + name + " parameter disagree about TLS: remove the parameter")
			case *enabled:
				scheme = "valkeys"
			}
		}
		query.Del(name)
	}
	return scheme, nil
}

// translateParameters renames other clients' parameters in query, and adds the username and password from user.
func translateParameters(query url.Values, user *url.Userinfo) error {
	// In go-redis's Sentinel URL, the credentials before the @ are for the sentinels, and those in the query are for
	// the data nodes.
	prefix := ""
	if query.Has("master_name") {
		prefix = "sentinel_"
	}
	if name := user.Username(); name != "" {
		query.Add(prefix+"username", name)
	}
	if password, _ := user.Password(); password != "" {
		query.Add(prefix+"password", password)
	}

	if query.Has("skip_verify") && query.Get("skip_verify") == "" { // valkey-go's short form
		query.Set("skip_verify", "true")
	}
	for _, value := range query["ssl_cert_reqs"] {
		value = strings.TrimPrefix(strings.ToLower(value), "cert_")
		if value != "none" && value != "optional" && value != "required" {
			return errors.New("url's ssl_cert_reqs must be none, optional or required")
		}
		query.Add("tls_skip_verify", strconv.FormatBool(value == "none"))
	}
	query.Del("ssl_cert_reqs")
	if _, err := strconv.ParseUint(query.Get("dial_timeout"), 10, 32); err == nil { // go-redis reads a bare number as seconds
		query["dial_timeout"][0] += "s"
	}

	for alias, name := range parameterAliases {
		for _, value := range query[alias] {
			query.Add(name, value)
		}
		query.Del(alias)
	}
	return nil
}
