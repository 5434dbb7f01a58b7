// Package envfile reads and writes files of KEY=value lines.
//
// The dotenv libraries expand $NAME, which would change a password, and their errors quote the line that they cannot
// parse. Here a value is always literal text, and an error gives the line's number but never its value.
package envfile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"slipway.dev/slipway/pkg/internal/files/textfile"
)

// Entry is one assignment.
type Entry struct {
	Key, Value string
	Line       int
}

// quotes are the three quote characters that Node's dotenv knows. Only double quotes support escapes.
const quotes = "\"'`"

var (
	assignment = regexp.MustCompile(`^(?:export[\t\p{Zs}]+)?([-._a-zA-Z0-9]+)[\t\p{Zs}]*=`)
	comment    = regexp.MustCompile(`[\t\p{Zs}]#.*`)
	// ambiguousHash matches text that could be an empty value and a comment, or a value such as the colour #fff.
	ambiguousHash = regexp.MustCompile(`^[\t\p{Zs}]+#[^\t\p{Zs}]`)
	needsNoQuotes = regexp.MustCompile(`^[-\w./:@%+,=]*$`)
	// unescape handles the escapes in double quotes. A backslash before any other character is literal.
	unescape = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\r`, "\r", `\t`, "\t", `\$`, `$`, "\\`", "`")
	escape   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`, `$`, `\$`, "`", "\\`")
)

// Parse returns a file's entries, in order.
func Parse(content []byte) ([]Entry, error) {
	text, err := textfile.Decode(content)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return nil, fmt.Errorf("line %d is not UTF-8: save the file as UTF-8", i+1)
		}
	}

	var entries []Entry
	lineOf := map[string]int{}
	for next := 0; next < len(lines); {
		number := next + 1
		// A byte order mark stays at the start of a line where two files were joined.
		line := strings.TrimLeftFunc(lines[next], func(r rune) bool { return isBlank(r) || textfile.IsInvisible(r) })
		next++
		if line == "" || line[0] == '#' {
			continue
		}
		match := assignment.FindStringSubmatch(line)
		if match == nil {
			return nil, fmt.Errorf("line %d is not KEY=value, with a key of letters, digits and -._", number)
		}
		key := match[1]
		if first := lineOf[key]; first != 0 {
			return nil, fmt.Errorf("line %d sets %s, as line %d does", number, key, first)
		}
		value, extraLines, err := readValue(line[len(match[0]):], lines[next:])
		if err != nil {
			return nil, fmt.Errorf("line %d %w", number, err)
		}
		entries = append(entries, Entry{key, value, number})
		lineOf[key] = number
		next += extraLines
	}
	return entries, nil
}

// Values is like Parse, but returns a map from keys to values.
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

// isBlank reports whether r is a tab or a space. As in dotenv libraries, that includes the no-break space and the like.
func isBlank(r rune) bool { return r == '\t' || unicode.Is(unicode.Zs, r) }

func stripComment(text string) string {
	return strings.TrimFunc(comment.ReplaceAllString(text, ""), isBlank)
}

// readUnquoted reads a value that is not in quotes.
func readUnquoted(text string) (string, error) {
	if ambiguousHash.MatchString(text) {
		return "", errors.New("has a value or a comment that starts with #: " +
			"put a value in quotes, or a space after the #")
	}
	value := stripComment(text)
	if textfile.InCurlyQuotes(value) {
		return "", errors.New("has a value in curly quotes: use straight ones")
	}
	first, _ := utf8.DecodeRuneInString(value)
	last, _ := utf8.DecodeLastRuneInString(value)
	for _, r := range []rune{first, last} {
		if textfile.IsInvisible(r) {
			return "", fmt.Errorf("has a value that starts or ends with %s: remove that, or put the value in quotes",
				textfile.DescribeInvisible(r))
		}
	}
	return value, nil
}

// readValue parses the text after the equals sign. A quoted value may continue on the following lines, and extraLines
// is how many of them it used.
func readValue(text string, following []string) (value string, extraLines int, err error) {
	trimmed := strings.TrimLeftFunc(text, isBlank)
	if trimmed == "" || !strings.Contains(quotes, trimmed[:1]) {
		value, err = readUnquoted(text)
		return value, 0, err
	}
	quote, line := trimmed[0], trimmed[1:]
	var inside strings.Builder
	end := indexClosingQuote(line, quote)
	for ; end < 0; end = indexClosingQuote(line, quote) {
		if extraLines == len(following) {
			return "", 0, errors.New("opens a quote that is never closed")
		}
		inside.WriteString(line + "\n")
		line = following[extraLines]
		extraLines++
	}
	if stripComment(line[end+1:]) != "" {
		return "", 0, errors.New("has a value that goes on after its closing quote")
	}
	value = inside.String() + line[:end]
	if quote == '"' {
		value = unescape.Replace(value)
	}
	return value, extraLines, nil
}

func indexClosingQuote(line string, quote byte) int {
	for i := 0; i < len(line); i++ {
		if line[i] == quote {
			return i
		}
		if line[i] == '\\' && quote == '"' {
			i++
		}
	}
	return -1
}

// Format returns the line that Parse reads as this key and value. It returns false if no such line is safe to print.
func Format(key, value string) (string, bool) {
	match := assignment.FindStringSubmatch(key + "=")
	if match == nil || match[1] != key {
		return "", false
	}
	escaped := escape.Replace(value)
	if !utf8.ValidString(value) || strings.ContainsFunc(escaped, unicode.IsControl) {
		return "", false
	}
	if needsNoQuotes.MatchString(value) {
		return key + "=" + value, true
	}
	return key + `="` + escaped + `"`, true
}
