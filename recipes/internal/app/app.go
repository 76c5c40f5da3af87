// Package app is the startup code shared by the recipes that use a host. Copy it along with any of them.
package app

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// Handler is a component that serves HTTP requests after its Init has run.
type Handler interface {
	host.Component
	http.Handler
}

// Options describes a program. Flags override the addresses and the path.
type Options struct {
	Handler    Handler
	Address    string // --server.address
	OpsAddress string // --ops-address
	LimitsPath string // --http-ratelimiter
	MaxBody    int64  // in bytes, for each request
}

// Main runs the handler, a limiter and, if one is configured, a Valkey peer until SIGINT or SIGTERM. On an error it
// exits with status 1.
func Main(opts Options) {
	h := host.New(host.Options{
		Logs:       host.LogSettings{ConfigSource: host.Source{Name: "logs"}},
		OpsAddress: opts.OpsAddress,
		Args:       os.Args[1:],
	})
	limits := ratelimiter.WithConfigSource(ratelimiter.ComponentName, opts.LimitsPath)
	if UsesValkey() {
		// The store-error policies handle an outage. Failing readiness would remove every replica from service at
		// once.
		h.Add(ratelimiter.New(limits), valkeypeer.New(
			valkeypeer.WithConfig(valkeypeer.Config{HealthWhenDegraded: "ready"}),
			valkeypeer.WithConfigSource(valkeypeer.ComponentName, "")))
	} else {
		h.Logger("main").Warn("using the memory store, so limits apply to this process only; set VALKEY_URL to share them")
		h.Add(ratelimiter.New(limits, ratelimiter.WithoutValkeyPeer()))
	}
	h.Add(opts.Handler, &server{handler: opts.Handler, address: opts.Address, maxBody: opts.MaxBody})

	if err := h.RunWithSignals(context.Background()); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, err)
		if errors.Is(err, os.ErrNotExist) {
			fmt.Fprintln(os.Stderr, "Run this from the repository's root, or set the files' paths with the flags that --help lists.")
		}
		os.Exit(1)
	}
}

// peerFlag matches --help too, so that it lists the peer's flags.
var peerFlag = regexp.MustCompile(`^--?(valkey|help|h)([.=]|$)`)

// UsesValkey reports whether an environment variable or a flag configures a Valkey server. The components must be
// chosen before the host parses either.
func UsesValkey() bool {
	return os.Getenv("VALKEY_URL") != "" || os.Getenv("VALKEY_ADDR") != "" ||
		slices.ContainsFunc(os.Args[1:], peerFlag.MatchString)
}
