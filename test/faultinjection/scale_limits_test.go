//go:build !race

package faultinjection_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

func TestAtScale_MillionCustomLimitsUseBoundedMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("this test takes several seconds")
	}
	const limits, maxHeapGrowth = 1_000_000, 100 << 20
	api := newQuota(t, openLimiter(t, "memory://"), "api", limit, failClosed)
	signupTime := time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)
	before := measureLiveHeap()
	var halfwayGrowth int64
	for i := range int64(limits) {
		customQuota, err := api.With(ratelimiter.Rule{
			Algorithm: ratelimiter.Calendar, Limit: limits + i, Period: ratelimiter.Month,
			Zone: "Europe/Berlin", Anchor: signupTime.Add(time.Duration(i) * time.Minute),
		})
		requireNoError(t, err)
		// One key, so that all heap growth is due to the custom limits.
		res, err := customQuota.Allow(t.Context(), "customer")
		if err != nil || res.Limit != limits+i {
			t.Fatalf("limit %d: got %+v, %v", limits+i, res, err)
		}
		if i == limits/2 {
			halfwayGrowth = measureLiveHeap() - before
		}
	}
	heapGrowth := measureLiveHeap() - before
	runtime.KeepAlive(api)
	t.Logf("the heap grew by %d MiB, and by %d MiB in the first half", heapGrowth>>20, halfwayGrowth>>20)
	if halfwayGrowth <= 0 {
		t.Fatalf("heap growth in the first half = %d bytes, want the measurement to include the cached limits", halfwayGrowth)
	}
	if heapGrowth > maxHeapGrowth {
		t.Errorf("heap growth = %d bytes, want at most %d", heapGrowth, maxHeapGrowth)
	}
	if heapGrowth > halfwayGrowth+halfwayGrowth/10 {
		t.Errorf("heap growth = %d bytes, want at most 10%% more than the %d of the first half", heapGrowth, halfwayGrowth)
	}
}
