package valkeypeer

import (
	"errors"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/merge"
)

// Config holds a peer's settings. A nil or empty field is unset, and a field that is set overrides the corresponding
// part of URL. Fields that can contain a password are pointers, so that fmt never prints them: write URL:
// new("valkey://...").
type Config struct {
	// URL has the scheme valkey://, valkeys:// (TLS), redis://, rediss:// or unix://. Its query may contain addr
	// (repeatable), db, username, password, client_name, dial_timeout (a duration), master_set, multi_key_scripts, and
	// the sentinel_ and tls_ keys below. Parameters that only configure other clients, such as pool_size, are ignored
	// and logged.
	URL *string `json:"url"`
	// Addr is host:port, or a comma-separated list of cluster nodes or sentinels. Set Addr or URL, not both.
	Addr       string  `json:"addr"`
	Username   string  `json:"username"`
	Password   *string `json:"password"`
	DB         *int    `json:"db"`
	ClientName string  `json:"client_name"`
	// KeyPrefix is the prefix of every [Peer.Key]. It must not contain braces, and a trailing colon is removed.
	KeyPrefix string `json:"key_prefix"`
	// MultiKeyScripts overrides the value that is detected from the server; see [Peer.MultiKeyScripts]. Set it to true
	// only if every key is stored on one server, as behind a proxy that does not shard.
	MultiKeyScripts *bool `json:"multi_key_scripts"`

	// MasterSet is the primary's name under Sentinel. If it is set, the addresses are those of the sentinels.
	MasterSet        string  `json:"master_set"`
	SentinelUsername string  `json:"sentinel_username"`
	SentinelPassword *string `json:"sentinel_password"`

	// The TLS files are in PEM format, and setting any of them enables TLS. TLSCAFile replaces the system's root
	// certificates.
	TLSCAFile   string `json:"tls_ca_file"`
	TLSCertFile string `json:"tls_cert_file"`
	TLSKeyFile  string `json:"tls_key_file"`
	// TLSServerName is the name against which every certificate is verified, instead of the dialed host. It enables
	// TLS.
	TLSServerName string `json:"tls_server_name"`
	// TLSSkipVerify, if true, enables TLS and accepts any certificate, so an on-path attacker can impersonate the
	// server.
	TLSSkipVerify *bool `json:"tls_skip_verify"`

	// DialTimeoutSec is the timeout, in seconds, of each phase of establishing a connection. The default is 2.
	DialTimeoutSec float64 `json:"dial_timeout_sec"`
	// DegradedMode lets Init succeed while the server is unreachable.
	DegradedMode *bool `json:"degraded_mode"`
	// HealthWhenDegraded is the status that Health reports while the server is unreachable: "not_ready" (the default)
	// or "ready".
	HealthWhenDegraded string `json:"health_when_degraded"`
}

// overlay returns c with every field that is set in top replaced. URL and Addr count as one field, and an empty URL or
// password is unset. The result shares pointers with c and top.
func (c Config) overlay(top Config) Config {
	if stringOrEmpty(top.URL) != "" || top.Addr != "" {
		c.URL, c.Addr = top.URL, top.Addr
	} else {
		top.URL = nil
	}
	top.Password, top.SentinelPassword = nilIfEmpty(top.Password), nilIfEmpty(top.SentinelPassword)
	return merge.Shallow(c, top)
}

// layer merges the options, WithConfig and source. It starts from the lowest layer each time, so a key that is removed
// from source reverts to its earlier value.
func (p *Peer) layer(source Config) *Config {
	c := p.options.overlay(*p.config).overlay(source)
	c.KeyPrefix = strings.TrimSuffix(c.KeyPrefix, ":")
	return &c
}

// checkNonConnectionSettings validates the settings that do not affect the connection.
func (c Config) checkNonConnectionSettings() error {
	if strings.ContainsAny(c.KeyPrefix, "{}") {
		return errors.New("key_prefix must not contain { or }, which would map every key to one cluster node")
	}
	known := c.HealthWhenDegraded == "" || c.readyWhenDegraded() || strings.EqualFold(c.HealthWhenDegraded, "not_ready")
	if !known {
		return errors.New("health_when_degraded must be ready or not_ready")
	}
	return nil
}

func (c Config) degradedMode() bool { return isTrue(c.DegradedMode) }

func (c Config) readyWhenDegraded() bool { return strings.EqualFold(c.HealthWhenDegraded, "ready") }

func isTrue(b *bool) bool { return b != nil && *b }

func stringOrEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func nilIfEmpty(s *string) *string {
	if stringOrEmpty(s) == "" {
		return nil
	}
	return s
}
