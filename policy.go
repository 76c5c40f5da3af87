package ratelimiter

import (
	"fmt"

	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// StorageErrorPolicy decides a call when the store fails. The zero value is invalid.
type StorageErrorPolicy uint8

const (
	// StorageFailOpen allows the call.
	StorageFailOpen = StorageErrorPolicy(engine.FailOpen)
	// StorageFailClosed returns the error.
	StorageFailClosed = StorageErrorPolicy(engine.FailClosed)
	// StorageMemoryFallback counts in this process's memory. It requires use_memory_fallback.
	StorageMemoryFallback = StorageErrorPolicy(engine.MemoryFallback)
)

var policyNames = enum{1: "fail_open", "fail_closed", "memory_fallback"}

func (p StorageErrorPolicy) String() string { return policyNames.format(uint8(p)) }

// MarshalText returns the policy's name in a config file.
func (p StorageErrorPolicy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText parses fail_open, fail_closed or memory_fallback.
func (p *StorageErrorPolicy) UnmarshalText(text []byte) error {
	return parseEnum(policyNames, string(text), p)
}

var errNoPolicy = fmt.Errorf("a store-error policy is required: one of %s", policyNames.joinNames())

func (p StorageErrorPolicy) check(memoryFallback bool) error {
	if !policyNames.contains(uint8(p)) {
		return errNoPolicy
	}
	if p == StorageMemoryFallback && !memoryFallback {
		return ErrMemoryFallbackDisabled
	}
	return nil
}

// MapFullPolicy decides a call for a new key when the memory table is full.
type MapFullPolicy uint8

const (
	// MapFullAllow allows the call without counting it.
	MapFullAllow = MapFullPolicy(engine.FullAllow)
	// MapFullDeny denies the call, with the reason [MemoryFull].
	MapFullDeny = MapFullPolicy(engine.FullDeny)
)

var mapFullNames = enum{1: "allow", "deny"}

// MissingTTLPolicy decides a call that finds a counter with no TTL. Under either policy, the counter is deleted.
type MissingTTLPolicy uint8

const (
	// MissingTTLProceed starts a new window.
	MissingTTLProceed MissingTTLPolicy = iota + 1
	// MissingTTLError returns [ErrMissingTTL].
	MissingTTLError
)

var missingTTLNames = enum{1: "proceed", "error"}
