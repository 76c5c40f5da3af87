// Package merge combines layers of configuration by reflection, so that a new field needs no merge code.
//
// A value in a later layer overrides the earlier layers according to its type:
//
//   - A struct whose fields are all exported is merged field by field.
//   - A map of such structs is merged key by key. The result is never nil, so that
//     [reflect.DeepEqual] does not distinguish an absent map from an empty one.
//   - Any other value is absent if it is nil or zero, and otherwise replaces the earlier value
//     as a whole. A pointer to zero, and an empty slice or map that is not nil, are present.
//
// Values must not contain pointer cycles.
package merge

import "reflect"

// Layers merges layers, from the lowest precedence to the highest, and returns a deep copy of the
// result. With one layer, it is a deep copy of that layer. Map keys, interfaces, functions, channels and structs
// with unexported fields, such as [time.Time], are copied by assignment.
func Layers[T any](layers ...T) T {
	result := Shallow(layers...)
	copyReferences(reflect.ValueOf(&result).Elem())
	return result
}

// Shallow is [Layers] without the deep copy: the result shares pointers, slices and maps with
// the layers that supplied them. It does not modify any layer.
func Shallow[T any](layers ...T) T {
	var result T
	for i := range layers {
		mergeValue(reflect.ValueOf(&result).Elem(), reflect.ValueOf(&layers[i]).Elem())
	}
	return result
}

// mergeValue merges src over dst, which must be settable.
func mergeValue(dst, src reflect.Value) {
	switch {
	case isExportedStruct(dst):
		for i := range dst.NumField() {
			mergeValue(dst.Field(i), src.Field(i))
		}
	case dst.Kind() == reflect.Map && isExportedStruct(reflect.Zero(dst.Type().Elem())):
		mergeMap(dst, src)
	case !src.IsZero():
		dst.Set(src)
	}
}

// mergeMap merges each element of src over the element of dst with the same key.
// dst is nil, or a map that an earlier call allocated, so no layer's map is modified.
func mergeMap(dst, src reflect.Value) {
	if dst.IsNil() {
		dst.Set(reflect.MakeMapWithSize(dst.Type(), src.Len()))
	}
	merged := reflect.New(dst.Type().Elem()).Elem()
	for key, element := range src.Seq2() {
		merged.SetZero()
		if earlier := dst.MapIndex(key); earlier.IsValid() {
			merged.Set(earlier)
		}
		mergeValue(merged, element)
		dst.SetMapIndex(key, merged)
	}
}

// copyReferences replaces each pointer, slice and map in v, which must be settable, with a deep copy. Nil stays nil.
func copyReferences(v reflect.Value) {
	switch kind := v.Kind(); {
	case isExportedStruct(v):
		for i := range v.NumField() {
			copyReferences(v.Field(i))
		}
	case kind == reflect.Pointer && !v.IsNil():
		clone := reflect.New(v.Type().Elem())
		clone.Elem().Set(v.Elem())
		copyReferences(clone.Elem())
		v.Set(clone)
	case kind == reflect.Slice && !v.IsNil():
		clone := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(clone, v)
		v.Set(clone)
		fallthrough
	case kind == reflect.Array:
		for i := range v.Len() {
			copyReferences(v.Index(i))
		}
	case kind == reflect.Map && !v.IsNil():
		v.Set(cloneMap(v))
	}
}

// cloneMap returns a deep copy of the non-nil map m.
func cloneMap(m reflect.Value) reflect.Value {
	clone := reflect.MakeMapWithSize(m.Type(), m.Len())
	// Reusing key and element avoids two allocations per entry.
	key, element := reflect.New(m.Type().Key()).Elem(), reflect.New(m.Type().Elem()).Elem()
	for entries := m.MapRange(); entries.Next(); {
		key.SetIterKey(entries)
		element.SetIterValue(entries)
		copyReferences(element)
		clone.SetMapIndex(key, element)
	}
	return clone
}

// isExportedStruct reports whether v is a struct whose fields are all exported.
func isExportedStruct(v reflect.Value) bool {
	if v.Kind() != reflect.Struct {
		return false
	}
	for i := range v.NumField() {
		if !v.Field(i).CanInterface() {
			return false
		}
	}
	return true
}
