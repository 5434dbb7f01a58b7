package eso

import (
	"bytes"
	"io"
	"regexp"
)

// rest matches up to the closing quote of a string in JSON.
const rest = `(?:[^"\\]|\\.)*`

var (
	// A template's own text, up to the expression that failed, is the tenant's and no secret.
	failedTemplate = regexp.MustCompile(`(unable to execute template at key ` + rest + `?(?:>|\\u003e): |could not unmarshal template to )` + rest)
	missingKey     = regexp.MustCompile(`(?:>|\\u003e): map has no entry for key \\"[-.\w]*\\"$`)
	badCharacter   = regexp.MustCompile(`invalid character '` + rest + `?' `)
)

// Redact removes, from JSON that ESO wrote, those of its errors' details that can quote a secret.
func Redact(text []byte) []byte {
	text = failedTemplate.ReplaceAllFunc(text, func(match []byte) []byte {
		if missingKey.Match(match) && !bytes.Contains(match, []byte("error calling")) {
			return match
		}
		return failedTemplate.ReplaceAll(match, []byte("${1}(left out, as it can hold a value)"))
	})
	return badCharacter.ReplaceAll(text, []byte("invalid character "))
}

// maxLine is far above any line but one that quotes a large value.
const maxLine = 64 << 10

// redactor redacts a log a line at a time.
type redactor struct {
	log  io.Writer
	line []byte
}

func (r *redactor) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		r.line = append(r.line, line[:min(len(line), maxLine-len(r.line))]...)
		if line[len(line)-1] == '\n' {
			_, _ = r.log.Write(append(bytes.TrimSuffix(Redact(r.line), []byte("\n")), '\n')) // a log drops what it cannot write
			r.line = r.line[:0]
		}
	}
	return len(p), nil
}
