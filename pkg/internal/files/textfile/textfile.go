// Package textfile reads the text files that users write, however an editor has saved them.
//
// These files hold keys and passwords, so no error shows their content.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Decode returns content as UTF-8, with no byte order mark and with "\n" for every line ending. Content is UTF-8, or
// UTF-16 with a byte order mark. Invalid UTF-8 is passed through, for the caller to refuse.
func Decode(content []byte) (string, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil {
		return "", err
	}
	// The decoder replaces what it cannot read, which would silently change a password.
	replacement := []byte("\ufffd")
	if bytes.Count(decoded, replacement) > bytes.Count(content, replacement) {
		return "", errors.New("it starts as UTF-16, and holds half a character: save it as UTF-8")
	}
	return newlines.Replace(string(decoded)), nil
}

// Read returns the decoded text of a file. Its errors name the file.
func Read(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, err := Decode(content)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}
