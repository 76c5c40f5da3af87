package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
)

var discardLogger = slog.New(slog.DiscardHandler)

// appConfig holds the flags that specify the app's config sources and how the app constructs its limiter.
type appConfig struct {
	file         string
	format       host.Format
	code         string // path of a config file equivalent to the app's options and NewQuota calls
	envPrefix    string // "" disables environment variables
	open, memory bool
}

func (a *appConfig) addFlags(f flagSet) {
	f.nonEmptyStringVar(&a.code, "code", "a config `FILE` with the options and quotas that the app sets in code")
	f.Func("format", "the config file's `FORMAT`, json or yaml, if its extension does not indicate it", func(value string) error {
		a.format = host.Format(strings.ToLower(value))
		if a.format != host.FormatJSON && a.format != host.FormatYAML {
			return errors.New("must be json or yaml")
		}
		return nil
	})
}

// addDeploymentFlags is addFlags for a command that connects to the store, where the app's environment variables
// apply.
func (a *appConfig) addDeploymentFlags(f flagSet) {
	a.open = true // Open's defaults affect no key or rule, and make every app's file valid
	a.addFlags(f)
	f.nonEmptyStringVar(&a.file, "config", "the app's config `FILE`, if it has one")
	f.StringVar(&a.envPrefix, "env-prefix", "HTTP_RATELIMITER", "the `PREFIX` of the limiter's environment variables, if not HTTP_RATELIMITER; '' for none")
}

// configure returns a limiter that has validated and applied the app's config, but is not started.
func (a appConfig) configure(ctx context.Context) (*ratelimiter.RateLimiter, error) {
	var opts []ratelimiter.Option
	if a.open {
		opts = append(opts, ratelimiter.WithDefaults())
	}
	if a.memory {
		opts = append(opts, ratelimiter.WithoutValkeyPeer())
	}
	code, err := readConfig[ratelimiter.Config](ctx, host.Source{Name: "code", Path: a.code, NoEnv: true})
	if err != nil {
		return nil, err
	}
	file, err := readConfig[ratelimiter.Config](ctx, host.Source{
		Name: ratelimiter.ComponentName, Path: a.file, Format: a.format, EnvPrefix: a.envPrefix, NoEnv: a.envPrefix == "",
	})
	if err != nil {
		return nil, err
	}
	rl := ratelimiter.New(append(opts, ratelimiter.WithConfig(*code))...)
	if err := rl.OnConfigReload(ratelimiter.ComponentName, file); err != nil {
		return nil, fmt.Errorf("%s: %w", a.describeSource(), err)
	}
	return rl, nil
}

// describeSource returns the config's source, for use in a message.
func (a appConfig) describeSource() string {
	switch {
	case a.file != "" && a.code != "":
		return a.file + " with " + a.code
	case a.file != "" || a.code != "":
		return a.file + a.code
	}
	return "the settings (--config is not set)"
}

// readConfig decodes source through a host, so that the result is the same as in the app.
func readConfig[T any](ctx context.Context, source host.Source) (*T, error) {
	reader := &configReader[T]{source: source}
	h := host.New(host.Options{Components: []host.Component{reader}, Logs: host.LogSettings{Logger: discardLogger}})
	if err := errors.Join(h.Init(ctx), h.Shutdown(ctx)); err != nil {
		return nil, err
	}
	return reader.config, nil
}

// configReader is a host component that only stores its config.
type configReader[T any] struct {
	source host.Source
	config *T
}

var _ host.Configurable = (*configReader[ratelimiter.Config])(nil)

func (*configReader[T]) Name() string                           { return "reader" }
func (*configReader[T]) Init(context.Context, *host.Host) error { return nil }
func (*configReader[T]) Shutdown(context.Context) error         { return nil }

func (r *configReader[T]) RegisterConfigSources(c *host.Config) error {
	return host.AddSource[T](c, r.source)
}

func (r *configReader[T]) OnConfigReload(_ string, cfg any) error {
	r.config = cfg.(*T)
	return nil
}
