// Gateway is a reverse proxy that limits any HTTP backend using only config files. From the repository's root, with
// the service recipe running as the backend:
//
//	go run ./recipes/gateway --gateway.backend=http://127.0.0.1:8080
//	curl -i http://127.0.0.1:8082/
//
// config/gateway-limits.json defines the budgets, which apply to every request except /livez, /healthz and /readyz,
// and the quotas. config/gateway.json maps routes to quotas, and lists as trusted_proxies the networks of any load
// balancer in front, such as "10.0.0.0/8". Budgets and quotas are both keyed by client address. Set VALKEY_URL to
// share usage between replicas.
//
// The backend receives only the client's address in X-Forwarded-For. A request body is limited to 10 MiB, and a
// response times out after one minute.
//
// Edits to both files apply without a restart. The flags --gateway and --http-ratelimiter set their paths, and --help
// lists the other flags.
package main

import "github.com/ratelimiter/ratelimiter/recipes/internal/app"

func main() {
	app.Main(app.Options{
		Handler:    &gateway{configPath: "config/gateway.json"},
		LimitsPath: "config/gateway-limits.json",
		Address:    "127.0.0.1:8082",
		OpsAddress: "127.0.0.1:9092",
		MaxBody:    10 << 20,
	})
}
