package memsize

import (
	"bytes"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
)

// In JSON, each object may become a map or a struct, and each comma a slot in a map or a slice.
const bytesPerJSONObject, bytesPerJSONValue = 512, 64

// protobufPrefix starts an apiserver's response in protobuf.
const protobufPrefix = "k8s\x00"

// OfResponse returns about the most that decoding an apiserver's response into an object can take, without decoding it.
func OfResponse(body []byte, into runtime.Object) int {
	var envelope runtime.Unknown
	if rest, ok := bytes.CutPrefix(body, []byte(protobufPrefix)); ok && envelope.Unmarshal(rest) == nil {
		return ofMessage(envelope.Raw, reflect.TypeOf(into).Elem())
	}
	objects, values := bytes.Count(body, []byte("{")), bytes.Count(body, []byte(","))
	return len(body) + objects*bytesPerJSONObject + values*bytesPerJSONValue
}

// ofMessage returns what the fields of a struct refer to. It stops at a malformed field, as the decoder would.
func ofMessage(message []byte, t reflect.Type) (size int) {
	types := fieldTypes(t)
	for previous := protowire.Number(0); len(message) > 0; {
		number, wireType, length := protowire.ConsumeField(message)
		if length < 0 {
			break
		}
		var content []byte
		if wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			content, _ = protowire.ConsumeBytes(message[tagLength:])
		}
		size += ofField(content, types[number], number != previous)
		message, previous = message[length:], number
	}
	return size
}

// ofField returns what one occurrence of a field adds. t is nil for a field that no tag describes.
func ofField(content []byte, t reflect.Type, isFirst bool) int {
	if t == nil {
		return len(content)
	}
	switch t.Kind() {
	case reflect.Struct:
		return ofMessage(content, t)
	case reflect.Pointer:
		return sizeOf(t.Elem()) + ofField(content, t.Elem(), true)
	case reflect.Slice: // while it grows, there are two copies
		return 2*sizeOf(t.Elem()) + ofField(content, t.Elem(), true)
	case reflect.Map:
		slot := sizeOf(t.Key()) + sizeOf(t.Elem())
		if isFirst {
			return mapHeader + minMapSlots*slot + len(content)
		}
		return 2*slot + len(content)
	}
	return len(content)
}

// fieldTypesOf caches the results of fieldTypes.
var fieldTypesOf sync.Map

// fieldTypes returns the types of a struct's fields, by the numbers in tags such as protobuf:"bytes,2,rep,name=items".
func fieldTypes(t reflect.Type) map[protowire.Number]reflect.Type {
	if known, ok := fieldTypesOf.Load(t); ok {
		return known.(map[protowire.Number]reflect.Type)
	}
	types := map[protowire.Number]reflect.Type{}
	for field := range t.Fields() {
		if parts := strings.Split(field.Tag.Get("protobuf"), ","); len(parts) > 1 {
			number, _ := strconv.ParseInt(parts[1], 10, 32) // no field has the number zero
			types[protowire.Number(number)] = field.Type
		}
	}
	fieldTypesOf.Store(t, types)
	return types
}
