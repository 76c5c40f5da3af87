package valkeypeer

import (
	"math"
	"testing"
	"time"
)

func TestEndpoint_ValidSettings(t *testing.T) {
	tests := []struct {
		config Config
		want   endpoint
	}{
		{Config{Addr: "a, b:7000,[::1]"}, endpoint{addrs: "a:6379,b:7000,[::1]:6379"}},
		{Config{Addr: "my_db-0.bücher.:1,[fe80::1%eth0]"}, endpoint{addrs: "my_db-0.bücher.:1,[fe80::1%eth0]:6379"}},
		{Config{URL: new("redis://u:p%40ss@a:1/3\n")}, endpoint{addrs: "a:1", username: "u", password: "p@ss", db: 3}},
		{Config{URL: new("valkeys://a/?addr=b&client_name=n")}, endpoint{addrs: "a:6379,b:6379", clientName: "n", useTLS: true}},
		{Config{URL: new("valkey://:old@a/3"), Password: new("new"), DB: new(0)}, endpoint{addrs: "a:6379", password: "new"}},
		{Config{URL: new("valkey://:kept@a"), Password: new("")}, endpoint{addrs: "a:6379", password: "kept"}},
		{Config{URL: new("unix://:p@/run/a,b.sock?db=2")}, endpoint{network: "unix", addrs: "/run/a,b.sock", password: "p", db: 2}},
		{
			Config{URL: new("valkey://a?master_set=m&sentinel_username=u&sentinel_password=p&dial_timeout=250ms")},
			endpoint{addrs: "a:26379", masterSet: "m", sentinelUsername: "u", sentinelPassword: "p", dialTimeout: 250 * time.Millisecond},
		},
	}
	for _, test := range tests {
		if test.want.network == "" {
			test.want.network = "tcp"
		}
		if test.want.dialTimeout == 0 {
			test.want.dialTimeout = 2 * time.Second
		}
		if got, err := test.config.endpoint(); err != nil || got != test.want {
			t.Errorf("endpoint = %+v, %v; want %+v", got, err, test.want)
		}
	}
}

func TestEndpoint_ErrorsNameCauseAndOmitPassword(t *testing.T) {
	for url, cause := range map[string]string{
		"":                                      "set url or addr",
		"a:6379":                                "must start with",
		"hunter2:x@a":                           "must start with",
		"valkey://":                             "no host",
		"valkey://:hunter2@:6379":               "no host",
		"valkey://:hunter2%@a":                  "malformed",
		"valkey://u:hunter2/x@a":                "malformed",
		"valkey://u:1#hunter2@a":                "malformed",
		"valkey://u:1/hunter2@a":                "database number",
		"valkey://u:1?hunter2@a":                "unknown parameter",
		"valkey://a?sentinel_password=&hunter2": "unknown parameter",
		"valkey://:hunter2@a?masterset=m":       `unknown parameter "masterset"`,
		"valkey://a?x=%":                        "malformed query",
		"valkey://a/1?db=2":                     "db more than once",
		"valkey://a/-1":                         "negative",
		"valkey://a:70000":                      "address 1",
		"valkey://a?addr=":                      "address 2",
		"valkey://a?dial_timeout=soon":          "duration",
		"valkeys://a?tls_cert_file=c":           "together",
		"valkeys://a?tls_ca_file=absent.pem":    "absent.pem",
		"valkeys://a?tls_ca_file=config.go":     "no PEM certificate",
		"unix://run/valkey.sock":                "one socket",
		"unix:///s?tls_ca_file=ca.pem":          "TLS",
	} {
		_, err := Config{URL: &url}.endpoint()
		assertError(t, err, cause)
	}
	for cause, config := range map[string]Config{
		"both":                 {URL: new("valkey://a"), Addr: "b"},
		"belongs in url":       {Addr: "valkey://:hunter2@a:1"},
		"address 1":            {Addr: ":6379"},
		"address 2":            {Addr: "a:6380,password=hunter2,ssl=True"},
		"must be a path":       {Addr: "a", TLSCertFile: "c", TLSKeyFile: "-----BEGIN PRIVATE KEY-----\nhunter2"},
		"client_name":          {Addr: "a", ClientName: "my app"},
		"key_prefix":           {Addr: "a", KeyPrefix: "{shop}"},
		"health_when_degraded": {Addr: "a", HealthWhenDegraded: "yes"},
		"dial_timeout_sec":     {Addr: "a", DialTimeoutSec: math.NaN()},
	} {
		_, err := config.endpoint()
		assertError(t, err, cause)
	}
}
