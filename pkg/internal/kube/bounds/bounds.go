// Package bounds keeps values within the bounds that the schemas in config/crds give them.
//
// kcp checks a bound only when a value is written. It goes on serving a value that was stored under an earlier schema,
// and it refuses a whole status for one value that is too long.
package bounds

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/config"
)

// Schema is the part of an OpenAPI schema that holds bounds. A nil Schema has none.
type Schema struct {
	Properties           map[string]*Schema `json:"properties"`
	AdditionalProperties *Schema            `json:"additionalProperties"`
	Items                *Schema            `json:"items"`

	Minimum   *int64 `json:"minimum"`
	Maximum   *int64 `json:"maximum"`
	MaxLength *int   `json:"maxLength"`
	MaxItems  *int   `json:"maxItems"`
}

// schemas caches a *Schema for each resource name.
var schemas sync.Map

// Of returns the schema of one of Slipway's resources, such as "clusters". The schemas are embedded, so a failure to
// read one is a bug in the build, and panics.
func Of(resource string) *Schema {
	if schema, ok := schemas.Load(resource); ok {
		return schema.(*Schema)
	}
	var crd struct {
		Spec struct {
			Versions [1]struct {
				Schema struct {
					Root *Schema `json:"openAPIV3Schema"`
				} `json:"schema"`
			} `json:"versions"`
		} `json:"spec"`
	}
	content, err := config.FS.ReadFile(fmt.Sprintf("crds/%s_%s.yaml", v1alpha1.GroupName, resource))
	if err := errors.Join(err, yaml.Unmarshal(content, &crd)); err != nil {
		panic(fmt.Errorf("read the schema of %s: %w", resource, err))
	}
	schema := crd.Spec.Versions[0].Schema.Root
	schemas.Store(resource, schema)
	return schema
}

// ClampNumbers returns a copy of an unstructured object in which each number is within its bounds, so that no int32
// overflows when the object is converted to its Go type.
func (s *Schema) ClampNumbers(object map[string]any) map[string]any {
	return s.mapFields(object, (*Schema).clampNumber)
}

// ClampStatus returns a copy of an unstructured object whose status is within its bounds. A string that is too long
// keeps its start. A list keeps its end, where new conditions are appended.
func (s *Schema) ClampStatus(object map[string]any) map[string]any {
	status, ok := object["status"]
	if s == nil || !ok {
		return object
	}
	object = maps.Clone(object)
	object["status"] = s.Properties["status"].mapValue(status, (*Schema).clamp)
	return object
}

// Truncate shortens a text to at most limit characters. Like a schema's maxLength, limit does not count bytes.
func Truncate(text string, limit int) string {
	if utf8.RuneCountInString(text) <= limit {
		return text
	}
	return string([]rune(text)[:limit])
}

func (s *Schema) clampNumber(value any) any {
	number, ok := value.(int64)
	if !ok {
		return value
	}
	if s.Minimum != nil {
		number = max(number, *s.Minimum)
	}
	if s.Maximum != nil {
		number = min(number, *s.Maximum)
	}
	return number
}

func (s *Schema) clamp(value any) any {
	if text, ok := value.(string); ok && s.MaxLength != nil {
		return Truncate(text, *s.MaxLength)
	}
	if list, ok := value.([]any); ok && s.MaxItems != nil {
		return list[max(0, len(list)-*s.MaxItems):]
	}
	return s.clampNumber(value)
}

// mapValue returns a deep copy of value, with transform applied to value itself and to everything inside it.
func (s *Schema) mapValue(value any, transform func(*Schema, any) any) any {
	if s == nil {
		return value
	}
	switch value := transform(s, value).(type) {
	case map[string]any:
		return s.mapFields(value, transform)
	case []any:
		items := slices.Clone(value)
		for i, item := range items {
			items[i] = s.Items.mapValue(item, transform)
		}
		return items
	default:
		return value
	}
}

func (s *Schema) mapFields(object map[string]any, transform func(*Schema, any) any) map[string]any {
	if s == nil {
		return object
	}
	fields := make(map[string]any, len(object))
	for name, value := range object {
		schema, named := s.Properties[name]
		if !named {
			schema = s.AdditionalProperties
		}
		fields[name] = schema.mapValue(value, transform)
	}
	return fields
}
