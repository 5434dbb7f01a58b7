package textfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDecode(t *testing.T) {
	for content, want := range map[string]string{
		"":                                 "",
		"ä\nb":                             "ä\nb",
		"\ufeffä\r\nb\r":                   "ä\nb\n",
		"\xff\xfe\xe4\x00\r\x00\n\x00":     "ä\n",
		"\xfe\xff\x00\xe4\xd8\x3d\xde\x00": "ä😀",
		"# Schl\xfcssel \ufffd":            "# Schl\xfcssel \ufffd",
	} {
		got, err := Decode([]byte(content))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestDamagedUTF16IsRefused(t *testing.T) {
	for _, content := range []string{"\xff\xfea\x00b", "\xfe\xff\xd8\x3d\x00a"} {
		_, err := Decode([]byte(content))
		require.ErrorContains(t, err, "half a character")
	}
}

func TestTrim(t *testing.T) {
	require.Equal(t, "a\u00a0b", Trim("\ufeff\u00a0 a\u00a0b\u200b\t\n"))
}

func TestInCurlyQuotes(t *testing.T) {
	for text, want := range map[string]bool{
		"“a b”": true, "‘’": true, "„a“": true, "“": false, "": false, "it’s": false,
	} {
		require.Equal(t, want, InCurlyQuotes(text), text)
	}
}
