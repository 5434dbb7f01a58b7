package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"slipway.dev/slipway/pkg/internal/files/textfile"
)

var comment = regexp.MustCompile(`(^|[ \t])#.*`)

// checkPasted refuses characters that only look like YAML's spaces and quotes. The parser treats them as text, and then
// reports the wrong line, or reads a different value than the user sees. They are allowed in quotes, block scalars and
// comments.
func checkPasted(text string) error {
	documents, err := Parse(text)
	if err != nil {
		return cmp.Or(invisibleCharError(text), foreignLineError(text))
	}
	for _, document := range documents {
		if top := document.Content[0]; top.Kind == yaml.ScalarNode && strings.HasPrefix(top.Value, "//") {
			return foreignLineError(text)
		}
		if err := checkNode(document); err != nil {
			return err
		}
	}
	return nil
}

// Parse returns the nodes of all the documents in a text.
func Parse(text string) (documents []*yaml.Node, _ error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		document := new(yaml.Node)
		if err := decoder.Decode(document); err != nil {
			if errors.Is(err, io.EOF) {
				return documents, nil
			}
			return nil, err
		}
		documents = append(documents, document)
	}
}

// invisibleCharError names the invisible character that keeps text from parsing. It returns nil if text does not parse
// without its invisible characters either.
func invisibleCharError(text string) error {
	cleaned := strings.Map(func(r rune) rune {
		switch {
		case !textfile.IsInvisible(r):
			return r
		case unicode.IsSpace(r):
			return ' '
		}
		return -1
	}, text)
	if _, err := Parse(cleaned); err != nil {
		return nil //nolint:nilerr // the caller's parser reports the error
	}
	for i, line := range strings.Split(text, "\n") {
		if r, found := misplacedInvisible(comment.ReplaceAllString(line, "")); found {
			return invisibleError(i+1, r)
		}
	}
	return nil
}

// foreignLines are lines that other formats allow and YAML does not. The parser's error does not name the cause, and
// often gives the wrong line.
var foreignLines = []struct {
	pattern     *regexp.Regexp
	replacement string
	advice      string
}{
	{regexp.MustCompile("(?m)^```.*"), "", "is a Markdown code fence: remove it"},
	{regexp.MustCompile(`(?m)^[ \t]*//.*`), "", "starts with //: a comment starts with # in YAML, and JSON has none"},
	{regexp.MustCompile(`(?m)^ *\t[ \t]*`), "  ", "is indented with a tab: use spaces"},
}

// foreignLineError names the kind of foreign line that keeps text from parsing, or returns nil if there is none.
func foreignLineError(text string) error {
	for _, foreign := range foreignLines {
		at := foreign.pattern.FindStringIndex(text)
		if at == nil {
			continue
		}
		substitute := func(match string) string { return strings.Repeat(foreign.replacement, len(match)) }
		if _, err := Parse(foreign.pattern.ReplaceAllStringFunc(text, substitute)); err == nil {
			return fmt.Errorf("line %d %s", 1+strings.Count(text[:at[0]], "\n"), foreign.advice)
		}
	}
	return nil
}

func checkNode(node *yaml.Node) error {
	if plain := node.Kind == yaml.ScalarNode && node.Style == 0; plain {
		if r, found := misplacedInvisible(node.Value); found {
			return invisibleError(node.Line, r)
		}
		if textfile.InCurlyQuotes(node.Value) {
			return fmt.Errorf("line %d has curly quotes, which YAML takes for text: use straight ones", node.Line)
		}
	}
	for _, child := range node.Content {
		if err := checkNode(child); err != nil {
			return err
		}
	}
	return nil
}

// misplacedInvisible finds an invisible character where YAML gives a space a meaning: at either end of text, or beside
// an indicator. It ignores a character between two words, as in a file name.
func misplacedInvisible(text string) (rune, bool) {
	runes := []rune(" " + text + " ")
	for i, r := range runes {
		if !textfile.IsInvisible(r) {
			continue
		}
		if strings.ContainsRune(" \t:-,[{\"'", runes[i-1]) || strings.ContainsRune(" \t:#,]}", runes[i+1]) {
			return r, true
		}
	}
	return 0, false
}

func invisibleError(line int, r rune) error {
	return fmt.Errorf("line %d has %s, which YAML takes for text: retype it, or put the value in quotes",
		line, textfile.DescribeInvisible(r))
}
