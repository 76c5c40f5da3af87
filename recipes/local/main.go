// Local rate-limits jobs within one process, with no server and no host. From the repository's root:
//
//	go run ./recipes/local
//
// It attempts five jobs under the limit of three per minute in config/local-limits.json. The flag -config sets that
// file's path.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

func main() {
	path := flag.String("config", "config/local-limits.json", "the limits, in JSON or YAML")
	flag.Parse()
	if err := run(context.Background(), *path); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string) error {
	rl, err := ratelimiter.Open(ctx, "memory://", ratelimiter.WithConfigSource(ratelimiter.ComponentName, path))
	if err != nil {
		return err
	}
	defer func() { _ = rl.Shutdown(ctx) }()
	jobs, err := rl.Quota("jobs")
	if err != nil {
		return err
	}
	for job := 1; job <= 5; job++ {
		switch res, err := jobs.Allow(ctx, "reports"); {
		case err != nil:
			return err
		case res.Allowed:
			fmt.Printf("job %d: allowed, %d left\n", job, res.Remaining)
		default:
			fmt.Printf("job %d: denied, retry in %v\n", job, res.RetryAfter.Round(time.Second))
		}
	}
	return nil
}
