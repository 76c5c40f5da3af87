package valkeypeer

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/valkey-io/valkey-go"
)

const redactedText = "[redacted]"

// redactedConfig is a Config with no secrets and no methods.
type redactedConfig Config

// redacted returns c without its secrets. That includes a secret in the wrong field: a URL in addr, or a private key
// instead of its path.
func (c Config) redacted() redactedConfig {
	for _, secret := range []**string{&c.URL, &c.Password, &c.SentinelPassword} {
		if *secret != nil {
			*secret = new(redactedText)
		}
	}
	if strings.ContainsAny(c.Addr, "@=/") {
		c.Addr = redactedText
	}
	for _, path := range []*string{&c.TLSCAFile, &c.TLSCertFile, &c.TLSKeyFile} {
		if isPEM(*path) {
			*path = redactedText
		}
	}
	return redactedConfig(c)
}

// MarshalJSON writes "[redacted]" for the URL and the passwords, since slog's JSON handler marshals any struct that
// contains a Config. To marshal the actual values, convert the Config to a type of your own, which has no methods.
func (c Config) MarshalJSON() ([]byte, error) { return json.Marshal(c.redacted()) }

// LogValue hides the secrets from every slog handler.
func (c Config) LogValue() slog.Value { return slog.AnyValue(c.redacted()) }

// Format prints the settings without their secrets.
func (c Config) Format(f fmt.State, verb rune) {
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), c.redacted())
}

// Format prints the peer's name, for every verb.
func (p *Peer) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "valkeypeer.Peer(%s)", p.name) }

// redactPasswords redacts the passwords in an error reply, since some servers quote the command that they reject.
func (e endpoint) redactPasswords(err error) error {
	if !isErrorReply(err) {
		return err
	}
	// Valkey truncates the quoted arguments, so they may contain part of a password.
	message, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	for _, password := range []string{e.password, e.sentinelPassword} {
		if password != "" {
			message = strings.ReplaceAll(message, password, redactedText)
		}
	}
	if message == err.Error() {
		return err
	}
	return errors.New(message)
}

// isErrorReply reports whether err is an error reply from the server.
func isErrorReply(err error) bool {
	_, ok := errors.AsType[*valkey.ValkeyError](err)
	return ok
}
