// Paidapi is an API with a monthly allowance for each customer: 5 calls for free, 100,000 on the pro plan, or the
// limit in a contract. From the repository's root:
//
//	go run ./recipes/paidapi
//	curl -i http://127.0.0.1:8084/data -H 'X-API-Key: demo-free'      # the sixth is denied until the 1st
//	curl -X POST http://127.0.0.1:8084/upgrade -H 'X-API-Key: demo-free'
//	curl http://127.0.0.1:8084/usage -H 'X-API-Key: demo-free'        # the upgrade preserves usage
//	curl http://127.0.0.1:8084/usage -H 'X-API-Key: demo-contract'    # a month that starts on the 17th
//
// By default usage is stored in memory. With VALKEY_URL set, replicas share it. Edits to the plans in
// config/paidapi-limits.json apply without a restart, and --help lists the flags.
package main

import (
	_ "time/tzdata" // for machines that have no zone database

	"github.com/ratelimiter/ratelimiter/recipes/internal/app"
)

func main() {
	app.Main(app.Options{
		Handler:    &api{customers: newDemoCustomers()},
		LimitsPath: "config/paidapi-limits.json",
		Address:    "127.0.0.1:8084",
		OpsAddress: "127.0.0.1:9094",
		MaxBody:    4 << 10,
	})
}
