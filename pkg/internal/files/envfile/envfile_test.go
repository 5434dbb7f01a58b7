package envfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func values(t *testing.T, content string) map[string]string {
	t.Helper()
	all, err := Values([]byte(content))
	require.NoError(t, err, content)
	return all
}

func TestEverySpellingReadsTheSame(t *testing.T) {
	const clean = "A=b=c\nPASS=pä$$w#rd\nEMPTY=\n"
	encoder := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	utf16, err := encoder.String(strings.ReplaceAll(clean, "\n", "\r\n"))
	require.NoError(t, err)
	for _, content := range []string{
		clean, utf16, strings.TrimSpace(clean), "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"),
		strings.ReplaceAll(clean, "\n", "\r"),
		"# title\n\n  export A = b=c   # why\n\t\nexport\tPASS='pä$$w#rd'\n\ufeffEMPTY= # none\n",
		"A=\"b=c\" # why\nPASS=\"pä\\$$w#rd\"\nEMPTY=''",
	} {
		require.Equal(t, map[string]string{"A": "b=c", "PASS": "pä$$w#rd", "EMPTY": ""}, values(t, content), content)
	}
}

func TestQuotes(t *testing.T) {
	require.Equal(t, map[string]string{
		"PEM": "one\n\n# two\n", "ESCAPED": "a\n\"b\"\\ \\d", "LITERAL": `a\n${B}\`, "BARE": `it's "x"\n`,
		"COLOUR": "#fff", "export": "1",
	}, values(t, "PEM=\"one\r\n\r\n# two\r\n\"\r\n"+`ESCAPED="a\n\"b\"\\ \d"
LITERAL='a\n${B}\'
BARE=it's "x"\n
COLOUR=#fff
export=1`))
}

func TestBackticksAreQuotes(t *testing.T) {
	require.Equal(t, map[string]string{"SIZES": "s m", "TAG": "it's \"#1\"", "BARE": "x`y", "LINES": "a\\n\nb"},
		values(t, "SIZES=`s m` # two\nTAG=`it's \"#1\"`\nBARE=x`y\nLINES=`a\\n\nb`\n"))
}

func TestPastedSpacesAreSpaces(t *testing.T) {
	require.Equal(t, map[string]string{"A": "1", "B": "two words", "C": "x\u00a0y", "D": "\u00a0"}, values(t,
		"\u00a0export\u00a0A\u00a0=\u00a01\u00a0# why\n\u00a0\n"+
			"\u200bB=\u202f'two words'\u00a0\nC=x\u00a0y\u3000\nD='\u00a0'"))
}

func TestABadLineIsNamedAndNotShown(t *testing.T) {
	for content, want := range map[string]string{
		"A=1\nhunter2\n":            "line 2 is not KEY=value",
		"A='1\n2'\nB: hunter2\n":    "line 3 is not KEY=value",
		"=hunter2":                  "line 1 is not KEY=value",
		"A=1\n\nB=\"hunter2\nC=3\n": "line 3 opens a quote",
		"A=\"hunter2\nB=\"x\"":      "line 1 has a value that goes on",
		"A=1\nB=2\nA=hunter2":       "line 3 sets A, as line 1 does",
		"A=1\nB=hunter2\xe4":        "line 2 is not UTF-8",
		"A\x00=\x00hunter2\x00":     "line 1 is not UTF-8",
		"A=`hunter2\n":              "line 1 opens a quote",
		"A=1\nB=“hunter2”":          "line 2 has a value in curly quotes",
		"A=hunter2\u200b":           "line 1 has a value that starts or ends with an invisible character (U+200B)",
		"A = #hunter2":              "line 1 has a value or a comment",
		"\xff\xfeA\x00=\x00hunter2": "half a character",
	} {
		_, err := Parse([]byte(content))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func FuzzWhatIsFormattedIsParsed(f *testing.F) {
	for _, seed := range []string{"", "plain", " a # b ", "\"'\\n\r\n\t$`\\", "\ufeffü", "A=1\nB='2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		_, _ = Parse([]byte(value)) // it must not panic
		if line, ok := Format("KEY", value); ok {
			require.Equal(t, map[string]string{"KEY": value}, values(t, line))
		}
	})
}
