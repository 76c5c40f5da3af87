package valkeystore

import (
	"context"
	"strings"

	"github.com/valkey-io/valkey-go"
)

// EvictionPolicy returns the maxmemory-policy of a server that may evict the limiter's keys, or "" if none may. known
// is false if no server replied to INFO.
func (s *Store) EvictionPolicy(ctx context.Context) (policy string, known bool) {
	client := s.opts.Client()
	if client == nil || client.Mode() == valkey.ClientModeStandalone && !s.opts.MultiKey() {
		return "", false // a proxy may disconnect on INFO, which would fail the calls in progress
	}
	for _, node := range client.Nodes() {
		info, err := node.Do(ctx, node.B().Info().Section("memory").Build()).ToString()
		if err != nil {
			continue
		}
		known = true
		p := infoField(info, "maxmemory_policy")
		evicts := p != "" && p != "noeviction" && infoField(info, "maxmemory") != "0"
		if evicts {
			return p, true
		}
	}
	return "", known
}

func infoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}
