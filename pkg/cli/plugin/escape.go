package plugin

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"

	"sigs.k8s.io/yaml/kyaml"
)

// escapeLine escapes every character with which a tenant's text could control a terminal, or forge or reorder the
// cells of a table. kubectl's printer handles only a few of them.
func escapeLine(text string) string {
	return escape(text, func(r rune) bool {
		return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
	})
}

// escapeText escapes every control character except line breaks and tabs. JSON keeps its meaning.
func escapeText(text string) string {
	return escape(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' })
}

// printEscapedYAML replaces kubectl's yaml and kyaml printers. They parse JSON as YAML, which rejects some characters
// unless they are escaped, so one tenant's annotation would fail a whole list.
func printEscapedYAML(out io.Writer, object any, useKYAML bool) error {
	text, err := json.Marshal(object)
	if err != nil {
		return err
	}
	escaped := escape(string(text), func(r rune) bool { return unicode.IsControl(r) || r == 0xfffe || r == 0xffff })
	if useKYAML {
		return new(kyaml.Encoder).FromYAML(strings.NewReader(escaped), out)
	}
	return writeYAML(out, json.RawMessage(escaped))
}

func escape(text string, isUnsafe func(rune) bool) string {
	var escaped strings.Builder
	for _, r := range text {
		if isUnsafe(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}
