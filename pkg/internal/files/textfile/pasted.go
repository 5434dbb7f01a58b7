package textfile

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// IsInvisible reports whether r is a non-ASCII space or a zero-width character. Web pages, chat programs and word
// processors put such characters in text that users then paste into a file.
func IsInvisible(r rune) bool {
	return r > unicode.MaxASCII && (unicode.IsSpace(r) || unicode.Is(unicode.Cf, r))
}

// Trim removes spaces and invisible characters from both ends of text.
func Trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || IsInvisible(r) })
}

// DescribeInvisible names an invisible character for an error message.
func DescribeInvisible(r rune) string {
	switch {
	case r == '\u00a0' || r == '\u2007' || r == '\u202f':
		return fmt.Sprintf("a no-break space (%U)", r)
	case unicode.IsSpace(r):
		return fmt.Sprintf("a typographic space (%U)", r)
	}
	return fmt.Sprintf("an invisible character (%U)", r)
}

// InCurlyQuotes reports whether text starts and ends with the quotation marks that a word processor puts in the place
// of straight ones.
func InCurlyQuotes(text string) bool {
	const curly = "“”„‘’‚"
	first, size := utf8.DecodeRuneInString(text)
	last, _ := utf8.DecodeLastRuneInString(text[size:])
	return strings.ContainsRune(curly, first) && strings.ContainsRune(curly, last)
}
