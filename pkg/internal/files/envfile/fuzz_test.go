package envfile

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func FuzzAFileReadsTheSameHoweverItIsSaved(f *testing.F) {
	for _, seed := range []string{
		"A=1\nexport B = 'two' # why\n\n# C=3\n", "A=\"one\ntwo\\\"\"\nB=", "A=1\nA=2", "A='open", "A= #b", "A=\"a\"b",
		"secret", "A=\x00", "\xff\xfeA\x00=\x001\x00",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		entries, err := Parse([]byte(content))
		if err != nil {
			require.Regexp(t, `^(line \d+ (sets [-.\w]+, as line \d+ does|[-\w ,.:=#()+]+)|it starts as UTF-16.*)$`,
				err.Error())
		}
		for i, e := range entries {
			require.True(t, i == 0 || entries[i-1].Line < e.Line)
			if line, ok := Format(e.Key, e.Value); ok {
				require.Equal(t, map[string]string{e.Key: e.Value}, values(t, line))
			}
		}
		if !utf8.ValidString(content) || strings.Contains(content, "\r") {
			return
		}
		utf16, encodeErr := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(content)
		require.NoError(t, encodeErr)
		crlf := strings.ReplaceAll(content, "\n", "\r\n")
		for _, saved := range []string{"\ufeff" + content, crlf, content + "\n", utf16} {
			again, againErr := Parse([]byte(saved))
			require.Equal(t, entries, again)
			require.Equal(t, err, againErr)
		}
	})
}

func FuzzNoErrorShowsAValue(f *testing.F) {
	for _, seed := range [][2]string{
		{"", ""}, {"A='", ""}, {"A= #", ""}, {"A=1\nA=", ""}, {`A="`, `"x`}, {"A=", "\xff"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		// No key holds the last character.
		_, err := Parse([]byte(before + "hunter2!" + after))
		if err != nil && !strings.Contains(before+after, "hunter2") {
			require.NotContains(t, err.Error(), "hunter2")
		}
	})
}
