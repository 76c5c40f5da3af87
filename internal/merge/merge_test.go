package merge_test

import (
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/merge"
)

type config struct {
	Name    string
	Seconds float64
	Enabled *bool
	List    []string
	Labels  map[string]string
	Plans   map[string][]entry
	Start   time.Time
	Section entry
	Pointer *entry
	Array   [1]*int
	Entries map[string]entry
}

type entry struct {
	Policy int
	Limit  *int
}

// newFullConfig returns a config with every field set, and with values that differ for each positive n.
func newFullConfig(n int) config {
	text := string(rune('a' + n))
	newEntry := func() entry { return entry{n, new(n)} }
	return config{
		Name: text, Seconds: float64(n), Enabled: new(n%2 == 1), List: []string{text},
		Labels: map[string]string{text: text}, Plans: map[string][]entry{text: {newEntry()}},
		Start: time.Unix(int64(n), 0), Section: newEntry(), Pointer: new(newEntry()), Array: [1]*int{new(n)},
		Entries: map[string]entry{"shared": newEntry()},
	}
}

func assertDeepEqual[T any](t *testing.T, label string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", label, got, want)
	}
}

func TestLayers_LastPresentValueWins(t *testing.T) {
	low, high := newFullConfig(1), newFullConfig(2)
	assertDeepEqual(t, "full over full", merge.Layers(low, high), high)
	assertDeepEqual(t, "full over empty", merge.Layers(config{}, high), high)
	assertDeepEqual(t, "empty over full", merge.Layers(low, config{}), low)
	assertDeepEqual(t, "four layers", merge.Layers(high, config{}, low, config{}), low)
	assertDeepEqual(t, "no layers", merge.Layers[entry](), entry{})
}

func TestLayers_OverridesOneField(t *testing.T) {
	for name, setField := range map[string]func(*config){
		"string":            func(c *config) { c.Name = "other" },
		"pointer to zero":   func(c *config) { c.Enabled = new(false) },
		"empty slice":       func(c *config) { c.List = []string{} },
		"empty map":         func(c *config) { c.Labels = map[string]string{} },
		"map of strings":    func(c *config) { c.Labels = map[string]string{"other": ""} },
		"map of slices":     func(c *config) { c.Plans = map[string][]entry{"nil": nil, "empty": {}} },
		"time":              func(c *config) { c.Start = time.Unix(0, 0).UTC() },
		"nested field":      func(c *config) { c.Section.Policy = 9 },
		"pointer to struct": func(c *config) { c.Pointer = &entry{Policy: 9} },
	} {
		t.Run(name, func(t *testing.T) {
			var top config
			want := newFullConfig(1)
			setField(&top)
			setField(&want)
			assertDeepEqual(t, "Layers", merge.Layers(newFullConfig(1), top), want)
			assertDeepEqual(t, "Shallow", merge.Shallow(newFullConfig(1), top), want)
		})
	}
}

func TestLayers_NegativeZeroIsAbsentAndNaNIsPresent(t *testing.T) {
	assertDeepEqual(t, "negative zero", merge.Layers(1, math.Copysign(0, -1)), 1)
	assertDeepEqual(t, "IsNaN", math.IsNaN(merge.Layers(1, math.NaN())), true)
}

func TestLayers_MergesMapOfStructsByKey(t *testing.T) {
	low := map[string]entry{"low": {1, new(1)}, "both": {2, new(2)}, "zero in high": {3, new(3)}}
	high := map[string]entry{"high": {Policy: 4}, "both": {Limit: new(0)}, "zero in high": {}, "zero": {}}
	assertDeepEqual(t, "merged", merge.Layers(low, high), map[string]entry{
		"low": {1, new(1)}, "both": {2, new(0)}, "zero in high": {3, new(3)}, "high": {Policy: 4}, "zero": {},
	})
	assertDeepEqual(t, "empty map over low", merge.Layers(low, map[string]entry{}), low)
}

func TestLayers_NilStaysNilExceptForMapOfStructs(t *testing.T) {
	assertDeepEqual(t, "empty config", merge.Layers(config{}), config{Entries: map[string]entry{}})
}

func TestLayers_SharesNoMemory(t *testing.T) {
	layer := newFullConfig(1)
	for _, result := range []config{merge.Layers(layer), merge.Layers(layer, config{}), merge.Layers(newFullConfig(2), layer)} {
		*result.Enabled, result.List[0], result.Labels["b"] = false, "modified", "modified"
		for _, limit := range []*int{
			result.Plans["b"][0].Limit, result.Section.Limit, result.Pointer.Limit, result.Array[0], result.Entries["shared"].Limit,
		} {
			*limit = 9
		}
		result.Plans["b"][0].Policy, result.Pointer.Policy = 9, 9
		clear(result.Plans)
		clear(result.Entries)
		assertDeepEqual(t, "layer after the result was modified", layer, newFullConfig(1))
	}
}

func TestShallow_SharesPointers(t *testing.T) {
	low, high := entry{Limit: new(1)}, entry{Policy: 2}
	if got, want := merge.Shallow(low, high), (entry{2, low.Limit}); got != want {
		t.Errorf("Shallow = %v, want %v", got, want)
	}
}

func TestShallow_DoesNotModifyLayers(t *testing.T) {
	type outer struct{ Configs map[string]config }
	newLayer := func(n int) outer { return outer{map[string]config{"shared": newFullConfig(n)}} }
	low, high := newLayer(1), newLayer(2)
	assertDeepEqual(t, "result", merge.Shallow(low, high), newLayer(2))
	assertDeepEqual(t, "low layer", low, newLayer(1))
	assertDeepEqual(t, "high layer", high, newLayer(2))
}
