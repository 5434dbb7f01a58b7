package settings

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

const nullTag = "!!null"

var (
	integerType = regexp.MustCompile(`^u?int\d*$`)
	// leadingZero matches a number that pflag and YAML 1.1 read as octal, and YAML 1.2 as decimal.
	leadingZero = regexp.MustCompile(`^[-+]?0[\d_]`)
)

// parseValues returns the strings to pass to the flag's Set, in order. It validates them by setting the flag.
func (s Schema) parseValues(flag *pflag.Flag, node *yaml.Node, dir string) ([]string, error) {
	values, err := rawValues(flag, node)
	if err != nil {
		return nil, fmt.Errorf("%s %w", flag.Name, err)
	}
	for i, value := range values {
		if value != "" && s.IsPath(flag.Name, value) {
			if values[i], err = resolvePath(dir, value); err != nil {
				return nil, fmt.Errorf("%s: %w", flag.Name, err)
			}
		}
		if integerType.MatchString(flag.Value.Type()) && leadingZero.MatchString(value) {
			return nil, fmt.Errorf("%s is %s, which may be octal: leave out the leading zero", flag.Name, value)
		}
		if err := flag.Value.Set(values[i]); err != nil {
			return nil, explainSetError(flag, value, err)
		}
	}
	return values, nil
}

// explainSetError says what a flag expects. The errors of pflag's built-in types come straight from strconv and time,
// so it replaces them.
func explainSetError(flag *pflag.Flag, value string, err error) error {
	var expected string
	switch flagType := flag.Value.Type(); {
	case flagType == "bool":
		expected = "true or false"
	case flagType == "duration":
		expected = "a duration, such as 90s or 24h"
	case flagType == "uint16":
		expected = "a whole number from 0 to 65535"
	case integerType.MatchString(flagType):
		expected = "a whole number"
	default:
		return fmt.Errorf("%s: %w", flag.Name, err)
	}
	return fmt.Errorf("%s takes %s, not %q", flag.Name, expected, value)
}

// rawValues returns each scalar as it is written, so that YAML does not turn a name into a number or a date. An
// error's text continues a sentence that starts with the key.
func rawValues(flag *pflag.Flag, node *yaml.Node) (values []string, err error) {
	_, isSliceValue := flag.Value.(pflag.SliceValue)
	kind := reflect.Indirect(reflect.ValueOf(flag.Value)).Kind()
	isRepeatable := isSliceValue || kind == reflect.Slice || kind == reflect.Map

	node = resolveAlias(node)
	switch {
	case node.Kind == yaml.SequenceNode && isRepeatable:
		for _, item := range node.Content {
			value, err := scalar(item)
			if err != nil {
				return nil, fmt.Errorf("has an item that %w", err)
			}
			values = append(values, value)
		}
		return values, nil
	case node.Kind == yaml.MappingNode && kind == reflect.Map:
		return mapEntries(node)
	}
	value, err := scalar(node)
	return []string{value}, err
}

// mapEntries returns each entry of a mapping as key=value.
func mapEntries(node *yaml.Node) (values []string, _ error) {
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0].Value
		value, err := scalar(pair[1])
		switch {
		case seen[key]:
			err = errors.New("is repeated: keep one")
		case strings.ContainsAny(key+value, ",="):
			err = errors.New("holds a comma or an equals sign: give each entry a line")
		}
		if err != nil {
			return nil, fmt.Errorf("has an entry %q, in line %d, that %w", key, pair[0].Line, err)
		}
		seen[key] = true
		values = append(values, key+"="+value)
	}
	return values, nil
}

func scalar(node *yaml.Node) (string, error) {
	node = resolveAlias(node)
	switch {
	case node.Kind == yaml.SequenceNode:
		return "", errors.New("takes one value, not a list")
	case node.Kind == yaml.MappingNode:
		return "", errors.New("takes one value, not keys of its own")
	case node.ShortTag() == nullTag:
		return "", errors.New("has no value: give one, or remove it")
	case strings.Contains(node.Value, "\n"):
		return "", errors.New("holds a line break: write it on one line")
	}
	return node.Value, nil
}

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// resolvePath makes a path absolute. It expands a leading ~/, as a shell would have done on the command line.
func resolvePath(dir, path string) (_ string, err error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	if rest, atHome := strings.CutPrefix(path, "~/"); atHome {
		path = rest
		dir, err = os.UserHomeDir()
	}
	return filepath.Join(dir, path), err
}
