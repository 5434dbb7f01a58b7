package render

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
)

// reference matches $(params.NAME), and its escaped form $$(params.NAME).
var reference = regexp.MustCompile(`\$?\$\(params\.([^()]*)\)`)

// lineBreaks are the characters that end a line in YAML, and that a parameter can hold.
const lineBreaks = "\n\r\u2028\u2029"

// expander fills parameters into values that have been parsed already, so a parameter cannot change their structure.
type expander struct {
	parameters parameters
	// inserted counts the bytes that parameters have added. It stops a template long before it could fill the memory.
	inserted int
}

// target is where an expanded value goes.
type target int

const (
	toAPI target = iota
	// toChart is for a chart's values. Many charts print a value into YAML unquoted, or run it as a template.
	toChart
)

// object parses and expands a JSON object. path names it in errors. It returns nil for nil.
func (e *expander) object(path string, raw *runtime.RawExtension, to target) (map[string]any, error) {
	if raw == nil {
		return nil, nil
	}
	if len(raw.Raw) > maxBytes {
		return nil, errTooLarge
	}
	var object map[string]any
	if err := json.Unmarshal(raw.Raw, &object); err != nil {
		return nil, invalidTemplate("%s must be an object", path)
	}
	_, err := e.value(path, object, to)
	return object, err
}

// value expands the strings in a value. It changes maps and lists in place.
func (e *expander) value(path string, value any, to target) (_ any, err error) {
	switch value := value.(type) {
	case string:
		return e.scalar(path, value, to)
	case []any:
		for i, item := range value {
			if value[i], err = e.value(fmt.Sprintf("%.200s[%d]", path, i), item, to); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if reference.MatchString(key) {
				return nil, invalidTemplate("%s has a parameter in a key, and only a value can have one", path)
			}
			if value[key], err = e.value(fmt.Sprintf("%.200s.%.63s", path, key), value[key], to); err != nil {
				return nil, err
			}
		}
	}
	return value, nil
}

// scalar is like text, but a string that is nothing but a reference gets the parameter's type.
func (e *expander) scalar(path, text string, to target) (any, error) {
	if match := reference.FindStringSubmatch(text); match != nil && match[0] == text && !isEscaped(text) {
		switch value := e.parameters[match[1]].(type) {
		case int64, bool:
			return value, nil
		}
	}
	return e.text(path, text, to)
}

// text replaces each reference in a string. It does not look for references in what it has inserted.
func (e *expander) text(path, text string, to target) (string, error) {
	var out strings.Builder
	end, inAction := 0, false
	for _, match := range reference.FindAllStringSubmatchIndex(text, -1) {
		literal := text[end:match[0]]
		if opened, closed := strings.LastIndex(literal, "{{"), strings.LastIndex(literal, "}}"); opened != closed {
			inAction = opened > closed
		}
		out.WriteString(literal)
		end = match[1]
		if whole := text[match[0]:end]; isEscaped(whole) {
			out.WriteString(whole[1:])
			continue
		}
		name := text[match[2]:match[3]]
		value, declared := e.parameters[name]
		if !declared {
			return "", invalidTemplate("%s refers to the parameter %.63q, which is not declared", path, name)
		}
		if to == toChart && inAction {
			return "", invalidTemplate("%s has the parameter %s between {{ and }}, where a chart runs it", path, name)
		}
		inserted := fmt.Sprint(value)
		if to == toChart && canInject(out.String(), inserted, text[end:]) {
			return "", invalidParameter(
				"the parameter %s goes into a chart's values, so it cannot hold a line break or {{", name)
		}
		if e.inserted += len(inserted); e.inserted > maxBytes {
			return "", errTooLarge
		}
		out.WriteString(inserted)
	}
	return out.String() + text[end:], nil
}

func isEscaped(reference string) bool { return strings.HasPrefix(reference, "$$") }

// canInject reports whether a value could start a line of YAML or a template's action, alone or with the adjacent
// characters.
func canInject(before, value, after string) bool {
	joined := before[max(0, len(before)-1):] + value + after[:min(1, len(after))]
	return strings.Contains(joined, "{{") || strings.ContainsAny(value, lineBreaks)
}
