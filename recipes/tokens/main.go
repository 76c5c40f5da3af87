// Tokens is a gateway to a language model. One middleware limits requests, tokens and open streams, for a user and for
// their organisation. It reserves the maximum tokens that a call could use, and settles the actual cost after
// streaming. From the repository's root:
//
//	go run ./recipes/tokens
//	curl -iN http://127.0.0.1:8085/complete -H 'X-API-Key: demo-1' -d 'prompt=say it again' -d max_tokens=100
//
// The keys demo-1 and demo-2 are two users of one organisation. Each may have five streams open.
//
// By default usage is stored in memory. With VALKEY_URL set, replicas share it. The limits are in
// config/tokens-limits.json, and --help lists the flags.
package main

import "github.com/ratelimiter/ratelimiter/recipes/internal/app"

func main() {
	app.Main(app.Options{
		Handler:    &gateway{},
		LimitsPath: "config/tokens-limits.json",
		Address:    "127.0.0.1:8085",
		OpsAddress: "127.0.0.1:9095",
		MaxBody:    16 << 10,
	})
}
