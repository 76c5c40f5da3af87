package valkeypeer

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/hooks"
)

// tlsFiles holds the files' contents, so that a certificate renewed at the same path changes the endpoint.
type tlsFiles struct{ ca, cert, key string }

func (c Config) hasTLSSettings() bool {
	return cmp.Or(c.TLSCAFile, c.TLSCertFile, c.TLSKeyFile, c.TLSServerName) != "" || isTrue(c.TLSSkipVerify)
}

func readTLSFiles(c Config) (tlsFiles, error) {
	if (c.TLSCertFile == "") != (c.TLSKeyFile == "") {
		return tlsFiles{}, errors.New("tls_cert_file and tls_key_file must be set together")
	}
	ca, caErr := readPEM("tls_ca_file", c.TLSCAFile)
	cert, certErr := readPEM("tls_cert_file", c.TLSCertFile)
	key, keyErr := readPEM("tls_key_file", c.TLSKeyFile)
	files := tlsFiles{ca, cert, key}
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return files, err
	}
	_, err := files.config()
	return files, err
}

func readPEM(setting, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	if isPEM(path) { // The error does not quote path, since it may be a private key.
		return "", fmt.Errorf("%s must be a path, not the PEM text itself", setting)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", setting, err)
	}
	if len(content) == 0 {
		return "", fmt.Errorf("%s: %s is empty", setting, path)
	}
	return string(content), nil
}

func isPEM(text string) bool { return strings.Contains(text, "-----BEGIN") }

func (f tlsFiles) config() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.ca != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(f.ca)) {
			return nil, errors.New("tls_ca_file contains no PEM certificate")
		}
	}
	if f.cert != "" {
		pair, err := tls.X509KeyPair([]byte(f.cert), []byte(f.key))
		if err != nil {
			return nil, fmt.Errorf("tls_cert_file and tls_key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// serverName returns the name against which addr's certificate is verified. Clusters and sentinels often announce IP
// addresses, while their certificates are issued for the first seed's host name.
func serverName(addr, firstSeed string) string {
	host, _, _ := net.SplitHostPort(addr)
	seed, _, _ := net.SplitHostPort(firstSeed)
	if net.ParseIP(host) != nil && net.ParseIP(seed) == nil {
		return seed
	}
	return host
}

// tlsState implements [hooks.Peer.TLS].
func (p *Peer) tlsState() hooks.TLSState {
	c := p.current.Load()
	if c == nil {
		return hooks.TLSState{}
	}
	return hooks.TLSState{Enabled: c.target.useTLS, SkipVerify: c.target.skipVerify}
}
