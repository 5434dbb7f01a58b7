// Package memsize estimates how much memory a decoded API object takes. The size of its encoding says little about
// that: an empty container is a few bytes in protobuf, and hundreds in Go.
package memsize

import "reflect"

// A map has a header and at least one group of slots, and is at worst about half full.
const mapHeader, minMapSlots = 48, 8

// Of returns the bytes that a pointer keeps alive. It follows only exported fields, which must form no cycle.
func Of[T any](object *T) int { return referenced(reflect.ValueOf(object)) }

// referenced leaves out the value's own bytes, which count for whatever holds it.
func referenced(v reflect.Value) (size int) {
	switch v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			return sizeOf(v.Elem().Type()) + referenced(v.Elem())
		}
	case reflect.Slice:
		size = v.Cap() * sizeOf(v.Type().Elem())
		for i := range v.Len() {
			size += referenced(v.Index(i))
		}
	case reflect.Map:
		if !v.IsNil() {
			size = mapHeader + max(minMapSlots, 2*v.Len())*(sizeOf(v.Type().Key())+sizeOf(v.Type().Elem()))
		}
		for key, value := range v.Seq2() {
			size += referenced(key) + referenced(value)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanInterface() {
				size += referenced(field)
			}
		}
	}
	return size
}

func sizeOf(t reflect.Type) int { return int(t.Size()) }
