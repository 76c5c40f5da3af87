package valkeypeer

import (
	"os"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestTLS_ServerNameAndSkipVerify(t *testing.T) {
	t.Parallel()
	s, otherCA := testserver.StartTLS(t), testserver.StartTLS(t)
	p, logs := startPeerWithLogs(t, WithURL(s.URL()+"&tls_server_name=localhost"))
	assertError(t, p.OnConfigReload("valkey", &Config{TLSServerName: "other.example"}), "not other.example")
	assertError(t, p.OnConfigReload("valkey", &Config{TLSServerName: "localhost:6379"}), "no scheme or port")
	assertError(t, p.OnConfigReload("valkey", &Config{TLSCAFile: otherCA.CAFile, TLSSkipVerify: new(false)}), "certificate")
	if strings.Contains(logs.String(), "WARN") {
		t.Errorf("got a warning without tls_skip_verify: %s", logs)
	}

	mustSucceed(t, p.OnConfigReload("valkey", &Config{TLSCAFile: otherCA.CAFile, TLSSkipVerify: new(true)}))
	mustSucceed(t, incr(p, "k"))
	if strings.Count(logs.String(), `WARN msg="tls_skip_verify is on`) != 1 {
		t.Errorf("want one warning: %s", logs)
	}
}

func TestTLS_ClientCertificateAndACLUser(t *testing.T) {
	t.Parallel()
	s, otherCA := testserver.StartTLS(t, "~app:*", "+ping", "+incr"), testserver.StartTLS(t)
	p := startPeer(t, WithURL(s.URL()))
	mustSucceed(t, incr(p, "app:k"))
	assertError(t, incr(p, "other"), "NOPERM")

	assertError(t, p.OnConfigReload("valkey", &Config{TLSCAFile: otherCA.CAFile}), "certificate")
	assertError(t, p.OnConfigReload("valkey", &Config{TLSKeyFile: otherCA.KeyFile}), "tls_key_file")
	assertError(t, p.OnConfigReload("valkey", &Config{TLSCertFile: otherCA.CertFile, TLSKeyFile: otherCA.KeyFile}), "connect to")

	// Without a URL scheme, the file settings alone enable TLS.
	byName := Config{
		Addr: strings.Replace(s.Addr(), "127.0.0.1", "localhost", 1), Username: s.Username, Password: &s.Password,
		TLSCAFile: s.CAFile, TLSCertFile: s.CertFile, TLSKeyFile: s.KeyFile,
	}
	mustSucceed(t, p.OnConfigReload("valkey", &byName))
	old := p.Client()
	pem, err := os.ReadFile(s.CertFile)
	mustSucceed(t, err)
	mustSucceed(t, os.WriteFile(s.CertFile, append(pem, '\n'), 0o600))
	mustSucceed(t, p.OnConfigReload("valkey", &byName))
	if p.Client() == old {
		t.Fatal("a changed certificate file kept the client")
	}
	mustSucceed(t, incr(p, "app:k"))
}

func TestServerName_UsesSeedNameForIPAddress(t *testing.T) {
	for _, test := range [][3]string{
		{"10.0.0.2:1", "seed:1", "seed"},
		{"node:1", "seed:1", "node"},
		{"10.0.0.2:1", "10.0.0.1:1", "10.0.0.2"},
	} {
		if got := serverName(test[0], test[1]); got != test[2] {
			t.Errorf("serverName(%s, %s) = %s", test[0], test[1], got)
		}
	}
}
