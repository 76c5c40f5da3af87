package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// TLS is a server that requires a client certificate and an ACL user. Its Do and Client use a separate plaintext port.
type TLS struct {
	*Server
	// CAFile is the CA of both sides. CertFile and KeyFile are the client's. All are PEM files.
	CAFile, CertFile, KeyFile string
	Username, Password        string

	tlsPort int
	certs   *certificates
}

// StartTLS starts a server whose default user is disabled. Its ACL user has aclRules ("~rl:*", "+ping"), or all
// permissions if aclRules is empty.
func StartTLS(tb testing.TB, aclRules ...string) *TLS {
	tb.Helper()
	if len(aclRules) == 0 {
		aclRules = []string{"~*", "&*", "+@all"}
	}
	certs := newCertificates(tb)
	s := &TLS{
		CAFile: certs.ca.certFile, CertFile: certs.client.certFile, KeyFile: certs.client.keyFile,
		Username: "app", Password: rand.Text(), tlsPort: reservePort(tb), certs: certs,
	}
	s.Server = startServer(tb, reservePort(tb), append(certs.settings(s.tlsPort),
		"user default off",
		fmt.Sprintf("user %s on >%s %s", s.Username, s.Password, strings.Join(aclRules, " ")),
	))
	return s
}

// Addr returns the host:port of the TLS listener.
func (s *TLS) Addr() string { return formatAddress(s.tlsPort) }

// URL returns a valkeys:// URL with the user's credentials and the three files.
func (s *TLS) URL() string {
	u := url.URL{Scheme: "valkeys", User: url.UserPassword(s.Username, s.Password), Host: s.Addr(), RawQuery: s.certs.query()}
	return u.String()
}

// certificates holds a CA, and the server and client certificates that it signed.
type certificates struct{ ca, server, client *keyPair }

func newCertificates(tb testing.TB) *certificates {
	tb.Helper()
	ca := issueCertificate(tb, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	server := issueCertificate(tb, &x509.Certificate{
		Subject: pkix.Name{CommonName: "server"}, IPAddresses: []net.IP{net.ParseIP(loopback)}, DNSNames: []string{"localhost"},
	}, ca)
	client := issueCertificate(tb, &x509.Certificate{Subject: pkix.Name{CommonName: "client"}}, ca)
	return &certificates{ca, server, client}
}

// settings returns the config lines that enable TLS on port and require a client certificate.
func (c *certificates) settings(port int) []string {
	return []string{
		fmt.Sprint("tls-port ", port),
		fmt.Sprintf("tls-ca-cert-file %q", c.ca.certFile),
		fmt.Sprintf("tls-cert-file %q", c.server.certFile),
		fmt.Sprintf("tls-key-file %q", c.server.keyFile),
		"tls-auth-clients yes",
	}
}

// query returns the URL parameters for the client's PEM files.
func (c *certificates) query() string {
	return url.Values{"tls_ca_file": {c.ca.certFile}, "tls_cert_file": {c.client.certFile}, "tls_key_file": {c.client.keyFile}}.Encode()
}

type keyPair struct {
	template          *x509.Certificate
	key               *ecdsa.PrivateKey
	certFile, keyFile string
}

// issueCertificate writes a new key and its certificate, which is signed by signer, or self-signed if signer is nil.
func issueCertificate(tb testing.TB, template *x509.Certificate, signer *keyPair) *keyPair {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	requireNoError(tb, err)
	dir := tb.TempDir()
	pair := &keyPair{template, key, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	if signer == nil {
		signer = pair
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.template, key.Public(), signer.key)
	requireNoError(tb, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	requireNoError(tb, err)
	requireNoError(tb, os.WriteFile(pair.certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	requireNoError(tb, os.WriteFile(pair.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return pair
}
