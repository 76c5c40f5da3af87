package ratelimiter

import (
	"crypto/fips140"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"sync"

	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// KeyHasher hashes identities, such as email addresses, so that the store never contains them. Every replica must use
// the same secret. Formatting a KeyHasher never prints the secret.
type KeyHasher struct {
	macs *sync.Pool // of *mac; only its New closure references the secret
}

type mac struct {
	hash.Hash
	buf []byte
}

// NewKeyHasher returns a hasher for secret, which must not be empty.
func NewKeyHasher(secret string) (*KeyHasher, error) {
	if secret == "" {
		return nil, errcontext.Errorf("ratelimiter", "the hashing secret must not be empty")
	}
	const minFIPSSecretLength = 14
	if fips140.Enforced() && len(secret) < minFIPSSecretLength {
		return nil, errcontext.Errorf("ratelimiter", "in FIPS 140-only mode the hashing secret must have at least 14 bytes")
	}
	return &KeyHasher{&sync.Pool{New: func() any { return &mac{Hash: hmac.New(sha256.New, []byte(secret))} }}}, nil
}

// Hash returns the HMAC-SHA256 of part, as 64 lower-case hex digits.
func (h *KeyHasher) Hash(part string) string {
	m := h.macs.Get().(*mac)
	defer h.macs.Put(m)
	m.Reset()
	m.buf = append(m.buf[:0], part...)
	m.Write(m.buf)
	m.buf = m.Sum(m.buf[:0])
	var digits [2 * sha256.Size]byte
	hex.Encode(digits[:], m.buf)
	return string(digits[:])
}

// HashKey calls [NewKeyHasher] with secret, and then [KeyHasher.Hash] with part.
func HashKey(secret, part string) (string, error) {
	h, err := NewKeyHasher(secret)
	if err != nil {
		return "", err
	}
	return h.Hash(part), nil
}
