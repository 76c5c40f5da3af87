package valkeystore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/async"
	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

const (
	slotCount = 16384
	// The slot map is refreshed every refreshInterval, and every checkInterval while a server is failing.
	refreshInterval = 2 * time.Second
	checkInterval   = 200 * time.Millisecond
)

// slotMap maps a cluster's keys to primaries, so that one node's failure delays no other node's keys. The client does
// the actual routing: a stale map only puts calls in the wrong queue. The zero value is a single server.
type slotMap struct {
	slots []string // the node ID of each hash slot
	nodes map[string]bool
}

func (m *slotMap) node(key string) string {
	if m.slots == nil {
		return ""
	}
	cmd := valkey.Completed{}.SetSlot(key)
	return m.slots[cmd.Slot()%slotCount]
}

func (m *slotMap) list() []string { return slices.Collect(maps.Keys(m.nodes)) }

// Node is the ID of the cluster node that has a key, or "" for any other server.
func (s *Store) Node(key string) string { return s.slotMap.Load().node(key) }

// Serves reports whether a node has keys.
func (s *Store) Serves(node string) bool {
	r := s.slotMap.Load()
	return r.nodes[node] || r.slots == nil && node == ""
}

func (s *Store) followTopology(ctx context.Context) {
	for last := time.Now(); async.Sleep(ctx, checkInterval); {
		failed := s.failed.Swap(false)
		noSlotMap := s.slotMap.Load().slots == nil
		if failed || noSlotMap || time.Since(last) >= refreshInterval {
			s.refreshSlotMap(ctx)
			last = time.Now()
		}
	}
}

// refreshSlotMap keeps the current map if no node replies.
func (s *Store) refreshSlotMap(ctx context.Context) {
	client := s.opts.Client()
	if client == nil {
		return
	}
	r := &slotMap{}
	if client.Mode() == valkey.ClientModeCluster {
		ranges, err := readSlotRanges(ctx, client.Nodes(), s.opts.Timeout())
		if err != nil {
			return
		}
		r.slots = ownersOf(ranges)
		r.nodes = map[string]bool{}
		for _, node := range r.slots {
			r.nodes[node] = true
		}
	}
	s.slotMap.Store(r)
}

// readSlotRanges returns the first reply to CLUSTER SLOTS. Any node may be unresponsive, so the request is hedged:
// it goes to one more node after each hedgeDelay or failure.
func readSlotRanges(ctx context.Context, nodes map[string]valkey.Client, timeout time.Duration) ([]slotRange, error) {
	const hedgeDelay = 50 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	type reply struct {
		ranges []slotRange
		err    error
	}
	replies, addrs := make(chan reply, len(nodes)), slices.Collect(maps.Keys(nodes))
	err := errNoConnection
	for sent, failed := 0, 0; failed < len(addrs); {
		var hedge <-chan time.Time
		if sent < len(addrs) {
			addr := addrs[sent]
			sent, hedge = sent+1, time.After(hedgeDelay)
			go func() {
				message, err := DoWithTimeout(ctx, nodes[addr], nodes[addr].B().ClusterSlots().Build(), timeout)
				replies <- reply{parseRanges(message, addr), err}
			}()
		}
		select {
		case r := <-replies:
			if len(r.ranges) > 0 {
				return r.ranges, nil
			}
			failed, err = failed+1, batcher.NewStoreError(fmt.Sprint("CLUSTER SLOTS: ", cmp.Or(r.err, errUnassignedSlots)))
		case <-hedge:
		}
	}
	return nil, err
}

var errUnassignedSlots = errors.New("some hash slots have no primary")

// slotRange is a range of hash slots, and its primary.
type slotRange struct {
	first, last int64
	addr        string
	id          string
}

// parseRanges parses the reply of the node at source to CLUSTER SLOTS. Each item is [first, last, [host, port, id],
// replicas...].
func parseRanges(reply valkey.ValkeyMessage, source string) (ranges []slotRange) {
	sourceHost, _, _ := net.SplitHostPort(source)
	items, _ := reply.ToArray()
	for _, item := range items {
		fields, _ := item.ToArray()
		if len(fields) < 3 {
			continue
		}
		primary, _ := fields[2].ToArray()
		if len(primary) < 3 {
			continue
		}
		var r slotRange
		r.first, _ = fields[0].AsInt64()
		r.last, _ = fields[1].AsInt64()
		host, _ := primary[0].ToString() // empty for a node on the same host as source
		port, _ := primary[1].AsInt64()
		r.addr = net.JoinHostPort(cmp.Or(host, sourceHost), strconv.FormatInt(port, 10))
		r.id, _ = primary[2].ToString()
		ranges = append(ranges, r)
	}
	return ranges
}

// ownersOf returns the node ID of each hash slot's primary, or "" for an unassigned one.
func ownersOf(ranges []slotRange) []string {
	owners := make([]string, slotCount)
	for _, r := range ranges {
		for slot := max(r.first, 0); slot <= min(r.last, slotCount-1); slot++ {
			owners[slot] = r.id
		}
	}
	return owners
}
