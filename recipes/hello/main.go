// Hello is the first program of docs/guide.md: three requests a minute for each client address.
//
//	LIMITER_URL=memory:// go run ./recipes/hello
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the listen address")
	flag.Parse()

	rl, err := ratelimiter.Open(context.Background(), os.Getenv("LIMITER_URL"))
	if err != nil {
		log.Fatal(err)
	}
	limit, err := rl.LimitByIP(3, time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening url=http://%s", listener.Addr())
	log.Fatal(http.Serve(listener, limit(mux)))
}
