// Package yamlfile decodes the YAML files that an operator writes, and passes over nothing in them.
package yamlfile

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ErrDocuments means that a document after the first is not empty.
var ErrDocuments = errors.New("it holds more than one document")

// Decode refuses a field that into does not have, and leaves into as it is for an empty file. An error is one
// line, in which reword has replaced the names of Go's types.
func Decode(raw []byte, into any, reword *strings.Replacer) error {
	decoder := yaml.NewDecoder(bytes.NewReader(raw))
	decoder.KnownFields(true)
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return errors.New(reword.Replace(strings.Join(strings.Fields(err.Error()), " ")))
	}
	for {
		var more any
		if err := decoder.Decode(&more); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || more != nil {
			return ErrDocuments
		}
	}
}
