package storetest

import (
	"time"

	"github.com/ratelimiter/ratelimiter/store"
)

const (
	// shortTTL is short enough for a test to wait for the expiry.
	shortTTL = 200 * time.Millisecond
	century  = 100 * 365 * 24 * time.Hour
)

// waitForExpiry saves a record with shortTTL under key, and returns after it expires. It fails the test if the record
// is absent before its expiry.
func (s fixture) waitForExpiry(key string) {
	var expires time.Time
	s.update([]string{key}, func(now time.Time, _ [][]byte) []store.Record {
		expires = now.Add(shortTTL)
		return []store.Record{{Key: key, Value: []byte("v"), Expires: expires}}
	})
	for start := time.Now(); !s.t.Failed(); time.Sleep(shortTTL / 20) {
		got, now := s.get(key)
		if now.Before(expires) && got == nil {
			s.t.Errorf("record was absent %v before its expiry", expires.Sub(now))
		}
		if now.Sub(expires) >= time.Millisecond {
			return
		}
		if time.Since(start) > callTimeout {
			s.t.Errorf("the store's time does not advance: now = %v", now)
		}
	}
}

func testExpiresRecords(s fixture) {
	value := []byte("v")
	s.put("past", value, time.Hour)
	s.put("past", value, -time.Second)
	s.assertValue("past", nil)
	s.put("distant", value, 2*century+century/2)
	s.put("extended", value, shortTTL)
	s.put("extended", value, time.Hour)
	s.put("shortened", value, time.Hour)
	s.put("shortened", value, shortTTL)

	s.waitForExpiry("short")
	s.assertValue("short", nil)
	s.assertValue("shortened", nil)
	s.assertValue("extended", value)
	s.assertValue("distant", value)
	s.put("short", []byte("again"), time.Hour)
	s.assertValue("short", []byte("again"))
}

// testIndependentExpiries runs one update that writes two keys with different expiries, and leaves two others
// unchanged.
func testIndependentExpiries(s fixture) {
	value := []byte("v")
	s.put("unchanged short", value, shortTTL)
	s.put("unchanged long", value, time.Hour)
	s.update([]string{"unchanged short", "unchanged long", "written short", "written long"}, func(now time.Time, _ [][]byte) []store.Record {
		return []store.Record{{Key: "written short", Value: value, Expires: now.Add(shortTTL)}, newRecord(now, "written long", value)}
	})

	s.waitForExpiry("timer")
	s.assertValue("unchanged short", nil)
	s.assertValue("unchanged long", value)
	s.assertValue("written short", nil)
	s.assertValue("written long", value)
}
