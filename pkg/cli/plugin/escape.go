package plugin

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"

	"sigs.k8s.io/yaml"
	"sigs.k8s.io/yaml/kyaml"
)

// harmlessLine escapes all with which a tenant's text could drive a terminal, or forge or reorder a
// table's cells. kubectl's printer takes care of only a few such characters.
func harmlessLine(text string) string {
	return escape(text, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) })
}

// harmlessText escapes every control character but line breaks and tabs. JSON keeps its meaning.
func harmlessText(text string) string {
	return escape(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' })
}

// printYAML stands in for kubectl's printers. They parse JSON as YAML, which refuses some characters
// unless they are escaped, so that one tenant's annotation would fail a whole list.
func printYAML(out io.Writer, object any, flow bool) error {
	text, err := json.Marshal(object)
	if err != nil {
		return err
	}
	escaped := escape(string(text), func(r rune) bool { return unicode.IsControl(r) || r == 0xfffe || r == 0xffff })
	if flow {
		return new(kyaml.Encoder).FromYAML(strings.NewReader(escaped), out)
	}
	if text, err = yaml.JSONToYAML([]byte(escaped)); err == nil {
		_, err = out.Write(text)
	}
	return err
}

func escape(text string, harmful func(rune) bool) string {
	var escaped strings.Builder
	for _, r := range text {
		if harmful(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}
