package decode

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Key is a setting that an environment variable or a flag can override: a scalar, or a list of scalars, that is not
// inside a list or a map.
type Key struct {
	Path string // "budgets.enabled"
	typ  reflect.Type
}

// Expected describes the key's valid values, as in "an integer".
func (k Key) Expected() string {
	if k.IsList() {
		return "a comma-separated list, each item " + describeType(indirect(k.typ.Elem()))
	}
	return describeType(k.typ)
}

// IsList reports whether the key's value is a list.
func (k Key) IsList() bool { return !isScalar(k.typ) }

// IsBool reports whether the key's value is a boolean.
func (k Key) IsBool() bool { return k.typ.Kind() == reflect.Bool && !isTextUnmarshaler(k.typ) }

// Keys returns the keys of the struct t, or an error if t is not a valid settings type.
func Keys(t reflect.Type) ([]Key, error) {
	if t.Kind() != reflect.Struct || isTextUnmarshaler(t) {
		return nil, fmt.Errorf("%v is not a struct of settings", t)
	}
	return collectKeys(t, "", nil)
}

func collectKeys(t reflect.Type, path string, ancestors []reflect.Type) ([]Key, error) {
	t = indirect(t)
	switch {
	case isScalar(t), t.Kind() == reflect.Slice && isScalar(indirect(t.Elem())):
		return []Key{{path, t}}, nil
	case slices.Contains(ancestors, t):
		return nil, fmt.Errorf("%s: type %v contains itself", path, t)
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Map && t.Key().Kind() == reflect.String:
		_, err := collectKeys(t.Elem(), path, append(ancestors, t))
		return nil, err
	case t.Kind() != reflect.Struct:
		return nil, fmt.Errorf("%s: type %v cannot be a setting", path, t)
	}
	var keys []Key
	seen := map[string]bool{}
	for _, f := range listFields(t) {
		if !simpleKey.MatchString(f.name) || seen[strings.ToLower(f.name)] {
			return nil, fmt.Errorf("each exported field of %v needs a unique json tag, consisting of letters, digits, _ and -", t)
		}
		seen[strings.ToLower(f.name)] = true
		inner, err := collectKeys(f.typ, joinPath(path, f.name), append(ancestors, t))
		if err != nil {
			return nil, err
		}
		keys = append(keys, inner...)
	}
	return keys, nil
}

type field struct {
	name string
	typ  reflect.Type
}

func listFields(t reflect.Type) []field {
	var fields []field
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		isSetting := name != "-" && (f.IsExported() || f.Anonymous)
		if isSetting {
			fields = append(fields, field{name, indirect(f.Type)})
		}
	}
	return fields
}

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func isTextUnmarshaler(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func isScalar(t reflect.Type) bool {
	v := reflect.Zero(t)
	return isTextUnmarshaler(t) || v.CanInt() || v.CanUint() || v.CanFloat() || t.Kind() == reflect.Bool || t.Kind() == reflect.String
}
