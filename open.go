package ratelimiter

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"regexp"
	"strings"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// Open returns a running limiter, and requires no host. The scheme of url is valkey, valkeys, redis, rediss or unix;
// "memory://" counts in this process only. An empty url is an error unless [WithPeer] or [WithStore] is given, so that
// an unset environment variable never results in per-replica limits.
//
// Open returns an error if the store is unreachable or fails its health check, unless [WithStartDegraded] is set. It
// applies the presets of [WithDefaults]. It watches the file of [WithConfigSource] for changes, and installs no signal
// handler.
func Open(ctx context.Context, url string, opts ...Option) (*RateLimiter, error) {
	url = strings.TrimSpace(url)
	memory := strings.EqualFold(url, "memory://")
	rl := New(append([]Option{WithDefaults(), func(o *options) { o.noPeer = memory }}, opts...)...)

	components := []host.Component{ownedComponent{rl}}
	switch {
	case url != "" && rl.opts.hasStore:
		return nil, errors.New("ratelimiter: Open: a URL and WithStore are mutually exclusive")
	case url == "" && rl.opts.peer == nil && !rl.opts.hasStore:
		return nil, errors.New(`ratelimiter: Open: the URL is empty: expected a Valkey URL, or "memory://" to count in this process only`)
	case url != "" && rl.opts.peer != nil:
		return nil, errors.New("ratelimiter: Open: a URL and WithPeer are mutually exclusive")
	case url != "" && !memory && rl.opts.noPeer:
		return nil, errors.New("ratelimiter: Open: a Valkey URL and WithoutValkeyPeer are mutually exclusive")
	case sqlURLPattern.MatchString(url):
		return nil, errors.New("ratelimiter: Open: SQL database URLs are not supported: pass an empty URL, and WithStore with a store from package sqlstore")
	case url != "" && !memory:
		// The limiter's Init decides whether an unreachable server is fatal, after the config file is loaded.
		components = append(components, valkeypeer.New(
			valkeypeer.WithURL(url), valkeypeer.WithName(rl.opts.valkeyName), valkeypeer.WithDegradedMode(true)))
	}

	rl.ownHost = host.New(host.Options{
		Components: components,
		Logs:       host.LogSettings{Logger: cmp.Or(rl.opts.logger, slog.Default())},
	})
	if err := rl.ownHost.Init(ctx); err != nil {
		return nil, err
	}
	return rl, nil
}

var sqlURLPattern = regexp.MustCompile(`(?i)^(postgres(ql)?|sqlite3?|file):`)

// ownedComponent adapts a limiter to the host that Open creates for it. It overrides Shutdown, so that the limiter's
// Shutdown and the host's do not call each other recursively.
type ownedComponent struct{ *RateLimiter }

func (o ownedComponent) Shutdown(ctx context.Context) error { return o.closeEngine(ctx) }
