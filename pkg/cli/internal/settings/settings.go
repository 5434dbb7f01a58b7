// Package settings reads a YAML file whose keys are the names of flags.
//
// It has no list of its own: a flag's type says what its key takes, and the flag parses the value.
package settings

import (
	"errors"
	"fmt"
	"io"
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

// Schema says what a file may hold.
type Schema struct {
	// Keys has a flag for each key. Load sets them to try the values, so they must not be a running command's.
	Keys *pflag.FlagSet
	// OneOff are the flags that only a command line may have.
	OneOff []string
	// IsPath reports whether a value is a path. A relative one starts at the file's folder.
	IsPath func(key, value string) bool
}

// File is the settings of a valid file.
type File []setting

type setting struct {
	flag   *pflag.Flag
	line   int
	values []string
}

// Load reads a file. Its error names every key that is wrong, each with its line.
func (s Schema) Load(path string) (File, error) {
	pairs, err := readMapping(path)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	var (
		file   File
		faults []error
	)
	for pair := range slices.Chunk(pairs, 2) {
		key := pair[0]
		next := setting{flag: s.Keys.Lookup(key.Value), line: key.Line}
		if slices.Contains(s.OneOff, key.Value) {
			err = fmt.Errorf("%[1]s is for one run: give --%[1]s on the command line", key.Value)
		} else if next.flag == nil {
			err = fmt.Errorf("unknown key %q: %s", key.Value, s.suggest(key.Value))
		} else if i := slices.IndexFunc(file, func(earlier setting) bool { return same(earlier.flag, next.flag) }); i >= 0 {
			err = fmt.Errorf("%s repeats the %s of line %d: keep one", key.Value, file[i].flag.Name, file[i].line)
		} else {
			next.values, err = s.values(next.flag, pair[1], dir)
			file = append(file, next)
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: line %d: %w", path, key.Line, err))
		}
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	return file, nil
}

// readMapping returns keys and values in turn.
func readMapping(path string) ([]*yaml.Node, error) {
	// A pipe would be empty for the process that "up --detach" starts.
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
	var mapping *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			if mapping == nil { // as a failed copy leaves it; the defaults would lead to another state folder
				return nil, fmt.Errorf("%s is empty: put the settings in it, or {} for none", path)
			}
			return mapping.Content, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %s: write plain YAML, indented with spaces", path, strings.TrimPrefix(err.Error(), "yaml: "))
		}
		switch top := document.Content[0]; {
		case top.ShortTag() == nullTag:
		case mapping != nil:
			return nil, fmt.Errorf("%s: line %d: a second document starts: remove the ---", path, document.Line)
		case top.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("%s: line %d: this is not a setting: write key: value, with a space after the colon", path, top.Line)
		default:
			mapping = top
		}
	}
}

// suggest borrows cobra's search for a mistyped command, on names without case or punctuation.
func (s Schema) suggest(typed string) string {
	bare := strings.NewReplacer("-", "", "_", "", ".", "", " ", "")
	search, keys := &cobra.Command{}, map[string]string{}
	s.Keys.VisitAll(func(f *pflag.Flag) {
		keys[bare.Replace(f.Name)] = f.Name
		search.AddCommand(&cobra.Command{Use: bare.Replace(f.Name), Run: func(*cobra.Command, []string) {}})
	})
	typed = strings.ToLower(bare.Replace(typed))
	for ; typed != "" && search.SuggestionsMinimumDistance <= min(3, len(typed)/3); search.SuggestionsMinimumDistance++ {
		if near := search.SuggestionsFor(typed); len(near) > 0 {
			return fmt.Sprintf("did you mean %s?", keys[slices.MinFunc(near, func(a, b string) int { return len(a) - len(b) })])
		}
	}
	return "the keys are the flags of slipway up, provider and front"
}

// Has reports whether the file has a key for a flag. That may be an empty list, which sets nothing.
func (f File) Has(name string) bool {
	return slices.ContainsFunc(f, func(s setting) bool { return s.flag.Name == name })
}

// Apply sets those of a command's flags that the file has and the command line has not. They then count as
// changed, but FlagSet.Visit still shows only the command line.
func (f File) Apply(flags *pflag.FlagSet) error {
	for _, s := range f {
		flag := flags.Lookup(s.flag.Name)
		given := flag == nil
		flags.Visit(func(other *pflag.Flag) { given = given || same(flag, other) })
		if given {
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

// same is also true for two names of one variable.
func same(a, b *pflag.Flag) bool {
	return a == b || (reflect.TypeOf(a.Value).Kind() == reflect.Pointer && a.Value == b.Value)
}
