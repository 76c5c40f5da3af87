package decode

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestKeys_ScalarsAndScalarListsOutsideCollections(t *testing.T) {
	keys, err := Keys(reflect.TypeFor[settings]())
	var paths []string
	for _, key := range keys {
		paths = append(paths, key.Path)
	}
	if got := strings.Join(paths, " "); err != nil || got != "password url count small ratio on mode proxies budgets.enabled budgets.window" {
		t.Fatalf("got %s, %v", got, err)
	}
}

func TestKeys_RejectsUnsupportedTypes(t *testing.T) {
	type recursive struct {
		Next *recursive `json:"next"`
	}
	type untyped struct {
		Values []any `json:"values"`
	}
	for want, value := range map[string]any{
		"not a struct": 1, "json tag": struct{ A int }{}, "contains itself": recursive{}, "values: type": untyped{},
	} {
		if _, err := Keys(reflect.TypeOf(value)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%T: got %v, want %q", value, err, want)
		}
	}
}
