// Package envfile reads and writes files of KEY=value lines.
//
// The libraries for this expand $NAME, which would change a password, and quote the line that they
// cannot read. Here a value is only ever text, and an error names the line and holds nothing of it.
package envfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// Entry is one assignment.
type Entry struct {
	Key, Value string
	Line       int
}

const blank = " \t"

var (
	assignment = regexp.MustCompile(`^(?:export[ \t]+)?([-._a-zA-Z0-9]+)[ \t]*=`)
	comment    = regexp.MustCompile(`[ \t]#.*`)
	plain      = regexp.MustCompile(`^[-\w./:@%+,=]*$`)
	// Any other backslash stands for itself.
	unescape = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\r`, "\r", `\t`, "\t", `\$`, `$`, "\\`", "`")
	escape   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`, `$`, `\$`, "`", "\\`")
)

// Text returns a file as UTF-8 with no byte order mark. Windows writes UTF-16 with one.
func Text(content []byte) (string, error) {
	if !bytes.HasPrefix(content, []byte{0xff, 0xfe}) && !bytes.HasPrefix(content, []byte{0xfe, 0xff}) {
		return strings.TrimPrefix(string(content), "\ufeff"), nil
	}
	if len(content)%2 != 0 {
		return "", errors.New("it starts as UTF-16, and ends in half a character")
	}
	decoded, err := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(content)
	return string(decoded), err
}

// Parse returns a file's entries, in order.
func Parse(content []byte) ([]Entry, error) {
	text, err := Text(content)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return nil, fmt.Errorf("line %d is not UTF-8: save the file as that", i+1)
		}
	}
	var entries []Entry
	seen := map[string]int{}
	for next := 0; next < len(lines); {
		number, line := next+1, strings.TrimLeft(lines[next], blank+"\ufeff") // a mark stays where files were joined
		next++
		if line == "" || line[0] == '#' {
			continue
		}
		match := assignment.FindStringSubmatch(line)
		if match == nil {
			return nil, fmt.Errorf("line %d is not KEY=value, with a key of letters, digits and -._", number)
		}
		key := match[1]
		if first := seen[key]; first != 0 {
			return nil, fmt.Errorf("line %d sets %s, as line %d does", number, key, first)
		}
		value, more, err := readValue(line[len(match[0]):], lines[next:])
		if err != nil {
			return nil, fmt.Errorf("line %d %w", number, err)
		}
		entries, seen[key], next = append(entries, Entry{key, value, number}), number, next+more
	}
	return entries, nil
}

// Values is Parse, for a caller that looks keys up.
func Values(content []byte) (map[string]string, error) {
	entries, err := Parse(content)
	if err != nil {
		return nil, err
	}
	values := make(map[string]string, len(entries))
	for _, entry := range entries {
		values[entry.Key] = entry.Value
	}
	return values, nil
}

// readValue also says how many of the following lines a value in quotes took.
func readValue(text string, following []string) (value string, more int, err error) {
	trimmed := strings.TrimLeft(text, blank)
	if trimmed == "" || (trimmed[0] != '"' && trimmed[0] != '\'') {
		if trimmed != text && len(trimmed) > 1 && trimmed[0] == '#' && !strings.Contains(blank, trimmed[1:2]) {
			return "", 0, errors.New("has a value or a comment that starts with #: put a value in quotes, or a space after the #")
		}
		return strings.Trim(comment.ReplaceAllString(text, ""), blank), 0, nil
	}
	quote, line := trimmed[0], trimmed[1:]
	var inside strings.Builder
	end := closing(line, quote)
	for ; end < 0; end = closing(line, quote) {
		if more == len(following) {
			return "", 0, errors.New("opens a quote that is never closed")
		}
		inside.WriteString(line + "\n")
		line, more = following[more], more+1
	}
	if after := line[end+1:]; strings.Trim(comment.ReplaceAllString(after, ""), blank) != "" {
		return "", 0, errors.New("has a value that goes on after its closing quote")
	}
	value = inside.String() + line[:end]
	if quote == '"' {
		value = unescape.Replace(value)
	}
	return value, more, nil
}

func closing(line string, quote byte) int {
	for i := 0; i < len(line); i++ {
		if line[i] == quote {
			return i
		} else if line[i] == '\\' && quote == '"' {
			i++
		}
	}
	return -1
}

// Format returns the line that Parse reads as this key and value, or false if there is none that is
// safe to show.
func Format(key, value string) (string, bool) {
	escaped := escape.Replace(value)
	if match := assignment.FindStringSubmatch(key + "="); match == nil || match[1] != key || !utf8.ValidString(value) ||
		strings.ContainsFunc(escaped, func(r rune) bool { return r < ' ' || (r >= 0x7f && r < 0xa0) }) {
		return "", false
	}
	if plain.MatchString(value) {
		return key + "=" + value, true
	}
	return key + `="` + escaped + `"`, true
}
