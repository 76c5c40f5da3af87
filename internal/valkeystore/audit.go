package valkeystore

import (
	"context"
	"fmt"
	"slices"
)

// Audit is a stricter HealthCheck, for ratelimitctl. Every node of a cluster must run the scripts, have memory for a
// new key, and allow every command that the scripts can call.
func (s *Store) Audit(ctx context.Context) error {
	r := s.slotMap.Load()
	if r.slots == nil {
		return s.auditNode(ctx, "")
	}
	for _, node := range slices.Sorted(slices.Values(r.list())) {
		if err := s.auditNode(ctx, node); err != nil {
			return fmt.Errorf("node %s: %w", node, err)
		}
	}
	return nil
}

func (s *Store) auditNode(ctx context.Context, node string) error {
	if err := s.checkNode(ctx, node); err != nil {
		return err
	}
	key := s.probeKey(node, true)
	if s.isOutOfMemory(ctx, key) {
		return fmt.Errorf("%w; raise maxmemory, or free some memory", errOutOfMemory)
	}
	if rejected := s.findRejectedCommand(ctx, key); rejected != "" {
		return fmt.Errorf("the server rejects %s, which some calls require: grant this user the commands that docs/valkey.md lists", rejected)
	}
	return nil
}

// isOutOfMemory reports whether the server that owns key rejects new keys. HealthCheck accepts such a server.
func (s *Store) isOutOfMemory(ctx context.Context, key string) bool {
	client := s.opts.Client()
	if client == nil {
		return false
	}
	const script = "return redis.call('SET', KEYS[1], '0', 'PX', 1000)"
	err := client.Do(ctx, client.B().Eval().Script(script).Numkeys(1).Key(key+"?").Build()).Error()
	return err != nil && outOfMemoryPattern.MatchString(err.Error())
}
