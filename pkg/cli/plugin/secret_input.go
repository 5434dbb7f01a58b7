package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/pkg/internal/files/envfile"
	"slipway.dev/slipway/pkg/internal/files/textfile"
)

// maxInput is above what a vault takes, and keeps a wrong file from filling the memory.
const maxInput = 4 << 20

// input gathers a secret's values. Its errors never quote a value, or anything that may be one.
type input struct {
	// stdin is nil once it has been read.
	stdin   io.Reader
	notes   io.Writer
	values  map[string][]byte
	origins map[string]string
}

func (in *input) gather(pairs, files, envFiles []string) error {
	for i, pair := range pairs {
		if err := in.pair(pair, fmt.Sprintf("argument %d", i+2)); err != nil {
			return err
		}
	}
	for _, file := range files {
		if err := in.file(file); err != nil {
			return err
		}
	}
	for _, file := range envFiles {
		content, err := in.read(file)
		if err == nil {
			err = in.env(content, nameOf(file))
		}
		if err != nil {
			return err
		}
	}
	if len(in.values) == 0 {
		return errors.New("there are no values: give KEY=VALUE, --from-file, --from-env-file, or - for standard input")
	}
	return nil
}

func (in *input) add(key string, value []byte, origin string) error {
	if len(validation.IsConfigMapKey(key)) > 0 {
		return fmt.Errorf("%s has a key that a Secret cannot hold: use only letters, digits and -._ in it", origin)
	}
	if first, taken := in.origins[key]; taken {
		return fmt.Errorf("both %s and %s give the key %s", first, origin, key)
	}
	in.values[key], in.origins[key] = value, origin
	return nil
}

func nameOf(file string) string {
	if file == "-" {
		return "standard input"
	}
	return file
}

func (in *input) read(file string) ([]byte, error) {
	from := in.stdin
	if file != "-" {
		f, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		from = f
	} else {
		in.stdin = nil
	}
	if from == nil {
		return nil, errors.New("standard input is named twice")
	}
	content, err := io.ReadAll(io.LimitReader(from, maxInput+1))
	if len(content) > maxInput {
		return nil, fmt.Errorf("%s is too large: a secret holds less than 1 MB", nameOf(file))
	}
	// A command before the pipe has failed, more likely than not.
	if file == "-" && len(content) == 0 && err == nil {
		return nil, errors.New("standard input is empty: for an empty value, give KEY= instead")
	}
	return content, err
}

func (in *input) pair(pair, origin string) error {
	key, value, isPair := strings.Cut(pair, "=")
	switch {
	case pair == "-":
		return in.document()
	case !isPair:
		return fmt.Errorf("%s is not KEY=VALUE", origin)
	case value != "-":
		if file, at := strings.CutPrefix(value, "@"); at {
			if _, err := os.Stat(file); err == nil {
				fmt.Fprintf(in.notes, "warning: %s is stored as the text that it is: for that file's content, give --from-file\n", origin)
			}
		}
		return in.add(key, []byte(value), origin)
	}
	content, err := in.read("-")
	if err != nil {
		return err
	}
	return in.add(key, content, origin)
}

func (in *input) file(source string) error {
	key, file, named := strings.Cut(source, "=")
	if _, err := os.Stat(source); !named || err == nil {
		key, file, named = filepath.Base(source), source, false
	}
	if file == "-" && !named {
		return errors.New("standard input has no name: give --from-file KEY=-")
	}
	if entries, err := os.ReadDir(file); err == nil && !named {
		for _, entry := range entries {
			if info, err := os.Stat(filepath.Join(file, entry.Name())); err == nil && info.IsDir() {
				continue
			}
			if err := in.wholeFile(entry.Name(), filepath.Join(file, entry.Name())); err != nil {
				return err
			}
		}
		return nil
	}
	err := in.wholeFile(key, file)
	if named && errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("--from-file %s=... names no file that exists", key)
	}
	return err
}

func (in *input) wholeFile(key, file string) error {
	content, err := in.read(file)
	if err != nil {
		return err
	}
	return in.add(key, content, nameOf(file))
}

func (in *input) env(content []byte, name string) error {
	entries, err := envfile.Parse(content)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, entry := range entries {
		if err := in.add(entry.Key, []byte(entry.Value), fmt.Sprintf("line %d of %s", entry.Line, name)); err != nil {
			return err
		}
	}
	return nil
}

// document reads standard input as a JSON object, or else as an env file.
func (in *input) document() error {
	content, err := in.read("-")
	if err != nil {
		return err
	}
	text, _ := textfile.Decode(content) // Parse reports the same failure
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return in.env(content, nameOf("-"))
	}
	if !utf8.ValidString(text) {
		return errors.New("standard input is not UTF-8")
	} else if syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); bad {
		return fmt.Errorf("standard input: line %d is not JSON", 1+strings.Count(text[:syntax.Offset], "\n"))
	}
	// A member at a time, so that a key that comes twice is seen. It is valid, so no step fails.
	members := json.NewDecoder(strings.NewReader(text))
	for _, _ = members.Token(); members.More(); {
		var (
			raw   json.RawMessage
			value string
		)
		key, _ := members.Token()
		origin := fmt.Sprintf("line %d of standard input", 1+strings.Count(text[:members.InputOffset()], "\n"))
		_ = members.Decode(&raw)
		if string(raw) == "null" {
			return fmt.Errorf("%s has a null: give \"\" for an empty value", origin)
		} else if json.Unmarshal(raw, &value) != nil {
			value = string(raw)
		}
		if err := in.add(fmt.Sprint(key), []byte(value), origin); err != nil {
			return err
		}
	}
	return nil
}
