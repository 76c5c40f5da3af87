package decode

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

type planConfig struct {
	Plans  map[string][]rule `json:"plans"`
	Assign map[string]string `json:"assign"`
}

type catalog struct {
	Quotas  map[string]planConfig `json:"quotas"`
	Proxies []string              `json:"proxies"`
	Ports   []uint16              `json:"ports"`
}

// newCatalogFiles returns a JSON and a YAML file that contain the map assign. The YAML keys are not quoted.
func newCatalogFiles(assign map[string]string) map[string]*File {
	var yaml strings.Builder
	yaml.WriteString("quotas:\n  api:\n    plans:\n      Pro.v2:\n        - {limit: 5, window: 1d}\n    assign:\n")
	for key, plan := range assign {
		fmt.Fprintf(&yaml, "      %s: %s\n", key, plan)
	}
	object, _ := json.MarshalIndent(assign, "      ", "  ")
	return map[string]*File{
		"yaml": {Content: yaml.String(), YAML: true},
		"json": {Content: `{"quotas": {"api": {"plans": {"Pro.v2": [{"limit": 5, "window": "1d"}]}, "assign": ` + string(object) + "}}}"},
	}
}

func newAssignments(n int) map[string]string {
	assign := map[string]string{}
	for i := range n {
		assign[fmt.Sprintf("%088d@example.com", i)] = "enterprise-annual"
	}
	return assign
}

func TestInto_PreservesMapKeys(t *testing.T) {
	assign := map[string]string{}
	for i, key := range []string{
		"Acme.example", "acme.example", "Acme", "a.b.c", "a.b", ".", "two words", "42", "007", "1.10", "1e3", "0x10", "true", "null", "~",
		"2026-01-31", "User+tag@Example.com", "10.0.0.1", "2001:db8::/64", "org:42", "bücher", "a[0]", "limit",
	} {
		assign[key] = fmt.Sprint("plan-", i)
	}
	want := planConfig{map[string][]rule{"Pro.v2": {{5, 24 * time.Hour}}}, assign}
	for format, file := range newCatalogFiles(assign) {
		var got catalog
		if err := Into(&got, file); err != nil || !reflect.DeepEqual(got.Quotas["api"], want) {
			t.Errorf("%s: got %v, %v", format, got, err)
		}
	}

	const quoted = `{"quotas": {"api": {"assign": {"": "a", " x ": "b", "x": "c", "<<": "d", "q\"\n": "e"}}}}`
	for _, yaml := range []bool{false, true} {
		var got catalog
		err := Into(&got, &File{Content: quoted, YAML: yaml})
		if err != nil || !maps.Equal(got.Quotas["api"].Assign, map[string]string{"": "a", " x ": "b", "x": "c", "<<": "d", "q\"\n": "e"}) {
			t.Errorf("YAML %v: got %q, %v", yaml, got.Quotas["api"].Assign, err)
		}
	}
}

func TestInto_TenThousandLongKeysWithinSizeLimit(t *testing.T) {
	assign := newAssignments(10_000)
	for format, file := range newCatalogFiles(assign) {
		var got catalog
		if err := Into(&got, file); err != nil || !maps.Equal(got.Quotas["api"].Assign, assign) || len(file.Content) > maxFileSize {
			t.Errorf("%s: decoded %d keys, from %d bytes: %v", format, len(got.Quotas["api"].Assign), len(file.Content), err)
		}
	}
}

func BenchmarkInto_Assignments(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		for format, file := range newCatalogFiles(newAssignments(n)) {
			b.Run(fmt.Sprint(format, "/", n), func(b *testing.B) {
				for b.Loop() {
					if err := Into(new(catalog), file); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func TestInto_CommaSeparatedOverrideReplacesList(t *testing.T) {
	keys, err := Keys(reflect.TypeFor[catalog]())
	if err != nil || len(keys) != 2 {
		t.Fatalf("keys %v, %v", keys, err)
	}
	file := &File{Content: `{"proxies": ["a", "b", "c"]}`}
	for text, want := range map[string][]string{
		"10.0.0.0/8": {"10.0.0.0/8"}, " 10.0.0.0/8, ::1 ,unix,\n": {"10.0.0.0/8", "::1", "unix"}, "": {},
	} {
		var got catalog
		err := Into(&got, file, []Override{{Key: keys[0], Text: text}})
		if err != nil || got.Proxies == nil || !slices.Equal(got.Proxies, want) {
			t.Errorf("%q: got %#v, %v", text, got.Proxies, err)
		}
	}
	err = Into(new(catalog), nil, []Override{{Key: keys[1], Origin: "variable PORTS", Text: "80, 70000"}})
	if want := "variable PORTS: ports: item 2: expected an integer"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}
