package bench

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	goredisstore "github.com/throttled/throttled/v2/store/goredisstore.v9"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
	"github.com/valkey-io/valkey-go"
	"golang.org/x/time/rate"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

// Both durations are longer than a run, so no window expires and no bucket refills a whole token: every call must
// still be counted at the end of the run.
const (
	window         = time.Hour
	refillInterval = 2 * time.Minute // time to refill one token
)

// limiter is an implementation that is set up for one workload.
type limiter struct {
	// allow makes one call, and returns the key's remaining units.
	allow func(ctx context.Context, key string) (ok bool, remaining int64, err error)
	// remaining returns a key's remaining units. It is set if allow does not report them.
	remaining func(key string) int64
	// total returns the units counted on all keys. It is set if the limiter needs no warm-up and sums its own usage.
	total func() int64

	prefetches       bool // it prefetches units, and later refunds the unused ones
	refundsEveryCall bool // each call refunds its own charge
}

// implementation opens a limiter with a limit of f.limit units for each key.
type implementation struct {
	name        string
	openLimiter func(tb testing.TB, f *fixture) limiter
	// requiredCommand, if set, is a command that the server must support; otherwise the implementation is skipped.
	requiredCommand string
}

var plainScript = valkey.NewLuaScript(`local n = redis.call('INCR', KEYS[1])
if n == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return {n, redis.call('PTTL', KEYS[1])}`)

// plainLoop makes one script call on valkey-go for each decision. The fastest option depends on the number of callers,
// so each option is a separate baseline.
func plainLoop(name string, option valkey.ClientOption) implementation {
	return implementation{name: name, openLimiter: func(tb testing.TB, f *fixture) limiter {
		client := f.newValkeyClient(tb, option)
		prefix, args, limit := f.newName()+":", []string{strconv.FormatInt(window.Milliseconds(), 10)}, f.limit
		return limiter{allow: func(ctx context.Context, key string) (bool, int64, error) {
			reply, err := plainScript.Exec(ctx, client, []string{prefix + key}, args).ToArray()
			if err != nil {
				return false, 0, err
			}
			n, err := reply[0].ToInt64()
			return n <= limit, limit - n, err
		}}
	}}
}

// increxLoop sends one INCREX for each decision. It runs no script, but unlike the other baselines it gets no retry
// time.
func increxLoop(name string, option valkey.ClientOption) implementation {
	return implementation{name: name, requiredCommand: "INCREX", openLimiter: func(tb testing.TB, f *fixture) limiter {
		client, prefix, limit := f.newValkeyClient(tb, option), f.newName()+":", f.limit
		return limiter{allow: func(ctx context.Context, key string) (bool, int64, error) {
			command := client.B().Increx().Key(prefix + key).Byint(1).PxMilliseconds(window.Milliseconds()).Enx().Build()
			reply, err := client.Do(ctx, command).AsIntSlice()
			if err != nil {
				return false, 0, err
			}
			return reply[0] <= limit, limit - reply[0], nil
		}}
	}}
}

func (f *fixture) newValkeyClient(tb testing.TB, option valkey.ClientOption) valkey.Client {
	option.InitAddress, option.DisableCache = f.addrs, true
	client := assert.For(tb).Must(valkey.NewClient(option))
	tb.Cleanup(client.Close)
	return client
}

var (
	oneConnection = valkey.ClientOption{PipelineMultiplex: -1}
	flushDelay    = valkey.ClientOption{PipelineMultiplex: -1, MaxFlushDelay: 20 * time.Microsecond}

	plainLoops = []implementation{
		plainLoop("plain loop", valkey.ClientOption{}),
		plainLoop("plain loop, one connection", oneConnection),
		plainLoop("plain loop, flush delay", flushDelay),
		increxLoop("INCREX loop, one connection", oneConnection),
		increxLoop("INCREX loop, flush delay", flushDelay),
	}
)

func newGoRedisClient(tb testing.TB, f *fixture) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: f.addrs[0], PoolSize: f.callers})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

var redisRate = implementation{name: "redis_rate", openLimiter: func(tb testing.TB, f *fixture) limiter {
	l, limit := redis_rate.NewLimiter(newGoRedisClient(tb, f)), redis_rate.Limit{Rate: 1, Period: refillInterval, Burst: int(f.limit)}
	return limiter{allow: func(ctx context.Context, key string) (bool, int64, error) {
		res, err := l.Allow(ctx, key, limit)
		if err != nil {
			return false, 0, err
		}
		return res.Allowed > 0, int64(res.Remaining), nil
	}}
}}

var ululeLimiter = implementation{name: "ulule/limiter", openLimiter: func(tb testing.TB, f *fixture) limiter {
	store := ululememory.NewStore()
	if f.onValkey() {
		store = assert.For(tb).Must(ululeredis.NewStore(newGoRedisClient(tb, f)))
	}
	l := ulule.New(store, ulule.Rate{Period: window, Limit: f.limit})
	return limiter{allow: func(ctx context.Context, key string) (bool, int64, error) {
		res, err := l.Get(ctx, key)
		return !res.Reached, res.Remaining, err
	}}
}}

var throttledGCRA = implementation{name: "throttled", openLimiter: func(tb testing.TB, f *fixture) limiter {
	store := assert.For(tb).Must(memstore.NewCtx(0))
	if f.onValkey() {
		store = assert.For(tb).Must(goredisstore.NewCtx(newGoRedisClient(tb, f), f.newName()+":"))
	}
	l := assert.For(tb).Must(throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDuration(1, refillInterval), MaxBurst: int(f.limit - 1)}))
	l.SetMaxCASAttemptsLimit(1000)
	return limiter{allow: func(ctx context.Context, key string) (bool, int64, error) {
		limited, res, err := l.RateLimitCtx(ctx, key, 1)
		return !limited, int64(res.Remaining), err
	}}
}}

var goLimiter = implementation{name: "go-limiter", openLimiter: func(tb testing.TB, f *fixture) limiter {
	store := assert.For(tb).Must(memorystore.New(&memorystore.Config{Tokens: uint64(f.limit), Interval: window}))
	tb.Cleanup(func() { _ = store.Close(context.Background()) })
	return limiter{allow: func(ctx context.Context, key string) (bool, int64, error) {
		_, remaining, _, ok, err := store.Take(ctx, key)
		return ok, int64(remaining), err
	}}
}}

var timeRate = implementation{name: "x/time/rate", openLimiter: func(_ testing.TB, f *fixture) limiter {
	var buckets sync.Map
	bucket := func(key string) *rate.Limiter {
		b, ok := buckets.Load(key)
		if !ok {
			b, _ = buckets.LoadOrStore(key, rate.NewLimiter(rate.Every(refillInterval), int(f.limit)))
		}
		return b.(*rate.Limiter)
	}
	return limiter{
		allow:     func(_ context.Context, key string) (bool, int64, error) { return bucket(key).Allow(), 0, nil },
		remaining: func(key string) int64 { return int64(bucket(key).Tokens()) },
	}
}}
