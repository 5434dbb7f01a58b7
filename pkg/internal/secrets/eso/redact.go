package eso

import (
	"bytes"
	"io"
	"regexp"

	"slipway.dev/slipway/pkg/internal/process/linewriter"
)

// jsonText matches up to the closing quote of a string in JSON.
const jsonText = `(?:[^"\\]|\\.)*`

var (
	// failedTemplate matches the error of a template. Redact keeps its capture group, which quotes only the tenant's
	// template, up to the expression that failed.
	failedTemplate = regexp.MustCompile(`(unable to execute template at key ` + jsonText + `?(?:>|\\u003e): ` +
		`|could not unmarshal template to )` + jsonText)
	missingKey   = regexp.MustCompile(`(?:>|\\u003e): map has no entry for key \\"[-.\w]*\\"$`)
	badCharacter = regexp.MustCompile(`invalid character '` + jsonText + `?' `)
)

// Redact removes, from JSON that ESO wrote, the details of errors that can quote a secret's value.
func Redact(text []byte) []byte {
	text = failedTemplate.ReplaceAllFunc(text, func(match []byte) []byte {
		if missingKey.Match(match) && !bytes.Contains(match, []byte("error calling")) {
			return match
		}
		return failedTemplate.ReplaceAll(match, []byte("${1}(left out, as it can hold a value)"))
	})
	return badCharacter.ReplaceAll(text, []byte("invalid character "))
}

// maxLine is the length of the longest log line. Only a line that quotes a large value exceeds it.
const maxLine = 64 << 10

// redactingWriter redacts each line before it writes it to log.
func redactingWriter(log io.Writer) io.Writer {
	return linewriter.New(maxLine, func(line []byte) {
		line = Redact(bytes.TrimSuffix(line, []byte("\n")))
		_, _ = log.Write(append(line, '\n')) // a log drops what it cannot write
	})
}
