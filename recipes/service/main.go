// Service is a small web app whose limits come from a config file: GET / allows 30 requests a minute for each
// address. POST /login allows 100, and locks an account after 5 failures: for 30 minutes, and twice as long each
// time after that, up to a day. From the repository's root:
//
//	go run ./recipes/service
//	curl -i http://127.0.0.1:8080/
//	curl -i http://127.0.0.1:8080/login -d email=user@example.com -d password=wrong
//	curl http://127.0.0.1:9090/metrics
//
// By default usage is stored in memory. To share the limits between replicas, give each the same server and secret:
//
//	export VALKEY_URL=valkey://127.0.0.1:6379 SERVICE_HASH_SECRET=$(openssl rand -hex 32)
//	go run ./recipes/service &
//	go run ./recipes/service --server.address=127.0.0.1:8083 --ops-address=127.0.0.1:9093
//
// The demo account's password is SERVICE_PASSWORD, or else is generated and printed at startup.
//
// Edits to config/service.json and config/service-limits.json apply without a restart, on saving or on SIGHUP. The
// flags --service and --http-ratelimiter set their paths, and --help lists the other flags.
package main

import "github.com/ratelimiter/ratelimiter/recipes/internal/app"

func main() {
	app.Main(app.Options{
		Handler:    &service{configPath: "config/service.json"},
		LimitsPath: "config/service-limits.json",
		Address:    "127.0.0.1:8080",
		OpsAddress: "127.0.0.1:9090",
		MaxBody:    4 << 10,
	})
}
