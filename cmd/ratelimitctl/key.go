package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/clientip"
)

// secretVariable is the environment variable for the app's KeyHasher secret. A flag would expose the secret in ps and
// the shell history.
const secretVariable = "RATELIMITCTL_SECRET"

const hashHelp = `Usage: ratelimitctl hash IDENTITY

Prints the HMAC that the app's KeyHasher computes for IDENTITY, which is not
normalized. The secret is read from ` + secretVariable + `.`

func runHash(args []string, c console) error {
	f := newFlagSet("hash", hashHelp)
	args, err := f.parse(args, c)
	if err != nil {
		return err
	}
	if len(args) != 1 || args[0] == "" {
		return f.usageErrorWithHelp("expected one IDENTITY argument")
	}
	key, err := hashIdentity(args[0])
	if err == nil {
		_, err = fmt.Fprintln(c.stdout, key)
	}
	return err
}

func hashIdentity(identity string) (string, error) {
	hasher, err := ratelimiter.NewKeyHasher(os.Getenv(secretVariable))
	if err != nil {
		return "", usageError("set %s to the app's hashing secret", secretVariable)
	}
	return hasher.Hash(identity), nil
}

// keyOptions holds the flags that map the KEY argument to the stored key.
type keyOptions struct {
	hash, ip, literal bool
	ipv6Prefix        int // 0 if the flag is not set
}

func (o *keyOptions) addFlags(f flagSet) {
	f.BoolVar(&o.hash, "hash", false, "KEY is an identity: use its HMAC, with the secret in "+secretVariable)
	f.BoolVar(&o.ip, "ip", false, "KEY is a client's address: use ClientIPKey's key, hashed if hash_ip_keys is on")
	f.IntVar(&o.ipv6Prefix, "ipv6-prefix", 0, "with --ip, the prefix length in `BITS` that identifies an IPv6 client, if not 64")
	f.BoolVar(&o.literal, "literal", false, "use KEY unchanged, even if it looks like an IP address")
}

func (o keyOptions) validate(f flagSet) error {
	switch {
	case o.hash && o.ip:
		return f.usageErrorWithHelp("use --hash or --ip, not both: --ip hashes the address if hash_ip_keys is on")
	case o.literal && (o.hash || o.ip):
		return f.usageErrorWithHelp("--literal uses KEY unchanged, so it cannot be combined with --hash or --ip")
	case o.ipv6Prefix != 0 && !o.ip:
		return f.usageErrorWithHelp("--ipv6-prefix requires --ip")
	case o.ipv6Prefix < 0 || o.ipv6Prefix > 128:
		return f.usageErrorWithHelp(fmt.Sprintf("--ipv6-prefix must be the app's IPv6Prefix, from 1 to 128, got %d", o.ipv6Prefix))
	}
	return nil
}

// resolveKey returns the key that the app uses for input, the KEY argument.
func (o keyOptions) resolveKey(input string, hashIPKeys bool) (string, error) {
	switch {
	case o.hash:
		return hashIdentity(input)
	case o.ip:
		return addressKey(input, cmp.Or(o.ipv6Prefix, clientip.DefaultIPv6Prefix), hashIPKeys)
	case !o.literal && isNonCanonicalAddress(input, hashIPKeys):
		return "", usageError("KEY looks like an IP address, but ClientIPKey and LimitByIP use a different key for that client: " +
			"use --ip with only the address, or --literal if the app's key is exactly KEY")
	}
	return input, nil
}

// isNonCanonicalAddress reports whether text is an IP address or network in a form that ClientIPKey never returns. A
// command on such a key would succeed without affecting the client.
func isNonCanonicalAddress(text string, hashIPKeys bool) bool {
	name, hasPrefix := strings.CutPrefix(text, clientip.KeyPrefix)
	addrText, _, isNetwork := strings.Cut(strings.TrimSpace(name), "/")
	addr, isAddr := clientip.ParseAddr(addrText)
	bits := clientip.DefaultIPv6Prefix
	if isNetwork {
		network, err := netip.ParsePrefix(strings.TrimSpace(name))
		isAddr, bits = err == nil, max(network.Bits(), 1)
	}
	if !isAddr {
		return false
	}
	return !hasPrefix || hashIPKeys || name != string(clientip.AppendName(nil, addr, bits))
}

// addressKey returns the app's ClientIPKey key for input, which is an IP address or the network of exactly one client.
func addressKey(input string, ipv6Prefix int, hashIPKeys bool) (string, error) {
	addr, err := netip.ParseAddr(input)
	if network, networkErr := netip.ParsePrefix(input); networkErr == nil {
		isOneClient := network.Addr().Is4() && network.IsSingleIP() || network.Addr().Is6() && network.Bits() == ipv6Prefix
		if !isOneClient {
			return "", usageError("with --ip, KEY must be one client: an IPv4 address or an IPv6 /%d, got a /%d", ipv6Prefix, network.Bits())
		}
		addr, err = network.Addr(), nil
	}
	if err != nil {
		return "", usageError("with --ip, KEY must be one IP address, with no port")
	}
	name := string(clientip.AppendName(nil, addr.Unmap().WithZone(""), ipv6Prefix))
	if hashIPKeys {
		name, err = hashIdentity(name)
	}
	if err != nil {
		return "", fmt.Errorf("hash_ip_keys is on: %w", err)
	}
	return clientip.KeyPrefix + name, nil
}
