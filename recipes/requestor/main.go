// Requestor is a worker whose replicas share the rate limit of a vendor's API. From the repository's root:
//
//	go run ./recipes/requestor
//	curl -i http://127.0.0.1:8081/webhook -d '{"event": "changed"}'
//
// Inbound, POST /webhook accepts 10 events a minute from each address. It fails closed: while Valkey is down it
// responds with 503, and the vendor sends the event again later.
//
// Outbound, the replicas together start one sync every two seconds (Wait), space their requests evenly, and all pause
// when the vendor responds with 429 (Transport). The log shows each request. Unless --requestor.vendor is set, the
// vendor is a fake server on a loopback port. Replicas are processes with the same VALKEY_URL and the same vendor.
//
// Edits to config/requestor.json and config/requestor-limits.json apply without a restart. The flags --requestor and
// --http-ratelimiter set their paths, and --help lists the other flags.
package main

import "github.com/ratelimiter/ratelimiter/recipes/internal/app"

func main() {
	app.Main(app.Options{
		Handler:    &requestor{configPath: "config/requestor.json"},
		LimitsPath: "config/requestor-limits.json",
		Address:    "127.0.0.1:8081",
		OpsAddress: "127.0.0.1:9091",
		MaxBody:    64 << 10,
	})
}
