// Package ratelimiter enforces rate limits exactly across the replicas of a service. It
// stores usage in Valkey or Redis, in SQL or in memory, and applies an explicit policy
// when the shared store is unavailable.
//
// # Creating a limiter
//
// [Open] returns a running limiter. [New] returns a component for a [host.Host], which
// also runs its [valkeypeer.Peer]. With either, [WithStore] selects another store, and
// [WithConfigSource] loads a config file and reloads it when it changes; see [Config].
//
// # Choosing an API
//
//   - A [Quota] is a named set of rules, with lockouts, costs and plans, that the
//     config file can change. Start here.
//   - [Reserve] charges several quotas at once, acquires concurrency permits, and
//     lets the caller settle the actual cost later.
//   - [Quota.Middleware] and [Middleware] apply quotas to an HTTP handler.
//   - [Quota.Wait] and [Transport] throttle outbound calls.
//   - [RateLimiter.LimitByIP] and [RateLimiter.Allow] use a counter: one fixed window
//     whose limit is an argument, so it needs no configuration.
//
// A denial is a [Result], not an error. When the store fails, a
// [StorageErrorPolicy] decides the call. No other error ever allows a call, except in
// [Shadow] mode.
//
// Every method is safe for concurrent use. To test with a fake clock, open "memory://"
// inside [testing/synctest.Test].
package ratelimiter
