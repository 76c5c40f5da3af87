package app

import (
	"errors"
	"net/url"
)

// URL is a setting whose value is an HTTP server's URL.
type URL struct {
	Parsed *url.URL // nil if the setting is absent
}

// UnmarshalText rejects credentials and a query, since secrets in them would be logged. Its error does not quote text.
func (u *URL) UnmarshalText(text []byte) error {
	p, err := url.Parse(string(text))
	if err != nil || p.Scheme != "http" && p.Scheme != "https" || p.Hostname() == "" || p.User != nil || p.RawQuery != "" {
		return errors.New("must be an http:// or https:// URL with a host, and no credentials or query")
	}
	u.Parsed = p
	return nil
}
