//go:build soak

package soak_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

const (
	// replicaURLEnv is the environment variable that makes the test binary a limiter process, which runs until stdin
	// closes.
	replicaURLEnv = "RATELIMITER_SOAK_URL"

	limit = 30
	// Prefetched keys receive ten times the calls, so that the rate is high enough for prefetching.
	prefetchedLimit, prefetchedCallInterval = 2000, time.Millisecond
	// All replicas share a key for one wall-clock second. Its window is longer than any call's latency.
	window           = 10 * time.Second
	callersPerStream = 2
	callInterval     = 10 * time.Millisecond
)

var policies = []ratelimiter.StorageErrorPolicy{
	ratelimiter.StorageFailOpen, ratelimiter.StorageFailClosed, ratelimiter.StorageMemoryFallback,
}

// key identifies the calls of one kind, under one policy, in one second.
type key struct {
	Policy     ratelimiter.StorageErrorPolicy `json:",omitzero"`
	Quota      bool
	Prefetched bool `json:",omitzero"`
	Second     int64
}

func (k key) limit() int {
	if k.Prefetched {
		return prefetchedLimit
	}
	return limit
}

// callCounts counts a key's calls by outcome.
type callCounts struct{ Calls, StoreResults, StoreAdmitted, PolicyAdmitted int }

// reportLine is a line of a replica's output: a caller's counts for a key, or a memory sample of the process.
type reportLine struct {
	Key              key
	Counts           callCounts
	Heap, Goroutines int
}

func TestMain(m *testing.M) {
	url := os.Getenv(replicaURLEnv)
	if url == "" {
		os.Exit(m.Run())
	}
	exitOnError(runReplica(url))
}

func exitOnError(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "replica:", err)
		os.Exit(1)
	}
}

func runReplica(url string) error {
	rl, err := ratelimiter.Open(context.Background(), url, ratelimiter.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	login, err := newLoginQuota(rl)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var running sync.WaitGroup
	running.Go(func() { sampleMemory(ctx) })
	running.Go(func() { callLockedKey(ctx, login) })
	for _, policy := range policies {
		quota, err := rl.NewQuota(policy.String(), ratelimiter.QuotaConfig{
			OnStoreError: policy, FallbackDivisor: replicaCount,
			Rules: []ratelimiter.Rule{{Algorithm: ratelimiter.SlidingLog, Limit: limit, Window: window}},
		})
		if err != nil {
			return err
		}
		for range callersPerStream {
			running.Go(func() { runCaller(ctx, key{Policy: policy, Quota: true}, quota.Allow) })
			running.Go(func() {
				runCaller(ctx, key{Policy: policy}, func(ctx context.Context, name string) (ratelimiter.Result, error) {
					return rl.AllowWithPolicy(ctx, name, limit, window, policy)
				})
			})
		}
	}
	prefetched, err := rl.NewQuota("prefetched", ratelimiter.QuotaConfig{
		OnStoreError: ratelimiter.StorageFailClosed, Prefetch: 1000, Rules: []ratelimiter.Rule{{Limit: prefetchedLimit, Window: window}},
	})
	if err != nil {
		return err
	}
	for range callersPerStream {
		running.Go(func() {
			runCaller(ctx, key{Policy: ratelimiter.StorageFailClosed, Quota: true, Prefetched: true}, prefetched.Allow)
		})
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	stop()
	running.Wait()
	return errors.Join(err, rl.Shutdown(context.Background()))
}

func runCaller(ctx context.Context, k key, allow func(context.Context, string) (ratelimiter.Result, error)) {
	for ctx.Err() == nil {
		var counts callCounts
		for k.Second = time.Now().Unix(); time.Now().Unix() == k.Second; {
			res, err := allow(context.Background(), fmt.Sprint(k))
			counts.record(res, err)
			if k.Prefetched {
				time.Sleep(prefetchedCallInterval)
				continue
			}
			// A key that is used only once must leak no memory.
			_, _ = allow(context.Background(), fmt.Sprint(os.Getpid(), time.Now().UnixNano()))
			time.Sleep(callInterval)
		}
		writeReport(reportLine{Key: k, Counts: counts})
	}
}

func (c *callCounts) record(res ratelimiter.Result, err error) {
	c.Calls++
	switch {
	case err != nil && (res.Allowed || !errors.Is(err, ratelimiter.ErrStoreUnavailable) && !errors.Is(err, ratelimiter.ErrOverloaded)):
		exitOnError(fmt.Errorf("a call = %+v, %w", res, err))
	case res.Degraded && res.Allowed:
		c.PolicyAdmitted++
	case !res.Degraded && err == nil:
		if c.StoreResults++; res.Allowed {
			c.StoreAdmitted++
		}
	}
}

func sampleMemory(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		writeReport(reportLine{Key: key{Second: time.Now().Unix()}, Heap: int(stats.HeapAlloc), Goroutines: runtime.NumGoroutine()})
	}
}

func writeReport(r reportLine) { exitOnError(json.NewEncoder(os.Stdout).Encode(r)) }
