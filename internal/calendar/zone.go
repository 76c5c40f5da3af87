package calendar

import (
	"errors"
	"fmt"
	"path"
	"sync"
	"time"
)

// zoneCache maps a name to its *time.Location. Only valid names are cached, which bounds its size.
var zoneCache sync.Map

func lookupZone(name string) (*time.Location, error) {
	if name == "" || name == "UTC" {
		return time.UTC, nil
	}
	cached, found := zoneCache.Load(name)
	if found {
		return cached.(*time.Location), nil
	}
	zone, err := loadZone(name, time.LoadLocation)
	if err != nil {
		return nil, err
	}
	zoneCache.Store(name, zone)
	return zone, nil
}

// loadZone loads a zone by name. Its errors distinguish an unknown name from a missing time zone database, for which
// the time package returns the same error.
func loadZone(name string, load func(name string) (*time.Location, error)) (*time.Location, error) {
	const example = "Europe/Paris"
	if name == "Local" || name == "localtime" {
		return nil, fmt.Errorf("%q may differ between replicas; use an IANA name such as %q", name, example)
	}
	zone, err := load(name)
	// A name is resolved as a file path, so "Europe//Paris" and unboundedly many similar names would load too.
	if err == nil && path.Clean(name) == name {
		return zone, nil
	}
	_, err = load(example)
	if err != nil {
		return nil, fmt.Errorf("cannot load %.64q: %w", name, errNoDatabase)
	}
	return nil, fmt.Errorf("unknown time zone %.64q; use an IANA name such as %q", name, example)
}

var errNoDatabase = errors.New(`this machine has no time zone database; install tzdata, or import _ "time/tzdata" in the program`)
