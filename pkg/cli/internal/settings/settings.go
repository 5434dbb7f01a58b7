// Package settings reads a YAML file whose keys are the names of flags.
//
// The package has no list of keys. A flag's type determines what its key accepts, and the flag parses the value.
package settings

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"slipway.dev/slipway/pkg/internal/files/yamlfile"
)

// Schema describes the keys that a file may have.
type Schema struct {
	// Keys has a flag for each key. Load sets these flags to validate the values, so they must not belong to the
	// running command.
	Keys *pflag.FlagSet
	// OneOff names the flags that are allowed only on the command line.
	OneOff []string
	// IsPath reports whether a value is a path. A relative path is resolved against the file's folder.
	IsPath func(key, value string) bool
}

// File holds the settings of a valid file.
type File []setting

type setting struct {
	flag   *pflag.Flag
	line   int
	values []string
}

// Load reads and validates a file. Its error names every invalid key, with its line.
func (s Schema) Load(path string) (File, error) {
	nodes, err := readMapping(path)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}

	var (
		file File
		errs []error
	)
	for pair := range slices.Chunk(nodes, 2) {
		key, value := pair[0], pair[1]
		flag, err := s.lookup(key.Value, file)
		if err == nil {
			var values []string
			values, err = s.parseValues(flag, value, dir)
			file = append(file, setting{flag, key.Line, values}) // even if invalid, so that a duplicate is reported
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: line %d: %w", path, key.Line, err))
		}
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return file, nil
}

// lookup returns the flag of a key, if the key is allowed in a file and no earlier setting has set that flag.
func (s Schema) lookup(key string, earlier File) (*pflag.Flag, error) {
	if slices.Contains(s.OneOff, key) {
		return nil, fmt.Errorf("%[1]s is for one run: give --%[1]s on the command line", key)
	}
	flag := s.Keys.Lookup(key)
	if flag == nil {
		return nil, fmt.Errorf("unknown key %q: %s", key, s.suggest(key))
	}
	for _, other := range earlier {
		if isSameFlag(other.flag, flag) {
			return nil, fmt.Errorf("%s repeats the %s of line %d: keep one", key, other.flag.Name, other.line)
		}
	}
	return flag, nil
}

// readMapping returns the nodes of the file's one mapping: a key, its value, the next key, and so on.
func readMapping(path string) ([]*yaml.Node, error) {
	// A pipe is rejected because it would be empty for the process that "up --detach" starts.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file: give a YAML file of settings", path)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the settings: %w", err)
	}
	text, err := yamlfile.Text(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}

	documents, err := yamlfile.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %s: write plain YAML, indented with spaces",
			path, strings.TrimPrefix(err.Error(), "yaml: "))
	}

	var mapping *yaml.Node
	for _, document := range documents {
		switch root := document.Content[0]; {
		case root.ShortTag() == nullTag: // an empty document
		case mapping != nil:
			return nil, fmt.Errorf("%s: line %d: a second document starts: remove the ---", path, document.Line)
		case root.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("%s: line %d: this is not a setting: write key: value, with a space after the colon",
				path, root.Line)
		default:
			mapping = root
		}
	}

	// A failed copy can leave an empty file, and the defaults would then select another state folder.
	if mapping == nil {
		return nil, fmt.Errorf("%s is empty: put the settings in it, or {} for none", path)
	}
	return mapping.Content, nil
}

// suggest returns advice for an unknown key. It reuses cobra's suggestions for a mistyped command, on names without
// case or punctuation.
func (s Schema) suggest(key string) string {
	strip := strings.NewReplacer("-", "", "_", "", ".", "", " ", "").Replace
	root := &cobra.Command{}
	flagNames := map[string]string{}
	s.Keys.VisitAll(func(f *pflag.Flag) {
		flagNames[strip(f.Name)] = f.Name
		root.AddCommand(&cobra.Command{Use: strip(f.Name), Run: func(*cobra.Command, []string) {}})
	})

	key = strings.ToLower(strip(key))
	for distance := range min(3, len(key)/3) + 1 {
		root.SuggestionsMinimumDistance = distance
		if similar := root.SuggestionsFor(key); key != "" && len(similar) > 0 {
			shortest := slices.MinFunc(similar, func(a, b string) int { return len(a) - len(b) })
			return fmt.Sprintf("did you mean %s?", flagNames[shortest])
		}
	}
	return "the keys are the flags of slipway up, provider and front"
}

// Has reports whether the file has a key for a flag. Its value may be an empty list, which sets nothing.
func (f File) Has(name string) bool {
	return slices.ContainsFunc(f, func(s setting) bool { return s.flag.Name == name })
}

// Apply sets each of a command's flags that is in the file and not on the command line. Such a flag then counts as
// changed, but FlagSet.Visit still visits only the flags of the command line.
func (f File) Apply(flags *pflag.FlagSet) error {
	var onCommandLine []*pflag.Flag
	flags.Visit(func(flag *pflag.Flag) { onCommandLine = append(onCommandLine, flag) })

	for _, s := range f {
		flag := flags.Lookup(s.flag.Name)
		if flag == nil || slices.ContainsFunc(onCommandLine, func(g *pflag.Flag) bool { return isSameFlag(flag, g) }) {
			continue
		}
		for _, value := range s.values {
			if err := flag.Value.Set(value); err != nil {
				return fmt.Errorf("%s, in line %d of the settings: %w", flag.Name, s.line, err)
			}
			flag.Changed = true
		}
	}
	return nil
}

// isSameFlag reports whether a and b are one flag, or aliases: two flags that set the same variable.
func isSameFlag(a, b *pflag.Flag) bool {
	return a == b || (reflect.TypeOf(a.Value).Kind() == reflect.Pointer && a.Value == b.Value)
}
