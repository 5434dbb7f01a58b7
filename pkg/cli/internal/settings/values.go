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
	// leadingZero is octal to a flag, and to one version of YAML but not the other.
	leadingZero = regexp.MustCompile(`^[-+]?0[\d_]`)
)

// values returns what to set the flag to, in turn, and has tried that.
func (s Schema) values(flag *pflag.Flag, node *yaml.Node, dir string) ([]string, error) {
	values, err := texts(flag, node)
	if err != nil {
		return nil, fmt.Errorf("%s %w", flag.Name, err)
	}
	for i, value := range values {
		if value != "" && s.IsPath(flag.Name, value) {
			if values[i], err = resolve(dir, value); err != nil {
				return nil, fmt.Errorf("%s: %w", flag.Name, err)
			}
		}
		if integerType.MatchString(flag.Value.Type()) && leadingZero.MatchString(value) {
			return nil, fmt.Errorf("%s is %s, which may be octal: leave out the leading zero", flag.Name, value)
		}
		if err := flag.Value.Set(values[i]); err != nil && wanted(flag) != "" {
			return nil, fmt.Errorf("%s takes %s, not %q", flag.Name, wanted(flag), value)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", flag.Name, err)
		}
	}
	return values, nil
}

// wanted stands in for the errors of pflag's own types, which are the standard library's.
func wanted(flag *pflag.Flag) string {
	switch kind := flag.Value.Type(); {
	case kind == "bool":
		return "true or false"
	case kind == "duration":
		return "a duration, such as 90s or 24h"
	case kind == "uint16":
		return "a whole number from 0 to 65535"
	case integerType.MatchString(kind):
		return "a whole number"
	}
	return ""
}

// texts takes each scalar as it is written, so that YAML makes no number or date of a name.
func texts(flag *pflag.Flag, node *yaml.Node) (values []string, err error) {
	_, isSlice := flag.Value.(pflag.SliceValue)
	variable := reflect.Indirect(reflect.ValueOf(flag.Value)).Kind()
	node = followed(node)
	switch {
	case node.Kind == yaml.SequenceNode && (isSlice || variable == reflect.Slice || variable == reflect.Map):
		for _, item := range node.Content {
			value, err := scalar(item)
			if err != nil {
				return nil, fmt.Errorf("has an item that %w", err)
			}
			values = append(values, value)
		}
		return values, nil
	case node.Kind == yaml.MappingNode && variable == reflect.Map:
		return entries(node)
	}
	value, err := scalar(node)
	return []string{value}, err
}

// entries returns key=value for each.
func entries(node *yaml.Node) (values []string, _ error) {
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
		seen[key], values = true, append(values, key+"="+value)
	}
	return values, nil
}

func scalar(node *yaml.Node) (string, error) {
	node = followed(node)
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

func followed(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// resolve also does what a shell would have for a flag that starts with ~/.
func resolve(dir, path string) (_ string, err error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	if rest, atHome := strings.CutPrefix(path, "~/"); atHome {
		path = rest
		dir, err = os.UserHomeDir()
	}
	return filepath.Join(dir, path), err
}
