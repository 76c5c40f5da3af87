package valkeypeer

import (
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestURLCompat_TranslatesOtherClientsParameters(t *testing.T) {
	for _, test := range []struct{ otherURL, equivalentURL, ignored string }{
		{"redis://a/1?pool_size=9&read_timeout=3s&max_retries=2&protocol=2", "valkey://a/1", "max_retries,pool_size,protocol,read_timeout"},
		{"redis://a?dial_timeout=3", "valkey://a?dial_timeout=3s", ""},
		{"redis://a?dial_timeout=-1&family=0", "valkey://a", "dial_timeout,family"},
		{"redis://a?database=2&clientName=n&username=u&password=p", "valkey://u:p@a/2?client_name=n", ""},
		{"unix:///s?password=p&socket_timeout=1", "unix://:p@/s", "socket_timeout"},
		{"redis://s:sp@a?master_name=m&password=p", "valkey://:p@a?master_set=m&sentinel_username=s&sentinel_password=sp", ""},
		{"redis://a?ssl=True", "valkeys://a", ""},
		{"redis://a?tls=false", "valkey://a", ""},
		{"rediss://a?skip_verify", "valkeys://a?tls_skip_verify=true", ""},
		{"rediss://a?skip_verify=false", "valkeys://a", ""},
		{"redis://a?skip_verify=true", "valkey://a", "skip_verify"},
		{"rediss://a?ssl_cert_reqs=CERT_NONE", "valkeys://a?tls_skip_verify=true", ""},
		{"rediss://a?ssl_cert_reqs=required", "valkeys://a", ""},
	} {
		want, err := Config{URL: &test.equivalentURL}.endpoint()
		mustSucceed(t, err)
		want.ignored = test.ignored
		if got, err := (Config{URL: &test.otherURL}).endpoint(); err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", test.otherURL, got, err, want)
		}
	}
}

func TestURLCompat_NeverIgnoresSecurityOrDataParameters(t *testing.T) {
	for url, cause := range map[string]string{
		"redis://a?keyPrefix=shop":                     `unknown parameter "keyPrefix"`,
		"redis://a?replica_only=true":                  `unknown parameter "replica_only"`,
		"rediss://a?ssl_ciphers=x":                     `unknown parameter "ssl_ciphers"`,
		"rediss://a?ssl_ca_certs=absent.pem":           "absent.pem",
		"rediss://a?ssl_cert_reqs=maybe":               "none, optional or required",
		"rediss://a?ssl=false":                         "disagree",
		"unix:///s?tls=true":                           "disagree",
		"rediss://a?skip_verify&tls_skip_verify=false": "tls_skip_verify more than once",
		"redis://a/1?database=2":                       "db more than once",
		"redis://:hunter2@a?password=other":            "password more than once",
		"redis://a?password=x&hunter2":                 "an unknown parameter",
		"redis://a?multi_key_scripts=hunter2":          "true or false",
	} {
		_, err := Config{URL: &url}.endpoint()
		assertError(t, err, cause)
	}
}

func TestURLCompat_LogsIgnoredParametersOnce(t *testing.T) {
	t.Parallel()
	p, logs := startPeerWithLogs(t, WithURL(testserver.Start(t).URL()+"?pool_size=10&protocol=3"))
	mustSucceed(t, incr(p, "k"))
	p.Redial()
	testserver.WaitUntil(t, waitTimeout, "a new client", func() bool { return p.reconnects.Load() > 0 })
	if strings.Count(logs.String(), "parameters=pool_size,protocol") != 1 {
		t.Errorf("want one log line with the ignored parameters, got:\n%s", logs)
	}
}
