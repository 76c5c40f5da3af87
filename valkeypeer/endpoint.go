package valkeypeer

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	defaultDialTimeoutSec = 2
	defaultPort           = "6379"
	defaultSentinelPort   = "26379"
)

// hostNamePattern also matches an IP address, with an optional zone.
var hostNamePattern = regexp.MustCompile(`^[\pL\w.:%-]+$`)

// endpoint holds every setting that affects a client's connections. A reload keeps the client if the endpoint is
// unchanged.
type endpoint struct {
	network, addrs                     string // addrs is a Unix socket's path, or comma-separated host:port pairs
	username, password                 string
	db                                 int
	clientName, masterSet              string
	sentinelUsername, sentinelPassword string
	dialTimeout                        time.Duration
	multiKey                           multiKeySetting
	useTLS, skipVerify                 bool
	serverName                         string
	ignored                            string // the comma-separated names of the URL's parameters for other clients
	pem                                tlsFiles
}

// endpoint validates all of c, reads its TLS files, and returns the resulting endpoint.
func (c Config) endpoint() (e endpoint, err error) {
	if err := c.checkNonConnectionSettings(); err != nil {
		return e, err
	}
	c, url, err := c.expandURL()
	if err != nil {
		return e, err
	}
	timeout := cmp.Or(c.DialTimeoutSec, defaultDialTimeoutSec)
	inRange := timeout >= 0.001 && timeout <= 3600 // false for NaN
	if !inRange {
		return e, fmt.Errorf("dial_timeout_sec must be from 0.001 to 3600 seconds, got %v", timeout)
	}
	e = endpoint{
		network: "unix", addrs: c.Addr,
		username: c.Username, password: stringOrEmpty(c.Password),
		db:         *cmp.Or(c.DB, new(0)),
		clientName: c.ClientName, masterSet: c.MasterSet,
		sentinelUsername: c.SentinelUsername, sentinelPassword: stringOrEmpty(c.SentinelPassword),
		dialTimeout: time.Duration(timeout * float64(time.Second)),
		ignored:     strings.Join(url.ignored, ","),
		multiKey:    c.multiKeySetting(),
		useTLS:      isTLSScheme(url.scheme) || c.hasTLSSettings(),
		skipVerify:  isTrue(c.TLSSkipVerify), serverName: strings.TrimSpace(c.TLSServerName),
	}
	switch {
	case e.db < 0:
		return e, errors.New("db must not be negative")
	case strings.ContainsFunc(e.clientName, func(r rune) bool { return r <= ' ' || r > '~' }):
		// The server would reject HELLO with such a name, and so be mistaken for a proxy.
		return e, errors.New("client_name must be ASCII, with no spaces")
	case e.serverName != "" && !isBareHost(e.serverName):
		return e, errors.New("tls_server_name must be a host name or an IP address, with no scheme or port")
	case url.scheme == "unix" && (e.useTLS || e.masterSet != ""):
		return e, errors.New("a unix:// url cannot be used with TLS settings or master_set")
	case url.scheme == "unix":
		return e, nil
	}
	e.network = "tcp"
	e.addrs, err = c.normalizeAddrs()
	if err != nil {
		return e, err
	}
	e.pem, err = readTLSFiles(c)
	return e, err
}

// expandURL replaces URL with the settings parsed from it. The other fields of c override those.
func (c Config) expandURL() (expanded Config, parts urlParts, err error) {
	switch url := stringOrEmpty(c.URL); {
	case url != "" && c.Addr != "":
		return c, parts, errors.New("url and addr are both set: keep one")
	case c.Addr != "":
		return c, parts, nil
	case url == "":
		return c, parts, errors.New("no server is configured: set url or addr")
	default:
		expanded, parts, err = parseURL(url)
		c.URL = nil
		return expanded.overlay(c), parts, err
	}
}

// normalizeAddrs validates each address in Addr, and adds the default port if it has none.
func (c Config) normalizeAddrs() (string, error) {
	addrs := strings.Split(c.Addr, ",")
	for i, addr := range addrs {
		addr = strings.TrimSpace(addr)
		host, port, err := net.SplitHostPort(addr)
		if err != nil {
			port = defaultPort
			if c.MasterSet != "" {
				port = defaultSentinelPort
			}
			host, port, _ = net.SplitHostPort(addr + ":" + port)
		}
		number, err := strconv.ParseUint(port, 10, 16)
		validPort := err == nil && number != 0
		if !validPort || !hostNamePattern.MatchString(host) {
			// The error does not quote addr, since it may be part of a URL or a connection string with a password.
			return "", fmt.Errorf("address %d is not host:port; a URL belongs in url, not addr", i+1)
		}
		addrs[i] = net.JoinHostPort(host, port)
	}
	return strings.Join(addrs, ","), nil
}

func isBareHost(name string) bool {
	return net.ParseIP(name) != nil || hostNamePattern.MatchString(name) && !strings.Contains(name, ":")
}

func (e endpoint) seeds() []string {
	if e.network == "unix" {
		return []string{e.addrs}
	}
	return strings.Split(e.addrs, ",")
}
