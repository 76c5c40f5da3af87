package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"
)

// startFakeUpstream serves a fake of the vendor's API on a free loopback port. Every fifth response is a 429 with
// Retry-After.
func startFakeUpstream() *httptest.Server {
	var requests atomic.Int64
	vendor := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requestNumber := requests.Add(1)
		if requestNumber%5 == 0 {
			w.Header().Set("Retry-After", "3")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		fmt.Fprintln(w, "a page")
	}))
	vendor.Config.ReadTimeout, vendor.Config.WriteTimeout = 10*time.Second, 10*time.Second
	vendor.Start()
	return vendor
}
