package valkeypeer

import (
	"context"
	"errors"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/async"
)

// MultiKeyScripts reports whether one script may access arbitrary keys on the current client. It is true if the
// server's HELLO reply says that it is standalone, as a primary under Sentinel does, unless multi_key_scripts
// overrides that. A proxy that routes a script by its first key would count the other keys on the wrong server, so it
// is false until the server has replied. It is always false on Cluster, and with no client.
//
// It never blocks. The result applies to one client: to detect a replacement, call Client before and after it, and
// compare. For a wrapped client, HELLO is sent by Init or Ping, or otherwise in the background.
func (p *Peer) MultiKeyScripts() bool {
	// The Load avoids a write to shared memory on the hot path.
	claimed := p.needsServerInfo.Load() && p.needsServerInfo.CompareAndSwap(true, false)
	if claimed {
		go p.fetchWrappedServerInfo(context.Background())
	}
	c := p.current.Load()
	return c != nil && c.multiKey.Load()
}

// multiKeySetting is multi_key_scripts as a value that can be compared.
type multiKeySetting int

const (
	multiKeyIfStandalone multiKeySetting = iota
	multiKeyOn
	multiKeyOff
)

func (c Config) multiKeySetting() multiKeySetting {
	switch {
	case c.MultiKeyScripts == nil:
		return multiKeyIfStandalone
	case *c.MultiKeyScripts:
		return multiKeyOn
	}
	return multiKeyOff
}

// serverInfo is a server's HELLO reply. It is empty if the server rejects HELLO, which no ACL does. INFO is no
// substitute: a sharding proxy forwards it to one shard, which reports that it is standalone.
type serverInfo struct{ server, mode, role string }

// fetchServerInfo fails only if there was no reply. Like ping, it does not pass ctx to the client.
func fetchServerInfo(ctx context.Context, client valkey.Client) (serverInfo, error) {
	return async.Run(ctx, func() (serverInfo, error) {
		reply := client.Do(context.Background(), client.B().Hello().Build())
		hello, _ := reply.AsMap()
		field := func(name string) string {
			message := hello[name]
			value, _ := message.ToString()
			return value
		}
		return serverInfo{field("server"), field("mode"), field("role")}, reply.NonValkeyError()
	})
}

// isStandalone is false for a proxy that replies to HELLO with its own name, whatever mode it reports.
func (info serverInfo) isStandalone() bool {
	return info.mode == "standalone" && (info.server == "valkey" || info.server == "redis")
}

// identify checks the type of a new connection's server. It detects a server that valkey-go mistook for a standalone
// one, as it does with any that rejects CLUSTER commands.
func (c *connection) identify(ctx context.Context) error {
	if c.client.Mode() == valkey.ClientModeCluster {
		return nil
	}
	var info serverInfo
	var err error
	if c.handshake == fullHandshake {
		info, err = fetchServerInfo(ctx, c.client)
	}
	switch {
	case err != nil:
		return err
	case info.mode == "cluster":
		return errors.New("the server is a cluster node, but its topology could not be read: the user needs +cluster|slots and +cluster|shards")
	case info.mode == "sentinel":
		return errors.New("the server is a sentinel: set master_set")
	}
	c.replica = info.role == "replica"
	setting := c.target.multiKey
	c.multiKey.Store(setting == multiKeyOn || setting == multiKeyIfStandalone && info.isStandalone())
	return nil
}

// identifyWrapped sends HELLO on a wrapped client, unless it has a reply or a request is in progress.
func (p *Peer) identifyWrapped(ctx context.Context) {
	claimed := p.needsServerInfo.CompareAndSwap(true, false)
	if claimed {
		p.fetchWrappedServerInfo(ctx)
	}
}

func (p *Peer) fetchWrappedServerInfo(ctx context.Context) {
	c := p.current.Load()
	if c.client.Mode() == valkey.ClientModeCluster {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	info, err := fetchServerInfo(ctx, c.client)
	c.multiKey.Store(info.isStandalone())
	p.needsServerInfo.Store(err != nil)
}
