package valkeystore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// Primaries is the set of servers that own keys.
type Primaries struct {
	// Nodes maps each address to a client that talks only to that server, even after a failover.
	Nodes map[string]valkey.Client
	slots []string // the node ID of each hash slot; nil unless it is a cluster
}

// FindPrimaries returns every primary. It fails if a hash slot has no primary that the client knows.
func FindPrimaries(ctx context.Context, client valkey.Client, timeout time.Duration) (Primaries, error) {
	nodes := client.Nodes()
	if client.Mode() != valkey.ClientModeCluster {
		return Primaries{Nodes: nodes}, nil
	}
	ranges, err := readSlotRanges(ctx, nodes, timeout)
	if err != nil {
		return Primaries{}, err
	}
	found := Primaries{Nodes: map[string]valkey.Client{}, slots: ownersOf(ranges)}
	if slices.Contains(found.slots, "") {
		return Primaries{}, batcher.NewStoreError(errUnassignedSlots.Error())
	}
	for _, r := range ranges {
		if nodes[r.addr] == nil {
			return Primaries{}, batcher.NewStoreError(fmt.Sprintf("cluster primary %s is not in the client's node list", r.addr))
		}
		found.Nodes[r.addr] = nodes[r.addr]
	}
	return found, nil
}
