package yamlfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALineOfAnotherFormatIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"```yaml\na: 1\n```\n":             "line 1 is a Markdown code fence",
		"a:\n\tb:\n\t\tc: 1\n":             "line 2 is indented with a tab",
		"// why\n{\"a\":1}\n":              "line 1 starts with //",
		"{\n  // why: so\n  \"a\": 1\n}\n": "line 2 starts with //",
		"spares:\u00a01\nretention: 72h\n": "line 1 has a no-break space",
	} {
		_, err := Text([]byte(text))
		require.ErrorContains(t, err, want, text)
	}
}

func TestTheSameLinesAreTextInAValue(t *testing.T) {
	for _, text := range []string{
		"a: |\n  x\n  \t// y\n  ```\n", "{\n\t\"a\": \"//b\"\n}\n", "a: //b\n", "# nothing\n", "---\n---\n",
	} {
		got, err := Text([]byte(text))
		require.NoError(t, err, text)
		require.Equal(t, text, got)
	}
}
