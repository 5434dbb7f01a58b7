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
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/files/textfile"
)

// maxInputBytes is more than a vault accepts. It keeps a wrong file from filling the memory.
const maxInputBytes = 4 << 20

// secretInput collects the values for secret put. Its errors never quote a value, or anything that might be one.
type secretInput struct {
	// stdin is nil once it has been read.
	stdin  io.Reader
	stderr io.Writer
	values map[string][]byte
	// origins says where each key came from, for the error about a duplicate.
	origins map[string]string
}

func newSecretInput(stdin io.Reader, stderr io.Writer) *secretInput {
	return &secretInput{stdin, stderr, map[string][]byte{}, map[string]string{}}
}

// addAll adds the arguments after PATH, and the values of --from-file and --from-env-file.
func (in *secretInput) addAll(args, files, envFiles []string) error {
	for i, arg := range args {
		if err := in.addArgument(arg, fmt.Sprintf("argument %d", i+2)); err != nil {
			return err
		}
	}
	for _, source := range files {
		if err := in.addFromFile(source); err != nil {
			return err
		}
	}
	for _, file := range envFiles {
		content, err := in.read(file)
		if err != nil {
			return err
		}
		if err := in.addEnvFile(content, file); err != nil {
			return err
		}
	}
	if len(in.values) == 0 {
		return errors.New("there are no values: give KEY=VALUE, --from-file, --from-env-file, or - for standard input")
	}
	return nil
}

func (in *secretInput) add(key string, value []byte, origin string) error {
	if len(validation.IsConfigMapKey(key)) > 0 {
		return fmt.Errorf("%s has a key that a Secret cannot hold: use only letters, digits and -._ in it", origin)
	}
	if first, duplicate := in.origins[key]; duplicate {
		return fmt.Errorf("both %s and %s give the key %s", first, origin, key)
	}
	in.values[key] = value
	in.origins[key] = origin
	return nil
}

// addArgument adds one argument, which is "KEY=VALUE", "KEY=-" or "-".
func (in *secretInput) addArgument(arg, origin string) error {
	key, value, isPair := strings.Cut(arg, "=")
	switch {
	case arg == "-":
		return in.addStdinDocument()
	case !isPair:
		return fmt.Errorf("%s is not KEY=VALUE", origin)
	case value == "-":
		return in.addFileContent(key, "-", origin)
	}

	// The vault command reads KEY=@FILE from that file, so the user may expect the same here.
	if file, ok := strings.CutPrefix(value, "@"); ok && fileinfo.Exists(file) {
		fmt.Fprintf(in.stderr, "warning: %s is stored as literal text: for that file's content, give --from-file\n",
			origin)
	}
	return in.add(key, []byte(value), origin)
}

// addFromFile adds one value of --from-file, which is FILE, FOLDER or KEY=FILE. If the whole value names an existing
// file, an equals sign in it is part of that name.
func (in *secretInput) addFromFile(source string) error {
	if key, file, hasKey := strings.Cut(source, "="); hasKey && !fileinfo.Exists(source) {
		err := in.addFileContent(key, file, displayName(file))
		if errors.Is(err, os.ErrNotExist) {
			// The text after the equals sign may be a value, so it is not quoted.
			return fmt.Errorf("--from-file %s=... names no file that exists", key)
		}
		return err
	}
	if source == "-" {
		return errors.New("standard input has no name: give --from-file KEY=-")
	}

	entries, err := os.ReadDir(source)
	if err != nil { // source is not a folder
		return in.addFileContent(filepath.Base(source), source, source)
	}
	for _, entry := range entries {
		file := filepath.Join(source, entry.Name())
		if info, err := os.Stat(file); err == nil && info.IsDir() {
			continue
		}
		if err := in.addFileContent(entry.Name(), file, displayName(file)); err != nil {
			return err
		}
	}
	return nil
}

func (in *secretInput) addFileContent(key, file, origin string) error {
	content, err := in.read(file)
	if err != nil {
		return err
	}
	return in.add(key, content, origin)
}

func (in *secretInput) addEnvFile(content []byte, file string) error {
	entries, err := envfile.Parse(content)
	if err != nil {
		return fmt.Errorf("%s: %w", displayName(file), err)
	}
	for _, entry := range entries {
		origin := fmt.Sprintf("line %d of %s", entry.Line, displayName(file))
		if err := in.add(entry.Key, []byte(entry.Value), origin); err != nil {
			return err
		}
	}
	return nil
}

// addStdinDocument reads standard input as a JSON object if it starts with a brace, and otherwise as an env file.
func (in *secretInput) addStdinDocument() error {
	content, err := in.read("-")
	if err != nil {
		return err
	}
	text, _ := textfile.Decode(content) // envfile.Parse reports the same failure
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return in.addEnvFile(content, "-")
	}

	lineAt := func(offset int64) int { return 1 + strings.Count(text[:offset], "\n") }
	if !utf8.ValidString(text) {
		return errors.New("standard input is not UTF-8")
	}
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return fmt.Errorf("standard input: line %d is not JSON", lineAt(syntaxErr.Offset))
	}

	// Members are decoded one by one, so that a duplicate key is noticed. The JSON is valid, so no step can fail.
	decoder := json.NewDecoder(strings.NewReader(text))
	_, _ = decoder.Token() // the opening brace
	for decoder.More() {
		key, _ := decoder.Token()
		origin := fmt.Sprintf("line %d of standard input", lineAt(decoder.InputOffset()))
		var raw json.RawMessage
		_ = decoder.Decode(&raw)

		value := string(raw)
		if value == "null" {
			return fmt.Errorf(`%s has a null: give "" for an empty value`, origin)
		}
		_ = json.Unmarshal(raw, &value) // anything but a string stays JSON
		if err := in.add(fmt.Sprint(key), []byte(value), origin); err != nil {
			return err
		}
	}
	return nil
}

// read returns the content of a file, or of standard input for "-".
func (in *secretInput) read(file string) ([]byte, error) {
	if file != "-" {
		f, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return readLimited(f, file)
	}

	if in.stdin == nil {
		return nil, errors.New("standard input is named twice")
	}
	content, err := readLimited(in.stdin, file)
	in.stdin = nil
	// Empty input most likely means that the command before the pipe has failed.
	if err == nil && len(content) == 0 {
		return nil, errors.New("standard input is empty: for an empty value, give KEY= instead")
	}
	return content, err
}

func readLimited(r io.Reader, file string) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, maxInputBytes+1))
	if len(content) > maxInputBytes {
		return nil, fmt.Errorf("%s is too large: a secret holds less than 1 MB", displayName(file))
	}
	return content, err
}

func displayName(file string) string {
	if file == "-" {
		return "standard input"
	}
	return file
}
