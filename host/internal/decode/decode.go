// Package decode decodes a config file, environment variables and flags into a struct. It validates every value
// against its field's type before koanf merges them, since koanf's own conversions are lossy. Errors give the location
// and the expected value, and never quote text that could be a password.
package decode

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"
)

// Override is one key's value from the environment or a flag.
type Override struct {
	Key    Key
	Origin string // names the variable or flag in errors
	Text   string
}

// parse converts the text to the key's type. A list is comma-separated, and its empty items are dropped.
func (o Override) parse() (any, error) {
	if !o.Key.IsList() {
		return convertScalar(node{kind: text, text: o.Text}, o.Key.typ, o.Key.Path)
	}
	items := []any{}
	for i, item := range strings.Split(o.Text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		value, err := convertScalar(node{kind: text, text: item}, indirect(o.Key.typ.Elem()), o.Key.Path)
		if err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
		items = append(items, value)
	}
	return items, nil
}

// Into decodes file (nil for none) and then each layer into out, a pointer to a zero struct that Keys accepts.
func Into(out any, file *File, layers ...[]Override) error {
	k := koanf.New(".")
	if file != nil {
		settings, err := file.parse(reflect.TypeOf(out).Elem())
		if err != nil {
			return fmt.Errorf("%s: %w", file.Name, err)
		}
		// With no delimiter, a map key that contains a dot stays one key.
		if err := k.Load(confmap.Provider(settings, ""), nil); err != nil {
			return err
		}
	}
	for _, layer := range layers {
		settings := map[string]any{}
		for _, o := range layer {
			value, err := o.parse()
			if err != nil {
				return fmt.Errorf("%s: %s: %w", o.Origin, o.Key.Path, err)
			}
			settings[o.Key.Path] = value
		}
		if err := k.Load(confmap.Provider(settings, "."), nil); err != nil {
			return err
		}
	}
	return k.UnmarshalWithConf("", out, koanf.UnmarshalConf{Tag: "json"})
}

// convert validates n against t, and returns it in the form that koanf unmarshals without loss.
func convert(n node, t reflect.Type, path string) (any, error) {
	t = indirect(t)
	switch {
	case isScalar(t):
		value, err := convertScalar(n, t, path)
		if err != nil {
			return nil, n.wrapError(path, err)
		}
		return value, nil
	case t.Kind() == reflect.Slice && n.kind == list:
		items := make([]any, len(n.children))
		for i, child := range n.children {
			item, err := convert(child, t.Elem(), fmt.Sprintf("%s[%d]", path, i))
			if err != nil {
				return nil, err
			}
			items[i] = item
		}
		return items, nil
	case t.Kind() != reflect.Slice && n.kind == object:
		return convertObject(n, t, path)
	}
	return nil, n.wrapError(path, newTypeError(n, t))
}

// convertObject converts a struct, whose keys are case-insensitive, or a map, whose keys are kept exactly.
func convertObject(n node, t reflect.Type, path string) (map[string]any, error) {
	settings := map[string]any{}
	seen := map[string]bool{}
	for _, child := range n.children {
		f, err := findField(t, child.key)
		if err != nil {
			return nil, child.wrapError(path, err)
		}
		childPath := joinPath(path, f.name)
		if seen[f.name] {
			return nil, child.wrapError(childPath, errors.New("duplicate key"))
		}
		seen[f.name] = true
		// A blank section usually has its entries commented out; a blank scalar is more likely a mistake.
		absent := child.kind == null || child.kind == blank && !isScalar(f.typ)
		if absent && t.Kind() == reflect.Struct {
			continue
		}
		settings[f.name], err = convert(child, f.typ, childPath)
		if err != nil {
			return nil, err
		}
	}
	return settings, nil
}

var (
	simpleKey = regexp.MustCompile(`^[\w-]+$`)
	// quotableKey does not match a key that includes its value because a space is missing, as in "password:hunter2".
	quotableKey = regexp.MustCompile(`^[\pL\w. -]{0,64}$`)
)

func findField(t reflect.Type, key string) (field, error) {
	if t.Kind() == reflect.Map {
		return field{key, indirect(t.Elem())}, nil
	}
	var valid []string
	for _, f := range listFields(t) {
		if strings.EqualFold(f.name, strings.TrimSpace(key)) {
			return f, nil
		}
		valid = append(valid, f.name)
	}
	slices.Sort(valid)
	displayKey := strconv.Quote(key)
	if !quotableKey.MatchString(key) {
		displayKey = "with unexpected characters"
	}
	return field{}, fmt.Errorf("unknown key %s; valid keys are %s", displayKey, strings.Join(valid, ", "))
}

// joinPath appends key to path, quoting a key that would make the path ambiguous.
func joinPath(path, key string) string {
	if !simpleKey.MatchString(key) {
		key = strconv.Quote(key)
	}
	if path == "" {
		return key
	}
	return path + "." + key
}
