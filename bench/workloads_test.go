package bench

import "slices"

type storeKind int

const (
	inMemory storeKind = iota
	onStandalone
	onCluster
	onLink1ms
	onLink5ms
	onPostgres
	onSQLite
)

type variant int

const (
	defaultVariant variant = iota
	requestContext         // the context can be canceled, like a request's
	newKeys                // no key is used twice
	steady                 // Poisson arrivals at steadyRate calls a second; the ratio compares median latencies
)

const steadyRate = 2000

// workload is one row of the table. Its first implementation is the one under test, and the others are baselines.
type workload struct {
	name            string
	store           storeKind
	callers, keys   int
	key             func(int) string
	limit           int64
	variant         variant
	implementations []implementation
}

// Limits for each key. Only lowLimit is ever reached.
const (
	prefetchLimit = 1_000_000_000
	highLimit     = 50_000_000
	bucketLimit   = 250_000 // small enough that the bucket refills within a year
	permitLimit   = 1000
	lowLimit      = 10
)

func withBaselines(ours implementation, baselines ...implementation) []implementation {
	return slices.Concat([]implementation{ours}, baselines)
}

var (
	// throttled is excluded: it uses compare-and-swap, and exhausts its retries on a hot key.
	hotKeyBaselines = slices.Concat(plainLoops, []implementation{redisRate, ululeLimiter})
	valkeyAllow     = append(withBaselines(ourAllow, hotKeyBaselines...), throttledGCRA)
	valkeyPlain     = withBaselines(ourAllow, plainLoops...)
	prefetching     = withBaselines(ourPrefetch, plainLoops...)
	memoryAllow     = withBaselines(ourAllow, goLimiter, timeRate, ululeLimiter, throttledGCRA)
	memoryBucket    = withBaselines(ourBucket, timeRate)

	postgresAllow = withBaselines(ourAllow, postgresPools(windowUpsert)...)
	sqliteAllow   = withBaselines(ourAllow, sqlitePools(windowUpsert)...)
)

// The first word of a name is its group, so that one ROWS pattern selects the group.
var workloads = []workload{
	{"Prefetch 1000, 1 caller, one key", onStandalone, 1, 1, shortKey, prefetchLimit, defaultVariant, prefetching},
	{"Prefetch 1000, 16 callers, 50 keys", onStandalone, 16, 50, shortKey, prefetchLimit, defaultVariant, prefetching},
	{"Prefetch 1000, 256 callers, one key", onStandalone, 256, 1, shortKey, prefetchLimit, defaultVariant, prefetching},

	{"Steady 2000 a second, 1 ms link", onLink1ms, 64, 1000, shortKey, highLimit, steady, valkeyPlain},
	{"Steady 2000 a second, 1 ms link, prefetch, one key", onLink1ms, 64, 1, shortKey, highLimit, steady, withBaselines(ourPrefetch, plainLoops[0])},

	{"Valkey Allow, 1 caller", onStandalone, 1, 10_000, shortKey, highLimit, defaultVariant, valkeyAllow},
	{"Valkey Allow, 1 caller, request context", onStandalone, 1, 10_000, shortKey, highLimit, requestContext, valkeyPlain},
	{"Valkey Allow, 16 callers", onStandalone, 16, 100_000, shortKey, highLimit, defaultVariant, valkeyPlain},
	{"Valkey Allow, 256 callers", onStandalone, 256, 100_000, shortKey, highLimit, defaultVariant, valkeyAllow},
	{"Valkey Allow, one hot key", onStandalone, 256, 1, shortKey, highLimit, defaultVariant, withBaselines(ourAllow, hotKeyBaselines...)},
	{"Valkey Allow, cluster of 3", onCluster, 256, 100_000, shortKey, highLimit, defaultVariant, valkeyPlain},
	{"Valkey Allow, 256 callers, 1 ms link", onLink1ms, 256, 100_000, shortKey, highLimit, defaultVariant, valkeyPlain},
	{"Valkey token bucket", onStandalone, 256, 100_000, shortKey, bucketLimit, defaultVariant, withBaselines(ourBucket, redisRate)},
	{"Valkey token bucket, 1 caller", onStandalone, 1, 10_000, shortKey, bucketLimit, defaultVariant, withBaselines(ourBucket, redisRate)},
	{"Valkey hot denied key", onStandalone, 256, 1, shortKey, lowLimit, defaultVariant, withBaselines(ourBucket, plainLoops...)},
	{"Valkey Reserve of three charges, 1 caller", onStandalone, 1, 1000, shortKey, highLimit, defaultVariant, withBaselines(ourCharges(3), ourCharges(1))},
	{"Valkey Wait, one key, 5 ms link", onLink5ms, 64, 1, shortKey, highLimit, defaultVariant, withBaselines(ourWait, ourAllow)},
	{"Valkey 1000 customers on three plans", onStandalone, 256, 1000, shortKey, highLimit, defaultVariant, withBaselines(ourPlans(3), ourPlans(1))},
	{"Valkey calendar rule", onStandalone, 256, 10_000, shortKey, highLimit, defaultVariant, withBaselines(ourCalendar, ourQuota)},
	{"Valkey permits, acquired and released", onStandalone, 256, 10_000, shortKey, permitLimit, defaultVariant, withBaselines(ourPermits, ourRefunds)},

	{"Memory Allow, 1 caller", inMemory, 1, 10_000, shortKey, highLimit, defaultVariant, memoryAllow},
	{"Memory Allow, 2 callers", inMemory, 2, 10_000, shortKey, highLimit, defaultVariant, memoryAllow},
	{"Memory Allow, 64-byte keys", inMemory, 1, 10_000, hashedKey, highLimit, defaultVariant, memoryAllow},
	{"Memory Allow, a million keys", inMemory, 2, 1_000_000, shortKey, highLimit, defaultVariant, withBaselines(ourAllow, goLimiter, timeRate)},
	{"Memory token bucket, 1 caller", inMemory, 1, 10_000, shortKey, bucketLimit, defaultVariant, memoryBucket},
	{"Memory token bucket, 2 callers", inMemory, 2, 10_000, shortKey, bucketLimit, defaultVariant, memoryBucket},
	{"Memory With and Allow", inMemory, 1, 10_000, shortKey, highLimit, defaultVariant, withBaselines(ourWith, ourQuota)},
	{"Memory calendar rule", inMemory, 1, 10_000, shortKey, highLimit, defaultVariant, withBaselines(ourCalendar, ourQuota)},
	{"Memory permits, acquired and released", inMemory, 1, 10_000, shortKey, permitLimit, defaultVariant, withBaselines(ourPermits, ourRefunds)},

	{"HTTP LimitByIP on memory", inMemory, 1, 10_000, addressKey, highLimit, defaultVariant, withBaselines(ourLimitByIP, httprateByIP, goLimiterByIP)},
	{"HTTP quota middleware on memory", inMemory, 1, 10_000, addressKey, highLimit, defaultVariant, withBaselines(ourQuotaMiddleware, httprateByIP, goLimiterByIP)},
	{"HTTP Budgets on memory", inMemory, 1, 10_000, addressKey, highLimit, defaultVariant, withBaselines(ourBudgets, httprateByIP, goLimiterByIP)},

	{"PostgreSQL Allow, 256 callers", onPostgres, 256, 100_000, shortKey, highLimit, defaultVariant, postgresAllow},
	{"PostgreSQL Allow, one hot key", onPostgres, 256, 1, shortKey, highLimit, defaultVariant, postgresAllow},
	{"PostgreSQL Allow, 16 callers", onPostgres, 16, 10_000, shortKey, highLimit, defaultVariant, postgresAllow},
	{"PostgreSQL Allow, 1 caller", onPostgres, 1, 10_000, shortKey, highLimit, defaultVariant, postgresAllow[:2]},
	{"PostgreSQL Allow, new keys", onPostgres, 256, 1, shortKey, highLimit, newKeys, postgresAllow},
	{"PostgreSQL token bucket", onPostgres, 256, 10_000, shortKey, bucketLimit, defaultVariant, withBaselines(ourBucket, postgresPools(bucketUpsert)...)},

	{"SQLite Allow, 256 callers", onSQLite, 256, 100_000, shortKey, highLimit, defaultVariant, sqliteAllow},
	{"SQLite Allow, one hot key", onSQLite, 256, 1, shortKey, highLimit, defaultVariant, sqliteAllow},
	{"SQLite Allow, 16 callers", onSQLite, 16, 10_000, shortKey, highLimit, defaultVariant, sqliteAllow},
	{"SQLite Allow, 1 caller", onSQLite, 1, 10_000, shortKey, highLimit, defaultVariant, sqliteAllow[:2]},
	{"SQLite Allow, new keys", onSQLite, 256, 1, shortKey, highLimit, newKeys, sqliteAllow},
	{"SQLite token bucket", onSQLite, 256, 10_000, shortKey, bucketLimit, defaultVariant, withBaselines(ourBucket, sqlitePools(bucketUpsert)...)},
}
