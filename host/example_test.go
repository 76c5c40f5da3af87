package host_test

import (
	"context"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/ratelimiter/ratelimiter/host"
)

type greeterConfig struct {
	Greeting string        `json:"greeting"`
	Every    time.Duration `json:"every"`
}

type greeter struct{ config atomic.Pointer[greeterConfig] }

func (*greeter) Name() string { return "greeter" }

func (*greeter) RegisterConfigSources(c *host.Config) error {
	return host.AddSource[greeterConfig](c, host.Source{Name: "greeter"})
}

func (g *greeter) OnConfigReload(_ string, cfg any) error {
	g.config.Store(cfg.(*greeterConfig))
	return nil
}

func (g *greeter) Init(context.Context, *host.Host) error {
	config := g.config.Load()
	fmt.Println(config.Greeting, "every", config.Every)
	return nil
}

func (*greeter) Shutdown(context.Context) error {
	fmt.Println("goodbye")
	return nil
}

// A program's main would pass os.Args[1:], and call RunWithSignals in place of Init and Shutdown.
func Example() {
	ctx := context.Background()
	h := host.New(host.Options{
		Components: []host.Component{&greeter{}},
		Args:       []string{"--greeter.greeting=hello", "--greeter.every=90s"},
	})
	if err := h.Init(ctx); err != nil {
		log.Fatal(err)
	}
	if err := h.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// hello every 1m30s
	// goodbye
}
