package calendar

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestLoadZone_MissingDatabase(t *testing.T) {
	_, err := loadZone("Asia/Tokyo", func(name string) (*time.Location, error) {
		return nil, errors.New("unknown time zone " + name)
	})
	if !errors.Is(err, errNoDatabase) || !strings.Contains(err.Error(), "time/tzdata") {
		t.Fatalf("got %v, want errNoDatabase with a hint about time/tzdata", err)
	}
}
