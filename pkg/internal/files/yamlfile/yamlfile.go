// Package yamlfile decodes the YAML files that an operator writes, and refuses whatever it would have to ignore.
package yamlfile

import (
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"slipway.dev/slipway/pkg/internal/files/textfile"
)

// ErrDocuments means that a document after the first is not empty.
var ErrDocuments = errors.New("it holds more than one document")

// Text returns a YAML file's content as UTF-8. It refuses pasted characters that look like spaces or quotes, and leaves
// all other errors to the caller's parser.
func Text(raw []byte) (string, error) {
	text, err := textfile.Decode(raw)
	if err != nil {
		return "", err
	}
	return text, checkPasted(text)
}

// Decode decodes one YAML document, and refuses unknown fields. An empty file decodes nothing. A decoding error is one
// line, and reword is applied to it, so that the caller can replace the names of Go types.
func Decode(raw []byte, into any, reword *strings.Replacer) error {
	text, err := Text(raw)
	if err != nil {
		return err
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return errors.New(reword.Replace(strings.Join(strings.Fields(err.Error()), " ")))
	}
	for {
		var extra any
		err := decoder.Decode(&extra)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil || extra != nil {
			return ErrDocuments
		}
	}
}
